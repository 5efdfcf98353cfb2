//! Reads what a tenant's apiserver sends to a webhook.

use std::time::Duration;

use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::Value;

use super::failure::Failure;

const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The review, and its size in bytes.
pub async fn read(body: Incoming, limit: usize) -> Result<(Value, usize), Failure> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Failure(StatusCode::BAD_REQUEST, format!("the review can't be read: {cause}"));
    let body = tokio::time::timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await;
    let body = body.map_err(|error| unreadable(&error))?.map_err(|error| unreadable(&error))?.to_bytes();
    Ok((serde_json::from_slice(&body).map_err(|error| unreadable(&error))?, body.len()))
}
