//! Answers one request of a tenant.

use std::sync::Arc;

use http::header::{CONNECTION, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use vn_agent_protocol::Refusal;
use vn_agent_protocol::route::{Action, Route};

use crate::agent::Agent;
use crate::audit::Record;
use crate::body::{Body, PLAIN_TEXT, whole};
use crate::tenant::Tenant;
use crate::{logs, reports, session};

pub async fn answer(
    agent: &Arc<Agent>,
    tenant: &Arc<Tenant>,
    still_pinned: bool,
    request: Request<Incoming>,
    long_query: Option<String>,
) -> Response<Body> {
    let version = request.version();
    let answer = if still_pinned {
        route(agent, tenant, request, long_query).await
    } else {
        Err(Refusal::new(StatusCode::UNAUTHORIZED, "this client certificate is no longer accepted"))
    };
    let mut response = answer.unwrap_or_else(|refusal| {
        tenant.counters.count_refusal(refusal.status);
        let mut response = whole(PLAIN_TEXT, refusal.message);
        *response.status_mut() = refusal.status;
        if refusal.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
        }
        response
    });
    // Nothing may follow a refused upgrade, and apiservers send everything else over HTTP/2.
    if version != Version::HTTP_2 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn route(
    agent: &Arc<Agent>,
    tenant: &Arc<Tenant>,
    request: Request<Incoming>,
    long_query: Option<String>,
) -> Result<Response<Body>, Refusal> {
    let query = long_query.as_deref().or(request.uri().query()).unwrap_or_default();
    match Route::parse(request.method(), request.uri().path(), query)? {
        Route::Health => Ok(whole(PLAIN_TEXT, "ok")),
        Route::Report(report) => reports::serve(agent, tenant, report).await,
        Route::Pod(wanted) => {
            let mut record = Record::admit(tenant, &wanted)?;
            let names = agent.directory.resolve(tenant, &wanted).await.map_err(|refusal| record.refused(refusal))?;
            match wanted.action {
                Action::Logs { .. } => logs::serve(agent, &wanted, names, record).await,
                _ => session::open(agent, &wanted, names, record, request).await,
            }
        }
    }
}
