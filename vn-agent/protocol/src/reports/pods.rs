//! One tenant's pods on this node, by super namespace and name.

use std::collections::HashMap;
use std::sync::Arc;

use crate::names::PodNames;

pub(super) struct Pods<'a>(HashMap<(&'a str, &'a str), &'a PodNames>);

impl<'a> Pods<'a> {
    pub(super) fn new(pods: &'a [Arc<PodNames>]) -> Self {
        Self(pods.iter().map(|pod| ((pod.super_namespace.as_str(), pod.name.as_str()), &**pod)).collect())
    }

    pub(super) fn any_in(&self, super_namespace: &str) -> Option<&'a PodNames> {
        self.0.values().find(|pod| pod.super_namespace == super_namespace).copied()
    }

    pub(super) fn get(&self, super_namespace: &str, name: &str) -> Option<&'a PodNames> {
        self.0.get(&(super_namespace, name)).copied()
    }
}
