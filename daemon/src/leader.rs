//! Leader election by Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

use crate::lease::{Held, Observer, Timing, holder};

/// That of Kubernetes' own controllers. A leader gives up well before anyone may take its place.
const TIMING: Timing = Timing {
    duration: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    renew_interval: Duration::from_secs(2),
};

/// One process's candidacy for one Lease.
pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    observer: Observer,
}

impl Election {
    /// No two live processes may share an `identity`. A pod's name will do, and a restarted container then leads
    /// again at once.
    pub fn new(client: Client, namespace: &str, name: &str, identity: &str) -> Self {
        let leases = Api::namespaced(client, namespace);
        Self { leases, name: name.into(), identity: identity.into(), observer: Observer::default() }
    }

    /// Waits for the Lease, then runs `work` while it holds it. If the Lease is lost, `work` is dropped and the
    /// answer is `None`.
    pub async fn lead<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let held = self.claim().await;
        tracing::info!(lease = self.name, "leading");
        tokio::select! {
            // The deadline first, so that a process that was suspended does no more work.
            biased;
            lost = held.keep() => {
                tracing::warn!(lease = self.name, cause = %lost, "lost the Lease");
                None
            }
            outcome = work => Some(outcome),
        }
    }

    /// Frees the Lease if this process holds it, so that a successor need not wait.
    pub async fn resign(self) {
        let release = async {
            if let Some(mut lease) = self.leases.get_opt(&self.name).await?
                && let Some(spec) = &mut lease.spec
                && spec.holder_identity.take().as_ref() == Some(&self.identity)
            {
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(TIMING.renew_interval, release).await, Ok(Ok(()))) {
            tracing::warn!(lease = self.name, "can't free the Lease; it will expire");
        }
    }

    async fn claim(&mut self) -> Held {
        loop {
            match timeout(TIMING.renew_deadline, self.try_claim()).await {
                Ok(Ok(Some(held))) => return held,
                Ok(Ok(None)) => {}
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                Ok(Err(error)) => tracing::warn!(lease = self.name, %error, "can't claim the Lease"),
                Err(_) => tracing::warn!(lease = self.name, "claiming the Lease timed out"),
            }
            sleep(TIMING.renew_interval).await;
        }
    }

    async fn try_claim(&mut self) -> kube::Result<Option<Held>> {
        let found = self.leases.get_opt(&self.name).await?;
        let (living, _) = self.observer.sort(found.clone(), TIMING.duration);
        if living.iter().map(holder).any(|holder| !holder.is_empty() && holder != self.identity) {
            return Ok(None);
        }
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let lease = found.unwrap_or(Lease { metadata, spec: None });
        Held::take(self.leases.clone(), lease, &self.identity, TIMING).await.map(Some)
    }
}
