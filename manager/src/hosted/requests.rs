//! What a control plane asks of the super cluster, for its tenant's bill.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::apimachinery::pkg::api::resource;
use serde_json::{Value, json};
use vc_tenancy::Amounts;
use vc_tenancy::quantity::Quantity;

use crate::diagnosis;

/// Each StatefulSet comes with the replicas of its template, whose volumes stay while it is scaled down.
pub fn sum<'a>(sets: impl Iterator<Item = (&'a StatefulSet, u16)>) -> Amounts {
    let [mut cpu, mut memory, mut storage] = [Quantity::default(); 3];
    let each = |list: &Value, pointer: &str, times: u64| {
        let amounts = list.as_array().into_iter().flatten().filter_map(|item| item.pointer(pointer)).map(Quantity::of);
        Quantity(amounts.fold(Quantity::default(), Quantity::plus).0.saturating_mul(times))
    };
    for (set, with_volumes) in sets {
        let (spec, pods) = (json!(set.spec), diagnosis::replicas(set).unsigned_abs().into());
        let containers = &spec["template"]["spec"]["containers"];
        cpu = cpu.plus(each(containers, "/resources/requests/cpu", pods));
        memory = memory.plus(each(containers, "/resources/requests/memory", pods));
        storage =
            storage.plus(each(&spec["volumeClaimTemplates"], "/spec/resources/requests/storage", with_volumes.into()));
    }
    let mut amounts = Amounts::default();
    [amounts.cpu, amounts.memory, amounts.storage] =
        [cpu.decimal(), memory.binary(), storage.binary()].map(|text| Some(resource::Quantity(text)));
    amounts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::object;

    #[test]
    fn volumes_count_while_pods_do_not_run() {
        let requested = |replicas: i32| {
            let containers =
                json!([{"name": "a", "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}}}, {"name": "b"}]);
            let claims = json!([{"spec": {"resources": {"requests": {"storage": "4Gi"}}}}]);
            let spec = json!({"replicas": replicas, "template": {"spec": {"containers": containers}}, "volumeClaimTemplates": claims});
            json!(sum([(&object(json!({"spec": spec})), 3)].into_iter()))
        };
        assert_eq!(requested(3), json!({"cpu": "60m", "memory": "192Mi", "storage": "12Gi"}));
        assert_eq!(requested(0), json!({"cpu": "0", "memory": "0", "storage": "12Gi"}));
    }
}
