//! Why a request failed.

use serde_json::Value;

use syncer_translate::json::Json;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The apiserver answered with this Status.
    #[error("{}", status["message"].as_str().unwrap_or("the apiserver gave no reason"))]
    Refused { code: u16, status: Box<Value> },
    #[error("the apiserver can't be reached: {0}")]
    Unreachable(String),
    #[error("the apiserver's answer is too large")]
    TooLarge,
    #[error("the apiserver's answer can't be read: {0}")]
    Garbled(String),
}

impl ApiError {
    pub fn from_status(code: u16, body: &[u8]) -> Self {
        Self::Refused { code, status: Box::new(serde_json::from_slice(body).unwrap_or_default()) }
    }

    pub fn unreachable(cause: impl Into<tower::BoxError>) -> Self {
        Self::Unreachable(format!("{:#}", anyhow::Error::from_boxed(cause.into())))
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the object changed, went or came since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Refused { status, .. } if status["reason"].text() == "AlreadyExists")
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Garbled(error.to_string())
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
