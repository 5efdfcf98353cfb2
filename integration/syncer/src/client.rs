//! Requests without kubectl, for when there are too many to start a program for each.

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use vc_harness::Cluster;

pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

#[derive(Clone)]
pub struct Client(pub kube::Client);

impl Client {
    pub async fn new(cluster: &Cluster) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig())?;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        Ok(Self(config.try_into()?))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get_text(path).await?)?)
    }

    pub async fn get_text(&self, path: &str) -> Result<String> {
        self.call(Method::GET, path, Vec::new()).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<()> {
        self.call(Method::POST, path, serde_json::to_vec(object)?).await.map(drop)
    }

    /// A strategic merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.call(Method::PATCH, path, serde_json::to_vec(patch)?).await.map(drop)
    }

    /// Deletes an object or a collection, without a grace period.
    pub async fn delete_now(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, br#"{"gracePeriodSeconds": 0}"#.into()).await.map(drop)
    }

    async fn call(&self, method: Method, path: &str, body: Vec<u8>) -> Result<String> {
        let format = if method == Method::PATCH { "strategic-merge-patch+json" } else { "json" };
        let request =
            Request::builder().method(&method).uri(path).header(CONTENT_TYPE, format!("application/{format}"));
        self.0.request_text(request.body(body)?).await.with_context(|| format!("{method} {path}"))
    }
}
