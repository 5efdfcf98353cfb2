//! A tenant's object and its copy in the super cluster: the steps that every kind going down shares.

use std::sync::Arc;

use serde_json::Value;
use syncer_cache::api::Deletion;
use syncer_cache::{Entry, Kind, Part};
use syncer_translate::Key;
use syncer_translate::json::{Json, fingerprint};
use syncer_translate::policy::quota::Usage;

use crate::context::{Context, Handler};
use crate::outcome::Problem;
use crate::ownership::NAMESPACE;
use crate::warning::warn_once;

pub struct Pair<'a> {
    pub tenant: &'a Context,
    pub kind: Kind,
    pub key: &'a Key,
    pub original: Option<Arc<Entry>>,
    /// Only ever an object in a super namespace that belongs to this namespace of this tenant.
    pub copy: Option<Arc<Entry>>,
    /// Where the copy is, or will be.
    pub target: Key,
    handler: Arc<Handler>,
}

/// A write that would make the copy what it should be.
pub struct Write {
    pub object: Value,
    fingerprint: u64,
}

impl<'a> Pair<'a> {
    pub fn load(tenant: &'a Context, kind: Kind, key: &'a Key) -> Result<Self, Problem> {
        let handler = tenant.platform.registry.get(kind).ok_or(Problem::Stale)?;
        let (original, target) = (tenant.cluster.cached(kind, key), tenant.target(kind, key));
        let copy = tenant.copy_at(kind, key, &target);
        if original.is_none() && copy.is_none() {
            tenant.ledger().release(&(kind, key.clone()));
        }
        Ok(Self { tenant, kind, key, original, copy, target, handler })
    }

    /// The original, once no copy of a predecessor is in the way. Such a copy is deleted.
    pub async fn current_original(&self, how: Deletion) -> Result<Option<Arc<Entry>>, Problem> {
        let Some(copy) = self.stale_copy() else { return Ok(self.original.clone()) };
        let hurry = how.grace_seconds == Some(0);
        if !copy.deleting || hurry {
            self.confirm_orphan(copy).await?;
            self.tenant.super_cluster.delete(self.kind, copy, how).await?;
        }
        match self.original {
            Some(_) => Err(Problem::Waiting(format!("an earlier {} of this name to go", self.kind.resource().kind))),
            None => Ok(None),
        }
    }

    /// Fails unless the tenant's apiserver, with its state intact, says that the copy's original is gone.
    async fn confirm_orphan(&self, copy: &Entry) -> Result<(), Problem> {
        let live = self.tenant.cluster.live(self.kind, self.key).await?;
        let may_have_left_the_watch = self.original.is_none() && self.handler.tenant_filter != Some("");
        if live.is_some_and(|live| copy.is_copy_of(&live)) && !may_have_left_the_watch {
            return Err(Problem::Stale);
        }
        self.tenant.confirm_identity().await
    }

    pub fn stale_copy(&self) -> Option<&Arc<Entry>> {
        let is_current = |copy: &Entry| self.original.as_ref().is_some_and(|original| copy.is_copy_of(original));
        self.copy.as_ref().filter(|copy| copy.origin.is_some() && !is_current(copy))
    }

    /// Deletes the copy of an object that exists, but no longer belongs in the super cluster.
    pub async fn withdraw(&self) -> Result<(), Problem> {
        if let Some(copy) = self.copy.as_ref().filter(|copy| copy.origin.is_some() && !copy.deleting) {
            self.tenant.super_cluster.delete(self.kind, copy, Deletion::default()).await?;
        }
        self.release();
        Ok(())
    }

    /// Fails unless the cached original is what the apiserver has now.
    pub async fn confirm_original(&self) -> Result<(), Problem> {
        let live = self.tenant.cluster.live(self.kind, self.key).await?;
        let version = |entry: &Option<Arc<Entry>>| entry.as_ref().map(|entry| entry.version);
        if version(&live) == version(&self.original) { Ok(()) } else { Err(Problem::Stale) }
    }

    /// Counts the original against the quota, or refuses it. Room comes back only once the copy has shrunk too.
    pub fn charge(&self, original: &Entry, object: &Value) -> Result<(), Problem> {
        let held = self.copy.as_ref().map(|copy| (self.handler.usage)(&copy.value()));
        self.charge_usage((self.handler.usage)(object).with_bytes(original.size).max(held.unwrap_or_default()))
    }

    pub fn charge_usage(&self, usage: Usage) -> Result<(), Problem> {
        Ok(self.tenant.ledger().charge(&(self.kind, self.key.clone()), usage)?)
    }

