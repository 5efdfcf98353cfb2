//! The tenants behind the gateway, by server name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::Client;
use kube::runtime::watcher::Config;
use vc_daemon::watch::{self, Name};
use vc_tenancy::VirtualCluster;

use crate::limits::Limit;
use crate::route::Route;
use crate::tenant::Tenant;

#[derive(Clone)]
pub struct Directory {
    limit: Limit,
    tables: Arc<Mutex<Tables>>,
}

#[derive(Default)]
struct Tables {
    by_object: HashMap<Name, Arc<Tenant>>,
    /// A name has two tenants at most for a moment, while a new list shows its new holder first.
    by_server_name: HashMap<String, Vec<Arc<Tenant>>>,
}

impl Directory {
    pub fn new(limit: Limit) -> Self {
        Self { limit, tables: Arc::default() }
    }

    /// Returns once it has every tenant, and goes on in the background.
    pub async fn follow(&self, client: &Client) {
        let directory = self.clone();
        let set = move |name, vc: Option<VirtualCluster>| directory.set(name, vc.as_ref().and_then(Route::of));
        // The watch never ends.
        let _ = watch::follow(client, Config::default().page_size(100), set).await;
    }

    pub fn find(&self, server_name: &str) -> Option<Arc<Tenant>> {
        match self.tables().by_server_name.get(server_name)?.as_slice() {
            [only] => Some(only.clone()),
            _ => None,
        }
    }

    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.tables().by_object.values().cloned().collect()
    }

    fn set(&self, name: Name, route: Option<Route>) {
        let mut tables = self.tables();
        let mut known = tables.by_object.remove(&name);
        if let Some(tenant) = &known {
            tables.forget_names(tenant);
        }
        // A namesake is another tenant, and inherits no connection.
        let is_same = |tenant: &Tenant| {
            tenant.route.borrow().as_ref().zip(route.as_ref()).is_some_and(|(old, new)| old.uid == new.uid)
        };
        if let Some(gone) = known.take_if(|tenant| !is_same(tenant)) {
            gone.route.send_replace(None);
        }
        let Some(route) = route else { return };
        let tenant = known.unwrap_or_else(|| Arc::new(Tenant::new(name.clone(), self.limit)));
        for server_name in &route.names {
            tables.by_server_name.entry(server_name.clone()).or_default().push(tenant.clone());
        }
        // Every open connection wakes for a change, and most of a VirtualCluster's are none to a route.
        if tenant.route.borrow().as_ref() != Some(&route) {
            tenant.route.send_replace(Some(route));
        }
        tables.by_object.insert(name, tenant);
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tables {
    fn forget_names(&mut self, tenant: &Arc<Tenant>) {
        for name in tenant.route.borrow().iter().flat_map(|route| &route.names) {
            let mut holders = self.by_server_name.remove(name).unwrap_or_default();
            holders.retain(|holder| !Arc::ptr_eq(holder, tenant));
            self.by_server_name.extend((!holders.is_empty()).then(|| (name.clone(), holders)));
        }
    }
}
