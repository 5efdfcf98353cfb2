//! Asks the container runtime which sandbox each pod has.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use kata_routes_firewall::Network;
use serde_json::Value;
use tokio::net::UnixStream;
use vc_proto::cri::runtime_service_client::RuntimeServiceClient;
use vc_proto::cri::{ListPodSandboxRequest, PodSandbox, PodSandboxState, PodSandboxStatusRequest};

use super::channel::{Channel, explain, origin};

const DEADLINE: Duration = Duration::from_secs(10);
/// The kubelet's own limit.
const MAX_REPLY_BYTES: usize = 16 << 20;

/// The id of each pod's newest ready sandbox, by the pod's UID.
pub async fn list(socket: &Path) -> anyhow::Result<HashMap<String, String>> {
    Ok(ready(socket).await?.into_iter().filter_map(|sandbox| Some((sandbox.metadata?.uid, sandbox.id))).collect())
}

/// The oldest first.
pub async fn ready(socket: &Path) -> anyhow::Result<Vec<PodSandbox>> {
    let list = ask(socket, async |mut client| client.list_pod_sandbox(ListPodSandboxRequest {}).await);
    let mut sandboxes = list.await?.items;
    sandboxes.retain(|sandbox| sandbox.state == PodSandboxState::SandboxReady as i32);
    sandboxes.sort_by_key(|sandbox| sandbox.created_at);
    Ok(sandboxes)
}

pub async fn network(socket: &Path, id: &str) -> anyhow::Result<Network> {
    let request = PodSandboxStatusRequest { pod_sandbox_id: id.to_owned(), verbose: true };
    let reply = ask(socket, async |mut client| client.pod_sandbox_status(request).await).await?;
    let status = reply.status.and_then(|status| status.network).unwrap_or_default();
    let addresses = [status.ip].into_iter().chain(status.additional_ips.into_iter().map(|it| it.ip));
    let addresses: Vec<_> = addresses.filter_map(|address| address.parse().ok()).collect();
    ensure!(!addresses.is_empty(), "the container runtime gives its sandbox no address");
    let info: Value = reply.info.get("info").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let mut namespaces = info["runtimeSpec"]["linux"]["namespaces"].as_array().into_iter().flatten();
    let path = namespaces.find(|it| it["type"] == "network").and_then(|it| it["path"].as_str());
    let namespace = path.context("the container runtime does not name its sandbox's network namespace")?.into();
    Ok(Network { namespace, addresses })
}

async fn ask<T>(
    socket: &Path,
    call: impl AsyncFnOnce(RuntimeServiceClient<Channel>) -> tonic::Result<tonic::Response<T>>,
) -> anyhow::Result<T> {
    let ask = async {
        let channel = Channel::open(UnixStream::connect(socket).await?).await?;
        let client = RuntimeServiceClient::with_origin(channel, origin()).max_decoding_message_size(MAX_REPLY_BYTES);
        anyhow::Ok(call(client).await.map_err(explain)?.into_inner())
    };
    let answer = tokio::time::timeout(DEADLINE, ask).await.map_err(anyhow::Error::from).flatten();
    answer.with_context(|| format!("can't ask the container runtime at {}", socket.display()))
}
