//! Reads JSON web tokens.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

/// 0 is the header, and 1 the claims.
pub fn token_part(token: &str, index: usize) -> Value {
    let part = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(index).expect("a token")).expect("base64");
    serde_json::from_slice(&part).expect("JSON")
}
