//! The start gate, which holds a Kata pod back until its guest can reach Services.

/// The init container that the syncer adds. Tenants can't use this name.
pub const CONTAINER: &str = "kata-routes-gate";

/// What that container runs, from the product's image.
pub const COMMAND: [&str; 2] = ["kata-routes", "gate"];
