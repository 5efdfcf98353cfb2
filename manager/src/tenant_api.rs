//! Talks to a tenant's apiserver, which is not trusted to answer soon or briefly.

use std::time::Duration;

use http::Response;
use http_body_util::Limited;
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::util::MapResponseLayer;

use crate::halt::Cause;

/// For a look into a tenant, which occupies one of the manager's workers.
const DEADLINE: Duration = Duration::from_secs(10);
/// With every worker reading this much, the manager still stays within its memory limit.
const MAX_RESPONSE: usize = 4 << 20;

pub async fn ask<T, F>(kubeconfig: &str, questions: impl FnOnce(Client) -> F) -> Result<T, Cause>
where
    F: Future<Output = anyhow::Result<T>>,
{
    ask_within(DEADLINE, kubeconfig, questions).await
}

pub async fn ask_within<T, F>(
    deadline: Duration,
    kubeconfig: &str,
    questions: impl FnOnce(Client) -> F,
) -> Result<T, Cause>
where
    F: Future<Output = anyhow::Result<T>>,
{
    let why = match tokio::time::timeout(deadline, async { questions(connect(kubeconfig).await?).await }).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(error)) => match error.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            _ => error.root_cause().to_string(),
        },
        Err(_) => format!("no answer in {deadline:?}"),
    };
    Err(Cause::new("APIServerUnreachable", format!("the manager can't use the apiserver: {why}")))
}

async fn connect(kubeconfig: &str) -> anyhow::Result<Client> {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // Some clusters give every pod an HTTPS_PROXY. The syncer and tenants' pods go straight there, so this must too.
    config.proxy_url = None;
    Ok(ClientBuilder::try_from(config)?.with_layer(&MapResponseLayer::new(limit)).build())
}

fn limit<B>(response: Response<B>) -> Response<Limited<B>> {
    response.map(|body| Limited::new(body, MAX_RESPONSE))
}
