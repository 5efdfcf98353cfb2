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
    Scheduler,
}

impl Component {
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// The component that this one needs.
    pub fn previous(self) -> Option<Self> {
        match self {
            Self::Etcd => None,
            Self::ApiServer => Some(Self::Etcd),
            Self::ControllerManager | Self::Scheduler => Some(Self::ApiServer),
        }
    }

    /// Whether a ClusterVersion must have it, with a Service.
    pub fn is_required(self) -> bool {
        matches!(self, Self::Etcd | Self::ApiServer)
    }

    /// The name of its StatefulSet.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => API_SERVER,
            Self::ControllerManager => "controller-manager",
            Self::Scheduler => "scheduler",
        }
    }

    pub fn refuse(self, fault: impl fmt::Display) -> Halt {
        let field = match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "apiServer",
            Self::ControllerManager => "controllerManager",
            Self::Scheduler => "scheduler",
        };
        Halt::refused("InvalidTemplate", format!("the ClusterVersion has a broken template in spec.{field}: {fault}"))
    }
}
