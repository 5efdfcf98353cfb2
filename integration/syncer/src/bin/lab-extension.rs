//! An admission webhook and an aggregated API, for tests to run as a pod. Its certificate is in `/tls`.
//!
//! `POST /inject` adds a sidecar to a pod, as a service mesh does. `POST /drop-host-users` removes that field, as an
//! older apiserver does. `/apis/GROUP/v1/greetings` greets its caller.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use syncer_integration::IDLE;
use syncer_integration::manifest::container;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let certificate = CertificateDer::from_pem_file("/tls/tls.crt")?;
    let key = PrivateKeyDer::from_pem_file("/tls/tls.key")?;
    #[expect(deprecated, reason = "ring is the provider of the whole workspace")]
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("0.0.0.0:8443").await?;
    loop {
        let handshake = acceptor.accept(listener.accept().await?.0);
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service_fn(answer)).await?)
        });
    }
}

async fn answer(request: Request<Incoming>) -> anyhow::Result<Response<String>> {
    let (head, body) = request.into_parts();
    let reply = match *head.uri.path().split('/').skip(1).collect::<Vec<_>>() {
        ["inject"] => patched(&serde_json::from_slice(&body.collect().await?.to_bytes())?, sidecar()),
        ["drop-host-users"] => {
            let removal = json!([{"op": "remove", "path": "/spec/hostUsers"}]);
            patched(&serde_json::from_slice(&body.collect().await?.to_bytes())?, removal)
        }
        ["apis", group, "v1"] => {
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/v1"), "resources": [
                {"name": "greetings", "singularName": "greeting", "kind": "Greeting", "namespaced": false, "verbs": ["get"]},
            ]})
        }
        ["apis", group, "v1", "greetings", name] => {
            let caller = head.headers.get("x-remote-user").map(|user| user.to_str()).transpose()?;
            json!({"apiVersion": format!("{group}/v1"), "kind": "Greeting", "metadata": {"name": name}, "to": caller})
        }
        _ => return Ok(Response::builder().status(StatusCode::NOT_FOUND).body(String::new())?),
    };
    Ok(Response::builder().header("content-type", "application/json").body(reply.to_string())?)
}

fn sidecar() -> Value {
    let requests = json!({"resources": {"requests": {"cpu": "1m"}}});
    json!([{"op": "add", "path": "/spec/containers/0", "value": container("guard", IDLE, requests)}])
}

fn patched(review: &Value, patch: Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {
        "uid": review["request"]["uid"],
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": BASE64_STANDARD.encode(patch.to_string()),
    }})
}
