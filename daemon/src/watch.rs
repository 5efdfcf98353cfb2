//! Follows the objects of one kind, for a daemon that keeps its own tables of them.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::Backoff;

/// Short: what was revoked during an outage must be cut off soon after it.
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(4));

/// A namespace, empty for a cluster-wide object, and a name.
pub type Name = (String, String);

/// Calls `set` with every object, and with `None` for each that goes, even if it went while the watch was broken.
/// The result is ready once everything has been listed. The watch goes on in the background.
pub fn follow<K>(
    client: &Client,
    config: Config,
    mut set: impl FnMut(Name, Option<K>) + Send + 'static,
) -> oneshot::Receiver<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (events, (listed, done)) = (watcher::watcher(Api::<K>::all(client.clone()), config), oneshot::channel());
    tokio::spawn(async move {
        let (mut events, mut backoff) = (pin!(events), RETRY);
        let (mut listed, mut known, mut unconfirmed) = (Some(listed), HashSet::new(), HashSet::new());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => unconfirmed.extend(known.drain()),
                Ok(Event::Apply(object) | Event::InitApply(object)) => {
                    let name = name_of(&object);
                    unconfirmed.remove(&name);
                    known.insert(name.clone());
                    set(name, Some(object));
                    backoff.reset();
                }
                Ok(Event::Delete(object)) => {
                    let name = name_of(&object);
                    known.remove(&name);
                    set(name, None);
                }
                Ok(Event::InitDone) => {
                    std::mem::take(&mut unconfirmed).into_iter().for_each(|name| set(name, None));
                    listed.take().map(|listed| listed.send(()));
                }
                // Such as ServiceCIDRs before Kubernetes 1.33.
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                    if listed.take().map(|listed| listed.send(())).is_some() {
                        tracing::warn!(kind = %K::kind(&()), "the cluster does not have this kind");
                    }
                    tokio::time::sleep(Duration::from_secs(30)).await;
                }
                Err(error) => {
                    tracing::warn!(kind = %K::kind(&()), %error, "can't watch");
                    backoff.wait().await;
                }
            }
        }
    });
    done
}

fn name_of(object: &impl ResourceExt) -> Name {
    (object.namespace().unwrap_or_default(), object.name_any())
}
