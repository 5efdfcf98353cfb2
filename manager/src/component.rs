//! The parts of a control plane.

use std::fmt;

use vc_tenancy::control_plane::API_SERVER;

use crate::halt::Halt;

/// In the order in which they start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
}

impl Component {
    pub const ALL: [Self; 3] = [Self::Etcd, Self::ApiServer, Self::ControllerManager];

    /// The component that this one needs.
    pub fn previous(self) -> Option<Self> {
        Self::ALL.into_iter().rfind(|other| *other < self)
    }

    /// The name of its StatefulSet.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => API_SERVER,
            Self::ControllerManager => "controller-manager",
        }
    }

    pub fn refuse(self, fault: impl fmt::Display) -> Halt {
        let field = match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "apiServer",
            Self::ControllerManager => "controllerManager",
        };
        Halt::refused("InvalidTemplate", format!("the ClusterVersion has a broken template in spec.{field}: {fault}"))
    }
}
