//! How the work on one object can end.

use std::time::Duration;

use syncer_cache::api::ApiError;
use syncer_translate::Refusal;

pub type Outcome = Result<Next, Problem>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing more to do until something changes.
    Rest,
    After(Duration),
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// A cache was behind, which mends itself.
    #[error("the object changed meanwhile")]
    Stale,
    /// Something that the object needs is not there yet. The tenant is told if that lasts.
    #[error("waiting for {0}")]
    Waiting(String),
    /// The tenant has written more to the super cluster than it may for now.
    #[error("this cluster has written too much to the shared cluster in the last minute")]
    OverBudget,
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Api(ApiError),
}

impl Problem {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::Waiting(_) => "waiting",
            Self::OverBudget => "throttled",
            Self::Refused(_) => "refused",
            Self::Api(_) => "error",
        }
    }

    /// Whether the tenant is told, given how often in a row this object has failed.
    pub fn is_worth_a_warning(&self, failures: u32) -> bool {
        match self {
            Self::Stale | Self::OverBudget => false,
            Self::Refused(_) => true,
            Self::Api(error) if matches!(error.code(), Some(400 | 403 | 413 | 422)) => true,
            // About six seconds: most waits are over by then.
            Self::Waiting(_) | Self::Api(_) => failures > 6,
        }
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        if error.is_conflict() { Self::Stale } else { Self::Api(error) }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.0)
    }
}
