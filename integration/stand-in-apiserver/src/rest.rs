//! The API over HTTP.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::{Method, Response, Uri};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use crate::selector::Selector;
use crate::server::{ApiServer, Mode, born, lock, now};
use crate::store::{Change, Name, Object, Store, name_of};

/// Of a real ServiceAccount token.
const TOKEN_BYTES: usize = 1100;
const CHANGES_AT_ONCE: usize = 100;

pub type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Unreachable>>>;

#[derive(Debug)]
pub struct Unreachable;

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the stand-in is down")
    }
}

impl std::error::Error for Unreachable {}

/// A status code and a reason.
struct Refusal(u16, &'static str);

const NOT_FOUND: Refusal = Refusal(404, "NotFound");
const CONFLICT: Refusal = Refusal(409, "Conflict");
const INVALID: Refusal = Refusal(422, "Invalid");
const EXPIRED: Refusal = Refusal(410, "Expired");

impl Refusal {
    fn status(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": self.0, "reason": self.1, "message": self.1})
    }
}

struct Target<'a> {
    plural: &'a str,
    name: Name,
    subresource: &'a str,
}

impl<'a> Target<'a> {
    /// `None` for the root of a group.
    fn of(path: &'a str) -> Option<Self> {
        let segments: Vec<&str> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
        let (namespace, rest) = match segments[..] {
            ["namespaces", namespace, _, ..] => (namespace, &segments[2..]),
            _ => ("", &segments[..]),
        };
        let name = rest.get(1).unwrap_or(&"").replace("%3A", ":");
        Some(Self { plural: rest.first()?, name: (namespace.into(), name), subresource: rest.get(2).unwrap_or(&"") })
    }
}

impl ApiServer {
    pub async fn answer(
        self: &Arc<Self>,
        method: &Method,
        uri: &Uri,
        body: &[u8],
    ) -> Result<Response<Body>, Unreachable> {
        let query: HashMap<_, _> =
            form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let option = |name: &str| query.get(name).cloned().unwrap_or_default();
        let (is_watch, mut modes) = (query.contains_key("watch"), self.mode.subscribe());
        let mode = modes.wait_for(|mode| is_watch || *mode != Mode::Hanging).await.map_or(Mode::Down, |mode| *mode);
        if mode == Mode::Down {
            return Err(Unreachable);
        }
        let target = Target::of(uri.path()).filter(|target| !lock(&self.unserved).contains(target.plural));
        let Some(target) = target else { return Ok(respond(Err(NOT_FOUND))) };
        let selector = Selector {
            namespace: target.name.0.clone(),
            labels: option("labelSelector"),
            fields: option("fieldSelector"),
        };
        let verb = ["GET", "POST", "PUT", "PATCH", "DELETE"].into_iter().find(|verb| method == verb).unwrap_or("other");
        self.note(verb, target.plural, 1);
        Ok(match verb {
            "GET" if is_watch => {
                let seconds = option("timeoutSeconds").parse().unwrap_or(1800);
                self.watch(
                    target.plural,
                    selector,
                    option("resourceVersion").parse().unwrap_or(0),
                    Duration::from_secs(seconds),
                )
            }
            "GET" if target.name.1.is_empty() => respond(self.list(target.plural, &selector, &option)),
            "GET" => respond(self.store().get(target.plural, &target.name).map(|it| it.json.clone()).ok_or(NOT_FOUND)),
            _ if mode == Mode::FailingWrites => respond(Err(Refusal(500, "InternalError"))),
            _ => respond(write(&mut self.store(), verb, &target, serde_json::from_slice(body).unwrap_or_default())),
        })
    }

