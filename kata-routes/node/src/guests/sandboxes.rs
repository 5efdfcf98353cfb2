//! Asks the container runtime which sandbox each pod has.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tokio::net::UnixStream;
use vc_proto::cri::runtime_service_client::RuntimeServiceClient;
use vc_proto::cri::{ListPodSandboxRequest, PodSandboxState};

use super::grpc::{self, Channel};

const DEADLINE: Duration = Duration::from_secs(10);
/// The kubelet's own limit.
const MAX_REPLY_BYTES: usize = 16 << 20;

/// The id of each pod's newest ready sandbox, by the pod's UID.
pub async fn list(socket: &Path) -> anyhow::Result<HashMap<String, String>> {
    let ask = async {
        let channel = Channel::open(UnixStream::connect(socket).await?).await?;
        let mut client =
            RuntimeServiceClient::with_origin(channel, grpc::origin()).max_decoding_message_size(MAX_REPLY_BYTES);
        anyhow::Ok(client.list_pod_sandbox(ListPodSandboxRequest {}).await.map_err(grpc::explain)?.into_inner().items)
    };
    let answer = tokio::time::timeout(DEADLINE, ask).await.map_err(anyhow::Error::from).flatten();
    let mut sandboxes = answer.with_context(|| format!("can't ask the container runtime at {}", socket.display()))?;
    sandboxes.retain(|sandbox| sandbox.state == PodSandboxState::SandboxReady as i32);
    sandboxes.sort_by_key(|sandbox| sandbox.created_at);
    Ok(sandboxes.into_iter().filter_map(|sandbox| Some((sandbox.metadata?.uid, sandbox.id))).collect())
}
