//! Container logs, forwarded chunk by chunk with no deadline.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::time::sleep_until;
use vn_agent_protocol::Refusal;
use vn_agent_protocol::names::PodNames;
use vn_agent_protocol::route::PodRequest;

use crate::agent::Agent;
use crate::audit::Record;
use crate::body::{Body, typed};
use crate::end::End;
use crate::upstream;

pub async fn serve(
    agent: &Agent,
    wanted: &PodRequest,
    names: Arc<PodNames>,
    mut record: Record,
) -> Result<Response<Body>, Refusal> {
    let response = agent.upstream.ask_for_pod(Method::GET, wanted, &names, HeaderMap::new()).await;
    let body = match response.map_err(|refusal| record.refused(refusal))? {
        response if response.status() == StatusCode::OK => response.into_body(),
        response => return Err(record.refused(upstream::refusal(response, &names).await)),
    };
    let chunks = stream::try_unfold((body, record, None), |(mut body, mut record, pause)| async move {
        if let Some(until) = pause {
            sleep_until(until).await;
        }
        match body.frame().await {
            Some(Ok(frame)) => {
                let chunk = frame.into_data().unwrap_or_default();
                let pause = record.spend(0, chunk.len());
                Ok(Some((chunk, (body, record, pause))))
            }
            // The error aborts the response, so that a cut log does not pass for a whole one.
            Some(Err(error)) => {
                record.close(End::UpstreamLost);
                Err(io::Error::other(error))
            }
            None => {
                record.close(End::Completed);
                Ok(None)
            }
        }
    });
    let chunks = chunks.map_ok(move |chunk| Frame::data(names.scrub_log_error(&chunk).map_or(chunk, Bytes::from)));
    Ok(typed("text/plain", StreamBody::new(chunks).boxed_unsync()))
}
