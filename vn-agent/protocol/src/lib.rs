//! Everything that vn-agent decides about a peer's bytes. Nothing here does I/O, so all of it can be fuzzed.

pub mod conversation;
pub mod names;
pub mod reports;
pub mod route;
pub mod spdy;
pub mod upgrade;
pub mod websocket;

use http::StatusCode;

/// Why a request is not served. The message goes to the tenant, so it holds tenant names only.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

/// A peer broke its stream protocol or passed a limit. The session cannot go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("malformed {0}")]
    Malformed(&'static str),
    #[error("{what} is over the limit of {limit}")]
    OverLimit { what: &'static str, limit: usize },
}

impl From<kata_routes_forward::Malformed> for Violation {
    fn from(kata_routes_forward::Malformed(what): kata_routes_forward::Malformed) -> Self {
        Self::Malformed(what)
    }
}

fn within(limit: usize, what: &'static str, size: usize) -> Result<(), Violation> {
    if size > limit { Err(Violation::OverLimit { what, limit }) } else { Ok(()) }
}
