//! Plain requests to an apiserver, many at once if need be.

use std::path::Path;

use futures::{StreamExt, stream};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;
use tokio::runtime::{Handle, Runtime};

const REQUESTS_AT_ONCE: usize = 32;

pub struct Api {
    client: Client,
    runtime: Handle,
}

impl Api {
    /// Connections are made by the runtime's threads, in their namespace.
    pub fn connect(kubeconfig: &Path, runtime: &Runtime) -> Self {
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).expect("a kubeconfig");
            let config =
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.expect("its context");
            Client::try_from(config).expect("a client")
        });
        Self { client, runtime: runtime.handle().clone() }
    }

    /// PATCH is a merge patch, and APPLY a server-side apply.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: Value) -> Value {
        self.requests(method, [(path.to_owned(), body)]).remove(0)
    }

    #[track_caller]
    pub fn requests(&self, method: &str, all: impl IntoIterator<Item = (String, Value)>) -> Vec<Value> {
        let (method, format, query) = match method {
            "PATCH" => ("PATCH", "application/merge-patch+json", ""),
            "APPLY" => ("PATCH", "application/apply-patch+yaml", "?fieldManager=rig"),
            other => (other, "application/json", ""),
        };
        let calls = all.into_iter().map(|(path, body)| {
            let request = http::Request::builder().method(method).uri(path + query).header("content-type", format);
            let (client, request) = (self.client.clone(), request.body(body.to_string().into_bytes()).expect("a path"));
            self.runtime.spawn(async move { client.request::<Value>(request).await })
        });
        let replies: Vec<_> = self.runtime.block_on(stream::iter(calls).buffered(REQUESTS_AT_ONCE).collect());
        replies.into_iter().map(|reply| reply.expect("no panic").expect("the apiserver accepts it")).collect()
    }
}
