//! Custom resources of any kind: their definition, their references and their status.

pub mod definition;
pub mod references;
pub mod status;
