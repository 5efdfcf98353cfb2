//! Lists and watches, handed over one object at a time and only split into their top-level fields.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Api, ApiError, JSON, MAX_ANSWER, within_timeout};

const PAGE_SIZE: usize = 500;
/// The apiserver ends a watch after this long, and one that it doesn't end is given up a little later.
const WATCH_SECONDS: u64 = 1800;

/// An object's top-level fields, each still JSON text.
pub type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;

pub enum WatchEvent<'a> {
    Changed(Fields<'a>),
    Deleted(Fields<'a>),
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<Fields<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

impl Position {
    fn version(&self) -> Result<u64, ApiError> {
        self.resource_version.parse().map_err(|_| ApiError::Garbled("a resourceVersion is not a number".into()))
    }
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: Fields<'a>,
}

impl Api {
    /// Lists a collection page by page, and returns the version to watch from. `filter` is a query string.
    pub async fn list(
        &self,
        path: &str,
        filter: &str,
        mut take: impl FnMut(Fields<'_>) -> Result<(), ApiError>,
    ) -> Result<u64, ApiError> {
        let (mut limit, mut next) = (PAGE_SIZE, String::new());
        loop {
            let body = match self.get_bytes(&format!("{path}?{filter}&limit={limit}&continue={next}")).await {
                Err(ApiError::TooLarge) if limit > 1 => {
                    limit = limit.div_ceil(8);
                    continue;
                }
                other => other?,
            };
            let page: Page = serde_json::from_slice(&body)?;
            page.items.into_iter().flatten().try_for_each(&mut take)?;
            if page.metadata.r#continue.is_empty() {
                return page.metadata.version();
            }
            next = form_urlencoded::byte_serialize(page.metadata.r#continue.as_bytes()).collect();
        }
    }

    /// The version from which a watch sees only what happens from now on.
    pub async fn present_version(&self, path: &str) -> Result<u64, ApiError> {
        serde_json::from_slice::<Page>(&self.get_bytes(&format!("{path}?limit=1")).await?)?.metadata.version()
    }

    /// Watches until the apiserver ends the watch, keeping `version` at the place to go on from.
    pub async fn watch(
        &self,
        path: &str,
        filter: &str,
        version: &mut u64,
        mut take: impl FnMut(WatchEvent<'_>) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let options = format!("watch=1&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}");
        let path = format!("{path}?{filter}&{options}&resourceVersion={version}");
        let mut body = within_timeout(self.send(Method::GET, &path, JSON, Vec::new())).await?;
        let mut lines = Lines::default();
        let read = async {
            while let Some(frame) = body.frame().await {
                let Ok(chunk) = frame.map_err(ApiError::unreachable)?.into_data() else { continue };
                lines.feed(&chunk, |line| handle_line(line, version, &mut take))?;
                // A flood of events must not keep a thread from the other tenants.
                tokio::task::consume_budget().await;
            }
            Ok(())
        };
        tokio::time::timeout(Duration::from_secs(WATCH_SECONDS + 60), read).await.map_err(ApiError::unreachable)?
    }
}

fn handle_line(
    line: &[u8],
    version: &mut u64,
    take: &mut impl FnMut(WatchEvent<'_>) -> Result<(), ApiError>,
) -> Result<(), ApiError> {
    let Line { r#type, object } = serde_json::from_slice(line)?;
    let field = |name| object.get(name).map_or("null", |raw| raw.get());
    if r#type == "ERROR" {
        return Err(ApiError::from_status(serde_json::from_str(field("code"))?, &serde_json::to_vec(&object)?));
    }
    let reached = serde_json::from_str::<Position>(field("metadata"))?.version()?;
    match r#type {
        "BOOKMARK" => {}
        "DELETED" => take(WatchEvent::Deleted(object))?,
        _ => take(WatchEvent::Changed(object))?,
    }
    *version = reached;
    Ok(())
}

/// Splits chunks into lines. It holds memory only while a line is incomplete, as most watches are idle.
#[derive(Default)]
struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    fn feed(&mut self, mut chunk: &[u8], mut take: impl FnMut(&[u8]) -> Result<(), ApiError>) -> Result<(), ApiError> {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            if self.partial.is_empty() {
                take(&chunk[..end])?;
            } else {
                self.partial.extend_from_slice(&chunk[..end]);
                take(&std::mem::take(&mut self.partial))?;
            }
            chunk = &chunk[end + 1..];
        }
        if self.partial.len() + chunk.len() > MAX_ANSWER {
            return Err(ApiError::TooLarge);
        }
        self.partial.extend_from_slice(chunk);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::default();
        let results: Vec<_> = (0..17).map(|_| lines.feed(&vec![b'x'; 1 << 20], |_| Ok(()))).collect();
        assert!(results[15].is_ok() && matches!(results[16], Err(ApiError::TooLarge)));
    }

    #[test]
    fn an_expired_watch_is_an_error_that_keeps_the_place() {
        let mut version = 7;
        let line = br#"{"type":"ERROR","object":{"kind":"Status","metadata":{},"code":410,"message":"too old"}}"#;
        let error = handle_line(line, &mut version, &mut |_| Ok(())).unwrap_err();
        assert_eq!((error.code(), error.to_string(), version), (Some(410), "too old".into(), 7));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lines_do_not_depend_on_chunking(sent in prop::collection::vec("[a-z]{0,9}", 0..9), size in 1..20usize) {
            let text: String = sent.iter().map(|line| format!("{line}\n")).collect();
            let (mut lines, mut received) = (Lines::default(), Vec::new());
            for chunk in text.as_bytes().chunks(size) {
                lines.feed(chunk, |line| {
                    received.push(String::from_utf8_lossy(line).into_owned());
                    Ok(())
                }).unwrap();
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn rubbish_is_an_error(line in prop::collection::vec(any::<u8>(), 0..60)) {
            prop_assert!(handle_line(&line, &mut 0, &mut |_| Ok(())).is_err());
        }
    }
}
