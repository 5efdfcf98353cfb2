//! A way into one guest, by either driver.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::Method;
use kata_routes_table::{Frontend, Installed, Route, Table};
use serde::{Deserialize, Serialize};
use vc_proto::{Ack, Capability, ProbeReply};

use super::grpc::GuestDaemon;
use super::shim::{MAX_BODY_BYTES, Shim};
use super::tls::Certificate;
use super::{Node, iptables};
use crate::routing::Update;

/// What Kata's own runtime allows a hybrid vsock handshake.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Ample for the largest table on a starved guest.
const CALL_DEADLINE: Duration = Duration::from_secs(60);
const IPTABLES: &str = "/iptables";
const POLICY_HINT: &str = "does the agent's policy allow SetIPTablesRequest and GetIPTablesRequest?";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    Nftables,
    Iptables,
}

#[derive(Clone)]
pub enum Link {
    Daemon(GuestDaemon),
    Iptables(Shim),
}

impl Link {
    pub async fn open(node: &Node, driver: Driver, sandbox: &str, pin: &OnceLock<Certificate>) -> anyhow::Result<Self> {
        let shim = Shim::find(&node.shim_dirs, sandbox)?;
        if driver == Driver::Iptables {
            return Ok(Self::Iptables(shim));
        }
        within(CONNECT_DEADLINE, GuestDaemon::connect(&shim, &node.credentials, sandbox, pin)).await.map(Self::Daemon)
    }

    pub fn takes_deltas(&self) -> bool {
        matches!(self, Self::Daemon(_))
    }

    pub fn can(&self, capability: Capability) -> bool {
        matches!(self, Self::Daemon(daemon) if daemon.can(capability))
    }

    pub async fn closed(&self) {
        match self {
            Self::Daemon(daemon) => daemon.closed().await,
            Self::Iptables(_) => std::future::pending().await,
        }
    }

    /// As much of `table` as this guest's kernel can hold.
    pub fn installable(&self, table: &Table) -> Table {
        let fits = |route: &&Route| self.takes_deltas() || route.destination.address().is_ipv4();
        table.routes().map(AsRef::as_ref).filter(fits).map(|it| Route::new(it.destination, it.action.clone())).collect()
    }

    pub async fn apply(&self, update: Update) -> anyhow::Result<Ack> {
        match self {
            Self::Daemon(daemon) => within(CALL_DEADLINE, daemon.apply(update)).await,
            Self::Iptables(shim) => {
                let rules = iptables::render(update.put.iter().map(AsRef::as_ref));
                // The agent's message has a few bytes of its own.
                ensure!(rules.len() + 1024 <= MAX_BODY_BYTES, "the iptables rules exceed the Kata agent's 4 MiB limit");
                call_agent(shim, Method::PUT, rules).await?;
                Ok(Ack { generation: update.commit.generation, digest: update.commit.digest, ..Ack::default() })
            }
        }
    }

    /// Reads the kernel.
    pub async fn inspect(&self, wanted: &Table) -> anyhow::Result<Installed> {
        match self {
            Self::Daemon(daemon) => within(CALL_DEADLINE, daemon.inspect(wanted)).await,
            Self::Iptables(shim) => Ok(iptables::parse(&call_agent(shim, Method::GET, String::new()).await?)),
        }
    }

    /// Has the kernel read. An acknowledgement other than `last` means that the guest needs a snapshot.
    pub async fn scan(&self, last: &Ack, wanted: impl FnOnce() -> Option<Table>) -> anyhow::Result<Ack> {
        if let Self::Daemon(daemon) = self {
            return within(CALL_DEADLINE, daemon.scan()).await;
        }
        let Some(wanted) = wanted().map(|table| self.installable(&table)) else { return Ok(last.clone()) };
        let installed = self.inspect(&wanted).await?;
        let sound = installed.faults.is_empty() && installed.table == wanted;
        Ok(if sound { last.clone() } else { Ack { repairs: 1, ..Ack::default() } })
    }

    /// `None` if the guest has nothing that could send a probe.
    pub async fn probe(&self, target: Frontend) -> anyhow::Result<Option<ProbeReply>> {
        let Self::Daemon(daemon) = self else { return Ok(None) };
        within(CONNECT_DEADLINE, daemon.probe(target)).await.map(Some)
    }
}

async fn call_agent(shim: &Shim, method: Method, body: String) -> anyhow::Result<String> {
    within(CALL_DEADLINE, shim.request(method, IPTABLES, body))
        .await
        .context(format!("iptables failed ({POLICY_HINT})"))
}

async fn within<T>(limit: Duration, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(limit, call).await.map_err(|_| anyhow!("the guest did not answer within {limit:?}"))?
}
