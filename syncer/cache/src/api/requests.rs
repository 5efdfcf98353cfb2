//! Single requests.

use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use serde_json::Value;
use syncer_translate::Key;
use syncer_translate::json::Json;

use super::error::{ApiError, found};
use super::meter::Meter;
use super::resource::Resource;
use crate::lock::lock;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// etcd stores at most 1.5 MiB for an object, and JSON can be several times that.
pub(super) const MAX_ANSWER: usize = 16 << 20;
pub(super) const JSON: &str = "application/json";

pub struct Api {
    client: Mutex<Option<kube::Client>>,
    pub(super) meter: Meter,
}

impl Api {
    /// Requests fail until it has a client.
    pub fn new(meter: Meter) -> Self {
        Self { client: Mutex::default(), meter }
    }

    /// Requests that are under way keep the client that they have.
    pub fn set_client(&self, client: kube::Client) {
        *lock(&self.client) = Some(client);
    }

    pub async fn read(&self, resource: &Resource, path: &str) -> Result<Bytes, ApiError> {
        self.meter.request("get", resource.kind);
        self.call(Method::GET, path, JSON, Vec::new()).await
    }

    /// Whether the apiserver's discovery has this resource.
    pub async fn serves(&self, resource: &Resource) -> Result<bool, ApiError> {
        let Some(body) = found(self.read(resource, &resource.root()).await)? else { return Ok(false) };
        Ok(!serde_json::from_slice::<Value>(&body)?["resources"].find("name", resource.plural).is_null())
    }

    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ApiError> {
        let body = found(self.read(resource, &resource.path(key)).await)?;
        Ok(body.map(|body| serde_json::from_slice(&body)).transpose()?)
    }

    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ApiError> {
        let path = resource.collection(Key::of(object).namespace());
        Ok(serde_json::from_slice(&self.write(resource, Method::POST, &path, object).await?)?)
    }

    pub async fn update(&self, resource: &Resource, object: &Value) -> Result<Value, ApiError> {
        let path = resource.path(&Key::of(object));
        Ok(serde_json::from_slice(&self.write(resource, Method::PUT, &path, object).await?)?)
    }

    /// What a create (POST) or an update (PUT) would store, if this field manager made it.
    pub async fn dry_run(
        &self,
        resource: &Resource,
        method: Method,
        object: &Value,
        field_manager: &str,
    ) -> Result<Value, ApiError> {
        let key = Key::of(object);
        let path = if method == Method::POST { resource.collection(key.namespace()) } else { resource.path(&key) };
        let path = format!("{path}?dryRun=All&fieldManager={field_manager}");
        Ok(serde_json::from_slice(&self.write(resource, method, &path, object).await?)?)
    }

    /// Creates or updates in one request, by server-side apply.
    pub async fn apply(&self, resource: &Resource, object: &Value) -> Result<(), ApiError> {
        self.write(resource, Method::PATCH, &apply_path(resource, object), object).await.map(drop)
    }

    /// Fails as [`Self::apply`] would, and stores nothing.
    pub async fn try_apply(&self, resource: &Resource, object: &Value) -> Result<(), ApiError> {
        self.write(resource, Method::PATCH, &format!("{}&dryRun=All", apply_path(resource, object)), object)
            .await
            .map(drop)
    }

    /// Deletes the object with this UID, and no successor of the same name. Its absence is no error.
    pub async fn delete(&self, resource: &Resource, key: &Key, uid: &str, how: Deletion) -> Result<(), ApiError> {
        let options = serde_json::json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "gracePeriodSeconds": how.grace_seconds,
            "preconditions": {"uid": uid, "resourceVersion": how.if_version.map(|version| version.to_string())},
        });
        found(self.write(resource, Method::DELETE, &resource.path(key), &options).await).map(drop)
    }

    pub async fn write(
        &self,
        resource: &Resource,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Bytes, ApiError> {
        let (verb, content_type) = match method {
            Method::POST => ("create", JSON),
            Method::PATCH if body.is_array() => ("patch", "application/json-patch+json"),
            Method::PATCH => ("patch", "application/apply-patch+yaml"),
            Method::DELETE => ("delete", JSON),
            _ => ("update", JSON),
        };
        let body = serde_json::to_vec(body)?;
        self.meter.write(verb, resource.kind, body.len());
        self.call(method, path, content_type, body).await
    }

    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Bytes, ApiError> {
        within_timeout(async { read_whole(self.send(method, path, content_type, body).await?).await }).await
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Body, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, JSON)
            .header(CONTENT_TYPE, content_type)
            .header(USER_AGENT, concat!("vc-syncer/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(body))
            .map_err(ApiError::unreachable)?;
        let client =
            lock(&self.client).clone().ok_or_else(|| ApiError::Unreachable("there is no connection".into()))?;
        let response = client.send(request).await.map_err(ApiError::unreachable)?;
        let status = response.status();
        if status.is_success() {
            Ok(response.into_body())
        } else {
            Err(ApiError::from_status(status.as_u16(), &read_whole(response.into_body()).await?))
        }
    }
}

pub(crate) fn apply_path(resource: &Resource, object: &Value) -> String {
    format!("{}?force=true&fieldManager=vc-syncer", resource.path(&Key::of(object)))
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Deletion {
    pub grace_seconds: Option<i64>,
    /// Only if the object has not changed since this version.
    pub if_version: Option<u64>,
}

impl Deletion {
    pub fn after(grace_seconds: i64) -> Self {
        Self { grace_seconds: Some(grace_seconds), ..Self::default() }
    }

    pub fn if_unchanged(version: u64) -> Self {
        Self { if_version: Some(version), ..Self::default() }
    }
}

pub(super) async fn within_timeout<T>(request: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(ApiError::unreachable)?
}

async fn read_whole(body: Body) -> Result<Bytes, ApiError> {
    match Limited::new(body, MAX_ANSWER).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(ApiError::TooLarge),
        Err(error) => Err(ApiError::unreachable(error)),
    }
}
