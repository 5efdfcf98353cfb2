//! Lists and watches, handed over one object at a time and only split into their top-level fields.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::error::ApiError;
use super::requests::{Api, JSON, MAX_ANSWER, within_timeout};
use super::resource::Resource;

const PAGE_SIZE: usize = 500;
/// The apiserver ends a watch after this long, and one that it doesn't end is given up a little later.
const LONGEST_WATCH: Duration = Duration::from_mins(30);
const OVERTIME: Duration = Duration::from_secs(30);

/// An object's top-level fields, each still JSON text.
pub type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;

pub enum WatchEvent<'a> {
    Changed(Fields<'a>),
    Deleted(Fields<'a>),
    /// Nothing else has changed up to this version.
    Bookmark(u64),
}

/// One top-level field, if it is there and has this type.
pub fn field<'a, T: Deserialize<'a>>(fields: &Fields<'a>, name: &str) -> Option<T> {
    serde_json::from_str(fields.get(name)?.get()).ok()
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
    /// Lists page by page, and returns the version to watch from. The namespace is empty for all of them, and the
    /// filter is a query string.
    pub async fn list(
        &self,
        resource: &Resource,
        (namespace, filter): (&str, &str),
        take: impl FnMut(Fields<'_>) -> Result<(), ApiError>,
    ) -> Result<u64, ApiError> {
        self.list_at(resource, &resource.collection(namespace), filter, take).await
    }

    /// The same at any path. It is counted under `resource`.
    pub async fn list_at(
        &self,
        resource: &Resource,
        path: &str,
        filter: &str,
        mut take: impl FnMut(Fields<'_>) -> Result<(), ApiError>,
    ) -> Result<u64, ApiError> {
        let (mut limit, mut next) = (PAGE_SIZE, String::new());
        loop {
            let body = match self.page(resource, &format!("{path}?{filter}&limit={limit}&continue={next}")).await {
                Err(ApiError::TooLarge) if limit > 1 => {
                    limit = limit.div_ceil(8);
                    continue;
                }
                other => other?,
            };
            let page: Page = serde_json::from_slice(&body)?;
            self.meter.listed(resource.kind, page.items.as_ref().map_or(0, Vec::len));
            page.items.into_iter().flatten().try_for_each(&mut take)?;
            if page.metadata.r#continue.is_empty() {
                return page.metadata.version();
            }
            next = form_urlencoded::byte_serialize(page.metadata.r#continue.as_bytes()).collect();
        }
    }

    /// The version from which a watch sees only what happens from now on.
    pub async fn present_version(&self, resource: &Resource) -> Result<u64, ApiError> {
        let body = self.page(resource, &format!("{}?limit=1", resource.collection(""))).await?;
        serde_json::from_slice::<Page>(&body)?.metadata.version()
    }

    /// Watches from a version until the apiserver ends the watch, which it is asked to do after `duration`.
    pub async fn watch(
        &self,
        resource: &Resource,
        (namespace, filter): (&str, &str),
        version: u64,
        duration: Option<Duration>,
        mut take: impl FnMut(WatchEvent<'_>) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let duration = duration.unwrap_or(LONGEST_WATCH);
        let options = format!("watch=1&allowWatchBookmarks=true&timeoutSeconds={}", duration.as_secs());
        let path = format!("{}?{filter}&{options}&resourceVersion={version}", resource.collection(namespace));
        self.meter.request("watch", resource.kind);
        // Boxed, or each of thousands of idle watches would keep room for it.
        let mut body = Box::pin(within_timeout(self.send(Method::GET, &path, JSON, Vec::new()))).await?;
        let mut lines = Lines::default();
        let read = async {
            while let Some(frame) = body.frame().await {
                let Ok(chunk) = frame.map_err(ApiError::unreachable)?.into_data() else { continue };
                lines.feed(&chunk, |line| handle_line(line, &mut take))?;
                // A flood of events must not keep a thread from the other tenants.
                tokio::task::consume_budget().await;
            }
            Ok(())
        };
        tokio::time::timeout(duration + OVERTIME, read).await.map_err(ApiError::unreachable)?
    }

    async fn page(&self, resource: &Resource, path: &str) -> Result<Bytes, ApiError> {
        self.meter.request("list", resource.kind);
        self.call(Method::GET, path, JSON, Vec::new()).await
    }
}

fn handle_line(line: &[u8], take: &mut impl FnMut(WatchEvent<'_>) -> Result<(), ApiError>) -> Result<(), ApiError> {
    let Line { r#type, object } = serde_json::from_slice(line)?;
    let field = |name| object.get(name).map_or("null", |raw| raw.get());
    if r#type == "ERROR" {
        return Err(ApiError::from_status(serde_json::from_str(field("code"))?, &serde_json::to_vec(&object)?));
    }
    match r#type {
        "BOOKMARK" => take(WatchEvent::Bookmark(serde_json::from_str::<Position>(field("metadata"))?.version()?)),
        "DELETED" => take(WatchEvent::Deleted(object)),
        _ => take(WatchEvent::Changed(object)),
    }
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
    use syncer_translate::testing::seeded;

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::default();
        let results: Vec<_> = (0..17).map(|_| lines.feed(&vec![b'x'; 1 << 20], |_| Ok(()))).collect();
        assert!(results[15].is_ok() && matches!(results[16], Err(ApiError::TooLarge)));
    }

    #[test]
    fn an_expired_watch_is_an_error() {
        let line = br#"{"type":"ERROR","object":{"kind":"Status","metadata":{},"code":410,"message":"too old"}}"#;
        let error = handle_line(line, &mut |_| Ok(())).unwrap_err();
        assert_eq!((error.code(), error.to_string()), (Some(410), "too old".into()));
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
            prop_assert!(handle_line(&line, &mut |_| Ok(())).is_err());
        }
    }
}
