//! Passes a tenant's conversions of a granted kind on to the super cluster's webhook, which its apiserver can't reach.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use syncer_cache::lock;
use syncer_engine::{Context, Platform};
use syncer_kinds::offers::DEFINITION;
use syncer_translate::Key;
use syncer_translate::json::Json;

use super::failure::Failure;
use super::identity::Endpoint;
use super::review;

/// A list is converted in one call.
const MAX_REVIEW: usize = 16 << 20;
/// An apiserver waits for 30 seconds.
const TIMEOUT: Duration = Duration::from_secs(20);

/// By CRD: its webhook's `clientConfig`, and a client with its connections.
#[derive(Default)]
struct Clients(Mutex<HashMap<String, (Value, kube::Client)>>);

pub async fn answer(tenant: &Context, crd: &str, body: Incoming) -> Result<Value, Failure> {
    let endpoint = tenant.state::<Endpoint>();
    let _turn = endpoint.room_for_conversion(body.size_hint().exact()).await;
    let (review, _) = review::read(body, MAX_REVIEW).await?;
    let converted = tokio::time::timeout(TIMEOUT, convert(tenant, crd, review)).await;
    converted.unwrap_or_else(|_| Err(anyhow!("it did not answer in time"))).map_err(|error| {
        tracing::debug!(tenant = %tenant.profile, crd, error = format!("{error:#}"), "can't convert");
        Failure(StatusCode::BAD_GATEWAY, format!("the shared cluster's webhook can't convert {crd}: {error}"))
    })
}

async fn convert(tenant: &Context, crd: &str, mut review: Value) -> anyhow::Result<Value> {
    let spec =
        tenant.super_cluster.cached(DEFINITION, &Key::global(crd)).context("that CRD has gone")?.value().unset("spec");
    let mut namespaces = Vec::new();
    // The webhook may serve other kinds, and trusts its caller about whose an object is.
    for object in review.at("request").each("objects") {
        let group = object["apiVersion"].text().split_once('/').map(|(group, _)| group);
        ensure!(
            group == spec["group"].as_str() && object["kind"] == spec["names"]["kind"],
            "an object is of another kind"
        );
        let namespace = object.at("metadata").unset("namespace");
        object.at("metadata").set("namespace", tenant.profile.super_namespace(namespace.text()));
        namespaces.push(namespace);
    }

    let (client, url) = client(&tenant.platform, crd, &spec["conversion"]["webhook"]["clientConfig"])?;
    let request = Request::post(url.path()).header(http::header::CONTENT_TYPE, "application/json");
    let response =
        client.send(request.body(serde_json::to_vec(&review)?.into())?).await.context("it can't be reached")?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let body = Limited::new(response.into_body(), 2 * MAX_REVIEW).collect().await.map_err(anyhow::Error::from_boxed)?;
    let mut answer: Value = serde_json::from_slice(&body.to_bytes()).context("its answer can't be read")?;
    for (object, namespace) in answer.at("response").each("convertedObjects").zip(namespaces) {
        object.at("metadata").set("namespace", namespace);
    }
    Ok(answer)
}

fn client(platform: &Platform, crd: &str, config: &Value) -> anyhow::Result<(kube::Client, Uri)> {
    ensure!(!config.is_null(), "that CRD no longer has one");
    let service = &config["service"];
    let url: Uri = match config["url"].as_str() {
        Some(url) => url.parse()?,
        None => {
            let [name, namespace, path] = ["name", "namespace", "path"].map(|field| service[field].text());
            format!("https://{name}.{namespace}.svc:{}{path}", service["port"].as_u64().unwrap_or(443)).parse()?
        }
    };
    let clients = platform.state::<Clients>();
    let mut clients = lock(&clients.0);
    if let Some((_, client)) = clients.get(crd).filter(|(known, _)| known == config) {
        return Ok((client.clone(), url));
    }
    let mut kube = kube::Config::new(format!("https://{}", url.authority().context("its URL has no host")?).parse()?);
    if let Some(bundle) = config["caBundle"].as_str() {
        let bundle = BASE64_STANDARD.decode(bundle)?;
        kube.root_cert = Some(CertificateDer::pem_slice_iter(&bundle).flatten().map(|it| it.to_vec()).collect());
    }
    let client = syncer_cache::api::connect(&kube, None)?;
    clients.retain(|crd, _| platform.super_cluster.cached(DEFINITION, &Key::global(crd)).is_some());
    clients.insert(crd.to_owned(), (config.clone(), client.clone()));
    Ok((client, url))
}
