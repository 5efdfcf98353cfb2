//! `kubectl vc why`

use anyhow::{Context, bail, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::GroupVersion;
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use vc_tenancy::{VirtualCluster, keys, names};

use crate::access::Entrance;
use crate::api::Explain;
use crate::granted;
use crate::output::print;
use crate::sleep::Awake;
use crate::super_cluster::SuperCluster;
use crate::wait::State;

/// The namespaced kinds that the syncer copies down, each with the case in which it does not.
const COPIED: [(&str, &str); 12] = [
    ("Pod", "a pod with scheduling gates waits in the tenant"),
    ("Service", "default/kubernetes and the syncer's own ExternalName Service are not copied"),
    ("ConfigMap", ""),
    ("Secret", "a Secret is copied only while a pod, an Ingress or a granted resource names it"),
    ("ServiceAccount", ""),
    ("PersistentVolumeClaim", ""),
    ("Endpoints", "hand-written ones go down as EndpointSlices"),
    ("EndpointSlice", "only hand-written ones are copied"),
    ("Ingress", "Ingresses are copied only if the chart's syncer.ingress is set"),
    ("NetworkPolicy", ""),
    ("PodDisruptionBudget", ""),
    ("ResourceClaim", "claims are copied only if a TenantGrant shares their DeviceClass"),
];
const IF_GRANTED: &str = "its kind is copied only while a TenantGrant names it, and a route only to a granted Gateway";
const MAX_EVENTS: usize = 5;

#[derive(Args)]
pub struct Options {
    /// The tenant: NAME or NAMESPACE/NAME
    tenant: String,
    /// The tenant's object, such as pod/web
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The object's namespace in the tenant
    #[arg(short = 'N', long, default_value = "default", value_name = "NAMESPACE")]
    tenant_namespace: String,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let (kind, name) = options.object.split_once('/').context("give the object as KIND/NAME, such as pod/web")?;
    let namespace = options.tenant_namespace.as_str();
    ensure!(names::is_dns_label(namespace), "{namespace:?} is not a valid namespace");
    let is_name = !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '%', '?', '#', ' ']);
    ensure!(is_name, "{name:?} is not the name of an object");

    let target = cluster.target(&options.tenant)?;
    let mut vc = target.get().await?;
    let _awake = Awake::keep(&target, &mut vc).await?;
    let entrance = Entrance::open(cluster, &vc, 0).await?;
    let tenant = entrance.client().await?;
    let (resource, is_namespaced) = discover(&tenant, kind).await?;
    let api = match is_namespaced {
        true => Api::<DynamicObject>::namespaced_with(tenant.clone(), namespace, &resource),
        false => Api::all_with(tenant.clone(), &resource),
    };
    let subject = format!("{}/{name}", resource.kind.to_lowercase());
    let Some(object) = api.get_opt(name).await.explain(format_args!("can't read {subject}"))? else {
        bail!(
            "the tenant has no {subject}{}",
            if is_namespaced { format!(" in namespace {namespace}") } else { "".into() }
        );
    };

    let is_granted =
        granted::kinds(&tenant).await?.iter().any(|it| (&it.group, &it.plural) == (&resource.group, &resource.plural));
    let mut lines = vec![format!("{subject} {}", whereabouts(cluster, &vc, (&resource, is_granted), &object).await?)];
    let state = State::of(&vc);
    if state != State::Ready {
        lines.push(format!("The tenant is not ready: {}", state.message()));
    }
    lines.extend(warnings(&tenant, &object).await?);
    print(&lines.join("\n"))
}

