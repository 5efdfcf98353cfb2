//! Node-wide reports: scraped once for all tenants, and cut down for each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use http::{Response, StatusCode};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, sleep_until};
use vn_agent_protocol::route::Report;
use vn_agent_protocol::{Refusal, reports};

use crate::Agent;
use crate::api::{self, Body};
use crate::tenant::Tenant;

/// However often tenants ask, the kubelet is asked once in this time.
const KEPT: Duration = Duration::from_secs(2);

type Scrape = Shared<BoxFuture<'static, Result<Bytes, Refusal>>>;

/// The scrapes that are running or fresh.
#[derive(Default)]
pub struct Scrapes(Mutex<HashMap<Report, Scrape>>);

impl Scrapes {
    fn lock(&self) -> MutexGuard<'_, HashMap<Report, Scrape>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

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
    let scrape = agent.scrapes.lock().entry(report).or_insert_with(|| start_scrape(agent.clone(), report)).clone();
    let (node_wide, pods) = (scrape.await?, agent.directory.pods_of(tenant));
    let filtered = tokio::task::spawn_blocking(move || (reports::filter(report, &node_wide, &pods), turn)).await;
    let Ok((Ok(text), _turn)) = filtered else {
        return Err(Refusal::new(StatusCode::BAD_GATEWAY, "the kubelet's report can't be read"));
    };
    if let Some(until) = tenant.spend(0, text.len()) {
        sleep_until(until).await;
    }
    let is_json = matches!(report, Report::Pods | Report::Summary);
    let content_type = if is_json { "application/json" } else { "text/plain; version=0.0.4; charset=utf-8" };
    Ok(api::whole(content_type, Bytes::from_owner(Unsent { text, _place: place })))
}

/// It runs to its end even if every caller leaves.
fn start_scrape(agent: Arc<Agent>, report: Report) -> Scrape {
    let scraper = agent.clone();
    let scrape = async move { scraper.upstream.scrape(report).await }.boxed().shared();
    let finished = scrape.clone().map(drop);
    tokio::spawn(async move {
        finished.await;
        sleep(KEPT).await;
        agent.scrapes.lock().remove(&report);
    });
    scrape
}
