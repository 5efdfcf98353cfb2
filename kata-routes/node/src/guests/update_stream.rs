//! Sends a guest one update after another in a single call, so that each costs one write and wakes the guest once.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use anyhow::{Context, anyhow};
use futures::Stream;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;
use vc_proto::guest_client::GuestClient;
use vc_proto::{Ack, Change, change};

use super::channel::{Channel, explain};
use crate::routing::Update;

const ENDED: &str = "the guest ended the stream of updates";

pub struct UpdateStream {
    updates: mpsc::Sender<Update>,
    acks: Mutex<mpsc::Receiver<anyhow::Result<Ack>>>,
    _call: AbortOnDropHandle<()>,
}

impl UpdateStream {
    pub fn open(client: GuestClient<Channel>) -> Self {
        let ((updates, queued), (answers, acks)) = (mpsc::channel(1), mpsc::channel(1));
        let call = tokio::spawn(async move {
            let Err(error) = call(client, queued, &answers).await;
            // Nobody listens once the connection has been given up.
            let _ = answers.send(Err(error)).await;
        });
        Self { updates, acks: Mutex::new(acks), _call: AbortOnDropHandle::new(call) }
    }

    pub async fn apply(&self, update: Update) -> anyhow::Result<Ack> {
        let mut acks = self.acks.lock().await;
        // If the call has ended, the next answer says why.
        let _ = self.updates.send(update).await;
        acks.recv().await.context(ENDED)?
    }
}

/// The guest is read all the time, so that what it sends unasked can't pile up in the connection.
async fn call(
    mut client: GuestClient<Channel>,
    updates: mpsc::Receiver<Update>,
    answers: &mpsc::Sender<anyhow::Result<Ack>>,
) -> anyhow::Result<Infallible> {
    let mut acks = client.follow(Outgoing { updates, current: None }).await.map_err(explain)?.into_inner();
    loop {
        let ack = acks.message().await.map_err(explain)?.context(ENDED)?;
        answers.try_send(Ok(ack)).map_err(|_| anyhow!("the guest acknowledges updates that it was not sent"))?;
    }
}

struct Outgoing {
    updates: mpsc::Receiver<Update>,
    current: Option<Changes>,
}

impl Stream for Outgoing {
    type Item = Change;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Option<Change>> {
        loop {
            if let Some(change) = self.current.as_mut().and_then(Changes::next) {
                return Poll::Ready(Some(change));
            }
            self.current = None;
            let Some(update) = ready!(self.updates.poll_recv(context)) else { return Poll::Ready(None) };
            self.current = Some(Changes::of(update));
        }
    }
}

/// An update's messages, and whether its commit has gone out.
pub struct Changes(Update, bool);

impl Changes {
    pub fn of(update: Update) -> Self {
        Self(update, false)
    }
}

impl Iterator for Changes {
    type Item = Change;

    fn next(&mut self) -> Option<Change> {
        let Self(update, committed) = self;
        let kind = (update.put.pop().map(|route| change::Kind::Put(route.as_ref().into())))
            .or_else(|| update.remove.pop().map(|destination| change::Kind::Remove(destination.into())))
            .or_else(|| (!std::mem::replace(committed, true)).then_some(change::Kind::Commit(update.commit)));
        kind.map(|kind| Change { kind: Some(kind) })
    }
}
