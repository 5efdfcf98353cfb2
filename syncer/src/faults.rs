//! Whole replicas against stand-in apiservers, under paused time. Minutes pass in milliseconds, and always alike.

mod connections;
mod costs;
mod evictions;
mod fairness;
mod grants;
mod kinds;
mod replicas;
mod rig;
mod volumes;
