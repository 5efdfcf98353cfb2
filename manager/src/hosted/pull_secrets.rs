//! Gives a control plane the operator's credentials for a private registry. No tenant can read its root namespace.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::halt::{During, Halt};
use crate::manager::Manager;
use crate::root::Root;
use crate::secrets::Secrets;
use crate::template::Templates;

pub async fn ensure(manager: &Manager, root: &Root, templates: &Templates, live: &Secrets) -> Result<(), Halt> {
    let (sources, named) =
        (Api::<Secret>::namespaced(manager.client.clone(), &manager.namespace), templates.pull_secrets());
    for name in manager.pull_secrets.iter().filter(|name| named.contains(name.as_str())) {
        // The kubelet says so if one is missing, and the pull may work without it.
        let Some(source) = sources.get_opt(name).await.during("read an image pull Secret")? else { continue };
        let mut copy =
            live.get(name).cloned().unwrap_or_else(|| Secret { type_: source.type_.clone(), ..Secret::default() });
        if copy.type_ == source.type_ && copy.data != source.data {
            (copy.metadata.name, copy.data) = (Some(name.clone()), source.data);
            root.store(&copy).await?;
        }
    }
    Ok(())
}
