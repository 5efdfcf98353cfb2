//! Snapshots: the keys and values of a tenant's etcd, and the private keys that its credentials depend on.
//!
//! They are read and written through etcd's API, so they fit any version of etcd and any number of members, and
//! resource versions never go back.

pub mod archive;
pub mod etcd;
pub mod identity;
pub mod save;
