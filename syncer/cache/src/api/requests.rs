//! JSON requests to one apiserver, bounded in time and size.

mod connect;
mod error;
mod resource;
mod stream;

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use serde_json::Value;

pub use self::error::{ApiError, found};
pub use self::resource::{Key, Resource, is_segment};
pub use self::stream::{Fields, WatchEvent};
use crate::metrics::Writes;
use crate::shard::Fence;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// etcd stores at most 1.5 MiB for an object, and JSON can be several times that.
const MAX_ANSWER: usize = 16 << 20;
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    writes: Writes,
}

impl Api {
    pub fn connect(config: &kube::Config, fence: Fence, writes: Writes) -> anyhow::Result<Self> {
        Ok(Self { client: connect::connect(config, fence)?, writes })
    }

    pub async fn get_bytes(&self, path: &str) -> Result<Bytes, ApiError> {
        self.call(Method::GET, path, JSON, Vec::new()).await
    }

    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ApiError> {
        let body = found(self.get_bytes(&resource.path(key)).await)?;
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

    /// Creates or updates in one request, by server-side apply.
    pub async fn apply(&self, resource: &Resource, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?force=true&fieldManager=vc-syncer", resource.path(&Key::of(object)));
        self.write(resource, Method::PATCH, &path, object).await.map(drop)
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
        self.writes.count(resource.kind);
        let content_type = if method == Method::PATCH { "application/apply-patch+yaml" } else { JSON };
        self.call(method, path, content_type, serde_json::to_vec(body)?).await
    }

    async fn call(&self, method: Method, path: &str, content_type: &str, body: Vec<u8>) -> Result<Bytes, ApiError> {
        within_timeout(async { read_whole(self.send(method, path, content_type, body).await?).await }).await
    }

    async fn send(&self, method: Method, path: &str, content_type: &str, body: Vec<u8>) -> Result<Body, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, JSON)
            .header(CONTENT_TYPE, content_type)
            .header(USER_AGENT, concat!("vc-syncer/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(body))
            .map_err(ApiError::unreachable)?;
        let response = self.client.send(request).await.map_err(ApiError::unreachable)?;
        let status = response.status();
        if status.is_success() {
            Ok(response.into_body())
        } else {
            Err(ApiError::from_status(status.as_u16(), &read_whole(response.into_body()).await?))
        }
    }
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

impl Key {
    pub fn of(object: &Value) -> Self {
        let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
        Self::new(field("namespace"), field("name"))
    }
}

async fn within_timeout<T>(request: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(ApiError::unreachable)?
}

async fn read_whole(body: Body) -> Result<Bytes, ApiError> {
    match Limited::new(body, MAX_ANSWER).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(ApiError::TooLarge),
        Err(error) => Err(ApiError::unreachable(error)),
    }
}
