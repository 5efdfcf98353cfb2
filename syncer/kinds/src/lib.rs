//! A handler for each built-in kind. docs/syncer.md says what a new one takes.

pub mod catalog;
mod claim;
mod classes;
mod config;
mod deletions;
mod disruption;
pub mod endpoints;
pub mod event;
pub mod grants;
mod ingress;
mod namespace;
pub mod network;
mod node;
mod node_lease;
mod node_room;
pub mod offers;
pub mod pod;
mod prerequisites;
mod references;
pub mod service;
mod service_account;
pub mod sources;
pub mod surveyor;
mod tokens;
mod volume;

use syncer_engine::Handler;
use syncer_translate::settings::Settings;

/// In the order in which a new tenant's objects are worked on: what others need comes first.
pub fn built_in(settings: &Settings) -> Vec<Handler> {
    let mut handlers = vec![
        namespace::handler(),
        classes::handler(catalog::STORAGE_CLASS),
        classes::handler(catalog::PRIORITY_CLASS),
        classes::handler(catalog::RUNTIME_CLASS),
        node::handler(),
        node_lease::handler(),
        node_room::handler(),
        service_account::handler(),
        config::config_maps(),
        config::secrets(),
        network::handler(),
        service::handler(),
        endpoints::handler(),
        claim::handler(),
        volume::handler(),
        pod::handler(),
        tokens::handler(),
        disruption::handler(),
        event::handler(),
        surveyor::handler(),
    ];
    if settings.ingress {
        handlers.extend(ingress::handlers());
    }
    handlers.extend(grants::handlers());
    handlers
}
