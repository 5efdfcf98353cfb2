//! Node-wide reports: cut down for one tenant, or summed up for each.

use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;
use http::{Response, StatusCode};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, sleep_until};
use vn_agent_protocol::route::Report;
use vn_agent_protocol::{Refusal, reports};

use crate::agent::Agent;
use crate::body::{Body, whole};
use crate::tenant::Tenant;

/// A report keeps its place until its last byte has been sent.
struct Unsent {
    text: String,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

pub async fn serve(agent: &Arc<Agent>, tenant: &Tenant, report: Report) -> Result<Response<Body>, Refusal> {
    let place = tenant.admit_report()?;
    let turn = tenant.filtering.clone().lock_owned().await;
    let (node_wide, pods) = (scrape(agent, report).await?, agent.directory.pods_of(tenant));
    let filtered = tokio::task::spawn_blocking(move || (reports::filter(report, &node_wide, &pods), turn)).await;
    let Ok((Ok(text), _turn)) = filtered else {
        return Err(Refusal::new(StatusCode::BAD_GATEWAY, "the kubelet's report can't be read"));
    };
    if let Some(until) = tenant.spend(0, text.len()) {
        sleep_until(until).await;
    }
    let is_json = matches!(report, Report::Pods | Report::Summary);
    let content_type = if is_json { "application/json" } else { "text/plain; version=0.0.4; charset=utf-8" };
    Ok(whole(content_type, Bytes::from_owner(Unsent { text, _place: place })))
}

async fn scrape(agent: &Arc<Agent>, report: Report) -> Result<Bytes, Refusal> {
    let scraper = agent.clone();
    agent.scrapes.share(report, async move { scraper.upstream.scrape(report).await }).await
}

pub async fn keep_metering(agent: Arc<Agent>) {
    let Some(interval) = agent.options.meter_interval else { return };
    loop {
        let round = async {
            let (text, agent) =
                (scrape(&agent, Report::Summary).await.map_err(|it| anyhow!(it.message))?, agent.clone());
            let note = move |summary| agent.meter.note(&summary, |namespace| agent.directory.owner_of(namespace));
            anyhow::Ok(tokio::task::spawn_blocking(move || serde_json::from_slice(&text).map(note)).await??)
        };
        if let Err(error) = round.await {
            tracing::warn!(%error, "can't learn what tenants use");
        }
        sleep(interval).await;
    }
}
