//! Gives a tenant the ranges that were added to the super cluster, or it would refuse the ClusterIPs that come from them.

use serde_json::json;
use syncer_cache::api::ApiError;
use syncer_engine::Context;
use syncer_kinds::surveyor::{SERVICE_CIDRS, added_service_ranges, listed_service_ranges};
use syncer_translate::Key;
use vc_tenancy::names::short_hash;

use super::objects::object;

pub async fn ensure(tenant: &Context) -> Result<(), ApiError> {
    let (api, added) = (&tenant.cluster.api, added_service_ranges(&tenant.platform));
    if added.is_empty() {
        return Ok(());
    }
    let Some(present) = listed_service_ranges(api).await? else { return Ok(()) };
    for range in added.into_iter().filter(|range| !present.iter().any(|(_, own)| own.contains(range))) {
        // A ServiceCIDR's ranges can't be changed, so each range has its own.
        let key = Key::global(&format!("shared-{}", short_hash(&range.to_string(), 8)));
        api.create(&SERVICE_CIDRS, &object(&SERVICE_CIDRS, &key, json!({"spec": {"cidrs": [range]}}))).await?;
    }
    Ok(())
}
