//! exec, attach and port-forward: the upgrade on both sides, and then the relay.

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::timeout;
use vn_agent_protocol::Refusal;
use vn_agent_protocol::conversation::Transcript;
use vn_agent_protocol::names::PodNames;
use vn_agent_protocol::route::{Action, PodRequest};
use vn_agent_protocol::upgrade::{Agreement, Upgrade};

use crate::agent::Agent;
use crate::audit::Record;
use crate::body::Body;
use crate::guest;
use crate::pod_side::PodSide;
use crate::recording::Recording;
use crate::relay::{Relay, Session};
use crate::tls::TlsStream;
use crate::upstream::{self, ANSWER_TIMEOUT, unreachable};

pub async fn open(
    agent: &Arc<Agent>,
    wanted: &PodRequest,
    names: Arc<PodNames>,
    mut record: Record,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let upgrade = Upgrade::parse(&wanted.action, request.headers()).map_err(|refusal| record.refused(refusal))?;
    // First, because some protocols start the command with the 101.
    let recording = Recording::start(&agent.options, wanted, &mut record).await.map_err(|it| record.refused(it))?;
    let upgraded = timeout(ANSWER_TIMEOUT, upgrade_upstream(agent, wanted, &names, &upgrade)).await;
    let (agreement, upstream) = upgraded.map_err(unreachable).flatten().map_err(|refusal| record.refused(refusal))?;

    record.protocol = Some(agreement.protocol);
    let mut transcript = Transcript::new(names);
    transcript.ports = record.ports.clone();
    transcript.terminal = recording.as_ref().map(|_| Vec::new());
    let relay = Relay::new(agreement.conversation, transcript, record, recording, agent.running.token());
    let (client, lanes) = (hyper::upgrade::on(request), agent.lanes.clone());
    tokio::spawn(async move {
        // Otherwise the client left before its 101, which is what the record then says.
        if let Ok(Ok(client)) = client.await.map(TlsStream::from_upgraded) {
            lanes.take(Session { client, upstream, relay: Box::new(relay) });
        }
    });

    let mut response = Response::new(Body::default());
    (*response.status_mut(), *response.headers_mut()) = (StatusCode::SWITCHING_PROTOCOLS, agreement.headers);
    Ok(response)
}

async fn upgrade_upstream(
    agent: &Agent,
    wanted: &PodRequest,
    names: &PodNames,
    upgrade: &Upgrade,
) -> Result<(Agreement, PodSide), Refusal> {
    if let (Action::PortForward { ports }, Some(daemon)) = (&wanted.action, &agent.options.kata_routes_socket)
        && let Some(guest) = guest::connect(daemon, names).await?
    {
        return Ok((upgrade.agree_for_guest(ports)?, PodSide::Guest(guest)));
    }
    let (method, headers) = upgrade.upstream_request();
    let response = agent.upstream.ask_for_pod(method, wanted, names, headers).await?;
    let Some(agreement) = upgrade.agree(&wanted.action, response.status(), response.headers()) else {
        return Err(upstream::refusal(response, names).await);
    };
    let upgraded = hyper::upgrade::on(response).await.map_err(unreachable)?;
    Ok((agreement, PodSide::Kubelet(TlsStream::from_upgraded(upgraded).map_err(unreachable)?)))
}
