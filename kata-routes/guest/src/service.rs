//! The guest's side of the gRPC contract.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use kata_routes_kernel::probe;
use kata_routes_table::{Destination, Malformed, Route};
use tokio::sync::Mutex;
use tonic::{Request, Response, Status, Streaming};
use vc_proto::guest_server::Guest;
use vc_proto::{
    Ack, Capability, Change, ClaimReply, ClaimRequest, Holding, InspectRequest, ProbeReply, ProbeRequest, ScanRequest,
    change, holding,
};

use crate::identity::Identity;
use crate::ip_routes::IpRoutes;
use crate::router::{Changes, Router};

/// Far more than a Kubernetes cluster can have, so reaching it means that the node has gone wrong.
const MAX_CHANGES: usize = 1_000_000;

type Reply<T> = Result<Response<T>, Status>;

pub struct Service {
    pub identity: Identity,
    pub router: Arc<Mutex<Router>>,
    pub ip_routes: IpRoutes,
}

#[tonic::async_trait]
impl Guest for Service {
    type FollowStream = BoxStream<'static, Result<Ack, Status>>;
    type InspectStream = BoxStream<'static, Result<Holding, Status>>;

    async fn claim(&self, request: Request<ClaimRequest>) -> Reply<ClaimReply> {
        let ClaimRequest { sandbox_id: offered, capabilities } = request.into_inner();
        if self.identity.sandbox(&offered).map_err(internal)? != offered {
            return Err(Status::failed_precondition("this guest belongs to another sandbox"));
        }
        Ok(Response::new(ClaimReply { capabilities: capabilities & Capability::all_bits() }))
    }

    async fn apply(&self, request: Request<Streaming<Change>>) -> Reply<Ack> {
        apply_next(&mut request.into_inner(), &self.router).await.map(Response::new)
    }

    async fn follow(&self, request: Request<Streaming<Change>>) -> Reply<Self::FollowStream> {
        let acks = stream::try_unfold((request.into_inner(), self.router.clone()), async |(mut messages, router)| {
            Ok(Some((apply_next(&mut messages, &router).await?, (messages, router))))
        });
        Ok(Response::new(acks.boxed()))
    }

    async fn scan(&self, _: Request<ScanRequest>) -> Reply<Ack> {
        let mut router = self.router.lock().await;
        router.repair().await.map_err(internal)?;
        Ok(Response::new(router.acknowledge()))
    }

    async fn inspect(&self, _: Request<InspectRequest>) -> Reply<Self::InspectStream> {
        let installed = self.router.lock().await.inspect().map_err(internal)?;
        let routes: Vec<_> = installed.table.routes().cloned().collect();
        let routes = routes.into_iter().map(|route| holding::Kind::Route(route.as_ref().into()));
        let kinds = installed.faults.into_iter().map(holding::Kind::Fault).chain(routes);
        Ok(Response::new(stream::iter(kinds.map(|kind| Holding { kind: Some(kind) }).map(Ok)).boxed()))
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> Reply<ProbeReply> {
        let destination = request.into_inner().destination.unwrap_or_default();
        let Destination::Port(target) = destination.try_into().map_err(invalid)? else {
            return Err(Status::invalid_argument("a probe needs a protocol and a port"));
        };
        let ip_route = self.ip_routes.describe(target.address).await.unwrap_or_default();
        Ok(Response::new(ProbeReply { outcome: probe(None, target).await.into(), ip_route }))
    }
}

/// Reads one update up to its commit, and applies it.
async fn apply_next(messages: &mut Streaming<Change>, router: &Mutex<Router>) -> Result<Ack, Status> {
    let mut changes = Changes::new();
    while changes.len() <= MAX_CHANGES {
        match messages.message().await?.and_then(|change| change.kind) {
            Some(change::Kind::Put(route)) => {
                let route = Route::try_from(route).map_err(invalid)?;
                changes.insert(route.destination, Some(Arc::new(route)));
            }
            Some(change::Kind::Remove(destination)) => {
                changes.insert(destination.try_into().map_err(invalid)?, None);
            }
            Some(change::Kind::Commit(commit)) => {
                return router.lock().await.apply(changes, commit).await.map_err(internal);
            }
            None => return Err(Status::invalid_argument("an update ends without a commit")),
        }
    }
    Err(Status::resource_exhausted(format!("an update has more than {MAX_CHANGES} changes")))
}

fn internal(error: anyhow::Error) -> Status {
    tracing::error!("{error:#}");
    Status::internal(format!("{error:#}"))
}

fn invalid(error: Malformed) -> Status {
    Status::invalid_argument(error.to_string())
}
