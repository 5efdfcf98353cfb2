//! One scrape of each node-wide report serves all tenants.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::sleep;
use vn_agent_protocol::Refusal;
use vn_agent_protocol::route::Report;

/// However often tenants ask, the kubelet is asked once in this time.
const KEPT: Duration = Duration::from_secs(2);

type Outcome = Result<Bytes, Refusal>;
type Scrape = Shared<BoxFuture<'static, Outcome>>;

/// The scrapes that are running or fresh.
#[derive(Clone, Default)]
pub struct Scrapes(Arc<Mutex<HashMap<Report, Scrape>>>);

impl Scrapes {
    /// The scrape that there is, or else `new`, which runs to its end even if every caller leaves.
    pub fn share(&self, report: Report, new: impl Future<Output = Outcome> + Send + 'static) -> Scrape {
        let start = || {
            let scrape = new.boxed().shared();
            let (scrapes, finished) = (self.clone(), scrape.clone().map(drop));
            tokio::spawn(async move {
                finished.await;
                sleep(KEPT).await;
                scrapes.lock().remove(&report);
            });
            scrape
        };
        self.lock().entry(report).or_insert_with(start).clone()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Report, Scrape>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
