//! Which ServiceAccount tokens a pod asks for, and where its copy finds them.

use std::collections::BTreeMap;

use serde_json::Value;
use vc_tenancy::names::short_hash;

use crate::json::Json;
use crate::reserved::TOKENS_PREFIX;
use crate::{Refusal, refuse};

/// Tokens are not counted against the quota, so they are limited here.
const MAX_TOKENS: usize = 16;

pub fn secret_name(pod_uid: &str) -> String {
    format!("{TOKENS_PREFIX}{pod_uid}")
}

/// Where in the Secret the token for this `serviceAccountToken` projection is.
pub fn item_key(projection: &Value) -> String {
    short_hash(&format!("{} {}", projection["audience"], projection["expirationSeconds"]), 12)
}

/// By their item keys.
pub fn projections(spec: &Value) -> BTreeMap<String, &Value> {
    let sources = spec["volumes"].items().iter().flat_map(|volume| volume["projected"]["sources"].items());
    sources.filter_map(|source| source.get("serviceAccountToken")).map(|it| (item_key(it), it)).collect()
}

pub fn check(spec: &Value) -> Result<(), Refusal> {
    if projections(spec).len() > MAX_TOKENS {
        refuse!("a pod can have at most {MAX_TOKENS} different ServiceAccount tokens");
    }
    Ok(())
}