    fn list(&self, plural: &str, selector: &Selector, option: &impl Fn(&str) -> String) -> Result<Bytes, Refusal> {
        let mut store = self.store();
        let (present, limit) = (store.version, option("limit").parse().unwrap_or(usize::MAX));
        let collection = &*store.collection(plural);
        let start = (selector.namespace.clone(), String::new());
        // Later pages are from the version of the first, and so is a list that names one.
        let (version, first): (u64, Name) = serde_json::from_str(&option("continue"))
            .unwrap_or_else(|_| (option("resourceVersion").parse().unwrap_or(present), start));
        let later = collection.changes_after(version).ok_or(EXPIRED)?.collect::<Vec<_>>();
        let mut then: BTreeMap<&Name, Option<&Arc<Object>>> = later
            .iter()
            .rev()
            .map(|change| (&change.new.name, change.old.as_ref()))
            .filter(|(name, _)| **name >= first)
            .collect();
        let unchanged = collection
            .from(first.clone(), &selector.namespace)
            .filter(|it| it.version <= version && selector.matches(it));
        then.extend(unchanged.take(limit.saturating_add(1)).map(|object| (&object.name, Some(object))));
        let mut objects = then.into_values().flatten().filter(|object| selector.matches(object));
        let items: Vec<&[u8]> = objects.by_ref().take(limit).map(|object| &object.json[..]).collect();
        let next = objects.next().map(|object| json!((version, &object.name)).to_string());
        if limit > 1 && !selector.fields.starts_with("metadata.name") {
            self.note("list-all", plural, 1);
            self.note("items", plural, items.len());
        }
        let metadata = json!({"resourceVersion": version.to_string(), "continue": next.unwrap_or_default()});
        Ok([format!(r#"{{"metadata":{metadata},"items":["#).as_bytes(), &items.join(&b','), b"]}"].concat().into())
    }

    fn watch(self: &Arc<Self>, plural: &str, selector: Selector, version: u64, duration: Duration) -> Response<Body> {
        let changed = self.store().collection(plural).changed.subscribe();
        let start = Some((self.clone(), plural.to_owned(), selector, version, changed, self.mode.subscribe()));
        let chunks = stream::unfold(start, async |state| {
            let (server, plural, selector, mut version, mut changed, mut modes) = state?;
            loop {
                if *modes.borrow() == Mode::Down {
                    return Some((Err(Unreachable), None));
                }
                let changes: Option<Vec<Change>> = server
                    .store()
                    .collection(&plural)
                    .changes_after(version)
                    .map(|it| it.take(CHANGES_AT_ONCE).cloned().collect());
                let Some(changes) = changes else {
                    return Some((
                        Ok(format!("{}\n", json!({"type": "ERROR", "object": EXPIRED.status()})).into()),
                        None,
                    ));
                };
                version = changes.last().map_or(version, |last| last.new.version);
                let lines: Vec<u8> =
                    changes.iter().filter_map(|change| line(change, &selector)).collect::<Vec<_>>().concat();
                if !lines.is_empty() {
                    return Some((Ok(lines.into()), Some((server, plural, selector, version, changed, modes))));
                } else if changes.is_empty() {
                    tokio::select! {
                        _ = changed.changed() => {}
                        _ = modes.changed() => {}
                    }
                }
            }
        });
        Response::new(StreamBody::new(
            chunks.map(|chunk| chunk.map(Frame::data)).take_until(tokio::time::sleep(duration)).boxed(),
        ))
    }
}

fn line(change: &Change, selector: &Selector) -> Option<Vec<u8>> {
    let was_selected = change.old.as_ref().is_some_and(|old| selector.matches(old));
    let sort = match (was_selected, !change.is_deletion && selector.matches(&change.new)) {
        (false, false) => return None,
        (false, true) => "ADDED",
        (true, true) => "MODIFIED",
        (true, false) => "DELETED",
    };
    Some([br#"{"type":""#, sort.as_bytes(), br#"","object":"#, &change.new.json, b"}\n"].concat())
}

fn write(store: &mut Store, verb: &str, target: &Target<'_>, mut body: Value) -> Result<Bytes, Refusal> {
    let Target { plural, name, subresource } = target;
    let present = store.get(plural, name);
    if let Some(operations) = body.as_array() {
        let present = present.ok_or(NOT_FOUND)?;
        let mut object = present.value();
        let patch: json_patch::Patch = serde_json::from_value(json!(operations)).map_err(|_| INVALID)?;
        json_patch::patch(&mut object, &patch).map_err(|_| INVALID)?;
        if object["metadata"]["resourceVersion"] != present.value()["metadata"]["resourceVersion"] {
            return Err(CONFLICT);
        }
        return Ok(store.put(plural, object).json.clone());
    }
    let is_creation =
        present.is_none() && (name.1.is_empty() || verb == "PATCH" || (verb, *plural) == ("PUT", "events"));
    if is_creation {
        if !name.0.is_empty() {
            store.get("namespaces", &(String::new(), name.0.clone())).ok_or(NOT_FOUND)?;
            body["metadata"]["namespace"] = json!(name.0);
        }
        store.get(plural, &name_of(&body)).map_or(Ok(()), |_| Err(Refusal(409, "AlreadyExists")))?;
        return Ok(store.put(plural, born(plural, body)).json.clone());
    }
    let present = present.ok_or(NOT_FOUND)?;
    let mut object = present.value();
    let conditions = if verb == "DELETE" { &body["preconditions"] } else { &body["metadata"] };
    if ["uid", "resourceVersion"].iter().any(|it| !conditions[it].is_null() && conditions[it] != object["metadata"][it])
    {
        return Err(CONFLICT);
    }
    match (verb, *subresource) {
        (_, "token") => {
            let seconds = body["spec"]["expirationSeconds"].as_i64().unwrap_or(3600);
            let expiry = format!("{:.0}", now() + SignedDuration::from_secs(seconds));
            let token = format!("{expiry} {}", "t".repeat(TOKEN_BYTES));
            return Ok(json!({"status": {"token": token, "expirationTimestamp": expiry}}).to_string().into());
        }
        (_, "binding") => {
            object["spec"]["nodeName"] = body["target"]["name"].take();
            object["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "True"}]);
        }
        (_, "status") => object["status"] = body["status"].take(),
        ("DELETE", _) if object["spec"]["nodeName"].is_string() && body["gracePeriodSeconds"] != 0 => {
            object["metadata"]["deletionTimestamp"] = json!(format!("{:.0}", now()));
            object["metadata"]["deletionGracePeriodSeconds"] = json!(body["gracePeriodSeconds"].as_i64().unwrap_or(30));
        }
        ("DELETE", _) => {
            store.remove(plural, &present);
            return Ok(present.json.clone());
        }
        _ => {
            body["metadata"]["uid"] = object["metadata"]["uid"].take();
            if let Some(status) = object.get_mut("status") {
                body["status"] = status.take();
            }
            object = body;
        }
    }
    Ok(store.put(plural, object).json.clone())
}

fn respond(outcome: Result<Bytes, Refusal>) -> Response<Body> {
    let (code, body) =
        outcome.map_or_else(|refusal| (refusal.0, refusal.status().to_string().into()), |body| (200, body));
    let mut response = Response::new(StreamBody::new(stream::iter(iter::once(Ok(Frame::data(body)))).boxed()));
    *response.status_mut() = code.try_into().unwrap_or_default();
    response
}