async fn whereabouts(
    cluster: &SuperCluster,
    vc: &VirtualCluster,
    (resource, is_granted): (&ApiResource, bool),
    object: &DynamicObject,
) -> anyhow::Result<String> {
    let is_image = object.labels().contains_key(keys::MIRROR)
        && object.annotations().get(keys::NAME) == object.metadata.name.as_ref();
    if is_image && object.namespace().is_some() {
        return Ok("has come up from the super cluster, by a TenantGrant".into());
    }
    let is_built_in = !resource.group.contains('.') || resource.group.ends_with(".k8s.io");
    let exception =
        COPIED.iter().find(|(kind, _)| is_built_in && *kind == resource.kind).map(|(_, exception)| *exception);
    let is_namespace = is_built_in && resource.kind == "Namespace";
    let Some(exception) = exception.or(is_namespace.then_some("")).or(is_granted.then_some(IF_GRANTED)) else {
        return Ok(match object.labels().get(vc_tenancy::keys::MANAGED_BY).map(String::as_str) {
            Some(vc_tenancy::SYNCER) => "was put into the tenant by vc-syncer, and has no copy".into(),
            _ => "stays in the tenant, as all of its kind do; only pods, what they need and granted kinds are copied"
                .into(),
        });
    };

    let namespace = object.namespace().unwrap_or_else(|| object.name_any());
    let Some(holder) = cluster.namespaces_of(vc).await?.remove(&namespace).map(|it| it.name_any()) else {
        return Ok(format!(
            "is not in the super cluster: no namespace there holds {namespace}. It would be {}",
            names::super_namespace(vc.cluster_key().unwrap_or_default(), &namespace)
        ));
    };
    if is_namespace {
        return Ok(format!("is the namespace {holder} of the super cluster"));
    }
    // Some copies have another name, and a namesake may be the copy of a predecessor.
    let api = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), &holder, resource);
    let copies = api.list(&ListParams::default()).await.explain("can't list the copies")?;
    Ok(match copies.iter().find(|copy| copy.annotations().get(keys::UID) == object.metadata.uid.as_ref()) {
        Some(copy) => format!("is {holder}/{} in the super cluster{}", copy.name_any(), details(&copy.data)),
        None if exception.is_empty() => format!("is not in the super cluster's namespace {holder}"),
        None => format!("is not in the super cluster's namespace {holder} (note that {exception})"),
    })
}

fn details(copy: &Value) -> String {
    let fields = [
        ("", "/status/phase"),
        ("on node ", "/spec/nodeName"),
        ("at ", "/spec/clusterIP"),
        ("on volume ", "/spec/volumeName"),
    ];
    fields.iter().filter_map(|(words, field)| Some(format!(", {words}{}", copy.pointer(field)?.as_str()?))).collect()
}

async fn warnings(tenant: &Client, object: &DynamicObject) -> anyhow::Result<Vec<String>> {
    let about =
        ListParams::default().fields(&format!("type=Warning,involvedObject.uid={}", object.uid().unwrap_or_default()));
    let mut events = Api::<Event>::all(tenant.clone()).list(&about).await.explain("can't list events")?.items;
    events.sort_by(|a, b| b.last_timestamp.cmp(&a.last_timestamp));
    let line =
        |event: Event| format!("Warning {}: {}", event.reason.unwrap_or_default(), event.message.unwrap_or_default());
    Ok(events.into_iter().take(MAX_EVENTS).map(line).collect())
}

/// Finds a kind by any of the names that kubectl takes, and tells whether it is namespaced.
async fn discover(tenant: &Client, name: &str) -> anyhow::Result<(ApiResource, bool)> {
    let what = "can't list the tenant's kinds";
    let name = name.to_lowercase();
    let (short, group) = name.split_once('.').map_or((&*name, None), |(short, group)| (short, Some(group)));
    if let Some(found) =
        find(tenant.list_core_api_resources("v1").await.explain(what)?, short).filter(|_| group.is_none())
    {
        return Ok(found);
    }
    let groups = tenant.list_api_groups().await.explain(what)?.groups.into_iter();
    for version in groups.filter(|it| group.is_none_or(|group| group == it.name)).filter_map(|it| it.preferred_version)
    {
        // An aggregated API that is down must not hide the others.
        if let Some(found) =
            tenant.list_api_group_resources(&version.group_version).await.ok().and_then(|it| find(it, short))
        {
            return Ok(found);
        }
    }
    bail!("the tenant has no kind {name:?}")
}

fn find(list: APIResourceList, name: &str) -> Option<(ApiResource, bool)> {
    let found = list.resources.into_iter().filter(|it| !it.name.contains('/')).find(|it| {
        it.name == name
            || it.kind.eq_ignore_ascii_case(name)
            || it.short_names.iter().flatten().any(|short| short == name)
    })?;
    let kind = list.group_version.parse::<GroupVersion>().ok()?.with_kind(&found.kind);
    Some((ApiResource::from_gvk_with_plural(&kind, &found.name), found.namespaced))
}