    /// Counts it whether it fits or not.
    pub fn record_usage(&self, usage: Usage) {
        self.tenant.ledger().record(&(self.kind, self.key.clone()), usage);
    }

    /// Gives back its share of the quota.
    pub fn release(&self) {
        self.tenant.ledger().release(&(self.kind, self.key.clone()));
    }

    /// Tells the tenant what of its object has no effect.
    pub async fn pass_on_warnings(&self, original: &Value) {
        let warnings = (self.handler.warnings)(self.tenant, original);
        if !warnings.is_empty() {
            Box::pin(warn_once(self.tenant, self.kind, self.key, "NoEffect", &warnings.join("; "))).await;
        }
    }

    /// The start of a copy: its metadata.
    pub fn blank_copy(&self, original: &Value) -> Value {
        let mut copy = Value::Null;
        copy.set("metadata", self.tenant.profile.metadata_down(&self.target, &original["metadata"]));
        copy
    }

    /// Makes the copy `desired`, replacing these top-level fields of one that exists.
    pub async fn apply(&self, desired: &Value, fields: &[&str]) -> Result<Arc<Entry>, Problem> {
        self.apply_with(desired, |current| current.copy_from(desired, fields)).await
    }

    /// Makes the copy `desired`. For one that exists, `edit` changes all but its labels and annotations.
    pub async fn apply_with(&self, desired: &Value, edit: impl Fn(&mut Value)) -> Result<Arc<Entry>, Problem> {
        let copy = match &self.copy {
            Some(copy) => copy.clone(),
            None => self.create(desired).await?,
        };
        match self.plan(&copy, desired, edit)? {
            Some(write) => self.execute(write).await,
            None => Ok(copy),
        }
    }

    pub fn plan(&self, copy: &Entry, desired: &Value, edit: impl Fn(&mut Value)) -> Result<Option<Write>, Problem> {
        let fingerprint = fingerprint(desired);
        if copy.results_from(Part::Main, fingerprint) {
            return Ok(None);
        }
        let current = copy.value();
        if !self.is_ours(copy, &current) {
            return Err(self.name_is_taken());
        }
        let mut object = current.clone();
        self.tenant.profile.filter.merge_down(
            object.at("metadata"),
            &desired["metadata"],
            self.handler.copies_metadata,
        );
        edit(&mut object);
        Ok((object != current).then_some(Write { object, fingerprint }))
    }

    pub async fn execute(&self, write: Write) -> Result<Arc<Entry>, Problem> {
        self.tenant.check_budget()?;
        let written = self.tenant.super_cluster.update(self.kind, Part::Main, &write.object).await?;
        written.note_written(Part::Main, write.fingerprint);
        Ok(written)
    }

    /// Creates the copy, or finds the one that the watch does not show: not yet, or not since it lost its labels.
    pub async fn create(&self, desired: &Value) -> Result<Arc<Entry>, Problem> {
        if self.kind != NAMESPACE {
            self.tenant.prepared_namespace(self.key.namespace())?;
        }
        self.tenant.check_budget()?;
        let cluster = &self.tenant.super_cluster;
        match cluster.create(self.kind, desired).await {
            Ok(created) => {
                created.note_written(Part::Main, fingerprint(desired));
                Ok(created)
            }
            Err(error) if error.is_already_exists() => {
                let existing = cluster.live(self.kind, &self.target).await?.ok_or(Problem::Stale)?;
                if self.is_ours(&existing, &existing.value()) { Ok(existing) } else { Err(self.name_is_taken()) }
            }
            Err(error) => Err(error.into()),
        }
    }

    fn is_ours(&self, copy: &Entry, object: &Value) -> bool {
        let is_copy = self.original.as_ref().is_some_and(|original| copy.is_copy_of(original));
        let is_in_tenant = self.kind != NAMESPACE || self.tenant.owns(copy, self.key.name());
        is_in_tenant && (is_copy || (self.handler.adopts)(copy, object))
    }

    pub fn name_is_taken(&self) -> Problem {
        let kind = self.kind.resource().kind;
        Problem::Refused(format!(
            "the name of this {kind} collides with another in the shared cluster; choose another name"
        ))
    }
}

/// Gives the tenant's object the transparent labels and annotations of its copy, and says whether that took a write.
pub async fn take_transparent_metadata(pair: &Pair<'_>, original: &Value, copy: &Value) -> Result<bool, Problem> {
    let Some(metadata) = pair.tenant.profile.filter.merge_up(&original["metadata"], &copy["metadata"]) else {
        return Ok(false);
    };
    let mut object = original.clone();
    object.set("metadata", metadata);
    pair.tenant.cluster.update(pair.kind, Part::Main, &object).await?;
    Ok(true)
}
