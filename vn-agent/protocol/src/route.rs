//! The allowlist of kubelet routes. A request is parsed into a [`Route`], and the upstream request is built from that
//! alone, so no byte of the caller's URL reaches the node unchecked.

use std::borrow::Cow;

use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::Refusal;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    Health,
    Report(Report),
    Pod(PodRequest),
}

/// A node-wide document, of which a tenant gets its own part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Report {
    Pods,
    Summary,
    ResourceMetrics,
    CadvisorMetrics,
    KubeletMetrics,
    ProbeMetrics,
}

impl Report {
    pub const ALL: [Self; 6] = [
        Self::Pods,
        Self::Summary,
        Self::ResourceMetrics,
        Self::CadvisorMetrics,
        Self::KubeletMetrics,
        Self::ProbeMetrics,
    ];

    pub fn path(self) -> &'static str {
        match self {
            Self::Pods => "/pods",
            Self::Summary => "/stats/summary",
            Self::ResourceMetrics => "/metrics/resource",
            Self::CadvisorMetrics => "/metrics/cadvisor",
            Self::KubeletMetrics => "/metrics",
            Self::ProbeMetrics => "/metrics/probes",
        }
    }
}

/// A request for one pod, in the tenant's names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodRequest {
    pub namespace: String,
    pub pod: String,
    pub uid: Option<String>,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Arguments are bytes, as they are to the kernel.
    Exec {
        container: String,
        command: Vec<Vec<u8>>,
        streams: Streams,
    },
    Attach {
        container: String,
        streams: Streams,
    },
    /// Only the WebSocket channel protocol names its ports in the URL.
    PortForward {
        ports: Vec<u16>,
    },
    Logs {
        container: String,
        options: Vec<(&'static str, String)>,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Streams {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

/// The two APIs through which a pod can be reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Kubelet,
    Apiserver,
}

/// Each port takes two of a WebSocket's 256 channels.
pub const MAX_PORTS: usize = 128;

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exec { .. } => "exec",
            Self::Attach { .. } => "attach",
            Self::PortForward { .. } => "portforward",
            Self::Logs { .. } => "logs",
        }
    }

    pub fn container(&self) -> Option<&str> {
        match self {
            Self::Exec { container, .. } | Self::Attach { container, .. } | Self::Logs { container, .. } => {
                Some(container)
            }
            Self::PortForward { .. } => None,
        }
    }

    pub fn streams(&self) -> Option<Streams> {
        match self {
            Self::Exec { streams, .. } | Self::Attach { streams, .. } => Some(*streams),
            _ => None,
        }
    }
}

impl Route {
    pub fn parse(method: &Method, path: &str, query: &str) -> Result<Self, Refusal> {
        let forbidden = || Refusal::new(StatusCode::FORBIDDEN, "this kubelet route is not open to tenants");
        let path = path.strip_suffix('/').unwrap_or(path);
        let segments: Vec<&str> = path.strip_prefix('/').ok_or_else(forbidden)?.splitn(7, '/').collect();
        let query = Query::parse(query);
        let route = match segments[..] {
            ["healthz"] => Self::Health,
            [verb @ ("exec" | "attach"), namespace, pod, ref uid @ .., container] if uid.len() <= 1 => {
                let (container, streams) = (label("container", container)?, query.streams()?);
                let action = match verb {
                    "exec" => Action::Exec { container, command: query.command()?, streams },
                    _ => Action::Attach { container, streams },
                };
                pod_route(namespace, pod, uid.first(), action)?
            }
            ["portForward", namespace, pod, ref uid @ ..] if uid.len() <= 1 => {
                pod_route(namespace, pod, uid.first(), Action::PortForward { ports: query.ports()? })?
            }
            ["containerLogs", namespace, pod, container] => {
                let action = Action::Logs { container: label("container", container)?, options: query.log_options()? };
                pod_route(namespace, pod, None, action)?
            }
            _ => Self::Report(Report::ALL.into_iter().find(|report| report.path() == path).ok_or_else(forbidden)?),
        };
        let upgrades = matches!(&route, Self::Pod(request) if !matches!(request.action, Action::Logs { .. }));
        if method == Method::GET || (method == Method::POST && upgrades) {
            Ok(route)
        } else {
            Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method"))
        }
    }
}

impl PodRequest {
    /// The path and query that ask the upstream for the same thing in `super_namespace`.
    pub fn upstream_target(&self, dialect: Dialect, super_namespace: &str) -> String {
        let kubelet = dialect == Dialect::Kubelet;
        let (kubelet_verb, subresource) = match self.action {
            Action::Exec { .. } => ("exec", "exec"),
            Action::Attach { .. } => ("attach", "attach"),
            Action::PortForward { .. } => ("portForward", "portforward"),
            Action::Logs { .. } => ("containerLogs", "log"),
        };
        let mut path = match dialect {
            Dialect::Kubelet => format!("/{kubelet_verb}/{super_namespace}/{}", self.pod),
            Dialect::Apiserver => format!("/api/v1/namespaces/{super_namespace}/pods/{}/{subresource}", self.pod),
        };
        let mut query = Vec::new();
        let mut add = |key: &str, value: &[u8]| {
            query.push(format!("{key}={}", form_urlencoded::byte_serialize(value).collect::<String>()));
        };
        match self.action.container() {
            Some(container) if kubelet => path.extend(["/", container]),
            Some(container) => add("container", container.as_bytes()),
            None => {}
        }
        match &self.action {
            Action::Exec { command, .. } => command.iter().for_each(|argument| add("command", argument)),
            Action::Attach { .. } => {}
            Action::PortForward { ports } => {
                ports.iter().for_each(|port| add(if kubelet { "port" } else { "ports" }, port.to_string().as_bytes()));
            }
            Action::Logs { options, .. } => options.iter().for_each(|(key, value)| add(key, value.as_bytes())),
        }
        if let Some(Streams { stdin, stdout, stderr, tty }) = self.action.streams() {
            let keys = if kubelet { ["input", "output", "error", "tty"] } else { ["stdin", "stdout", "stderr", "tty"] };
            for (key, wanted) in keys.into_iter().zip([stdin, stdout, stderr, tty]) {
                add(key, if wanted { b"1" } else { b"0" });
            }
        }
        if query.is_empty() { path } else { format!("{path}?{}", query.join("&")) }
    }
}

fn pod_route(namespace: &str, pod: &str, uid: Option<&&str>, action: Action) -> Result<Route, Refusal> {
    Ok(Route::Pod(PodRequest {
        namespace: label("namespace", namespace)?,
        pod: name("pod", pod, 253, |name| name.split('.').all(is_label))?,
        uid: uid.map(|uid| label("pod UID", uid)).transpose()?,
        action,
    }))
}

fn label(what: &str, segment: &str) -> Result<String, Refusal> {
    name(what, segment, 63, is_label)
}

fn name(what: &str, segment: &str, longest: usize, valid: fn(&str) -> bool) -> Result<String, Refusal> {
    let decoded = percent_decode_str(segment).decode_utf8_lossy();
    if decoded.len() <= longest && valid(&decoded) {
        Ok(decoded.into_owned())
    } else {
        Err(Refusal::bad_request(format!("the {what} in the path is not a valid name")))
    }
}

fn is_label(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

struct Query(Vec<(Vec<u8>, Vec<u8>)>);

impl Query {
    fn parse(query: &str) -> Self {
        let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).collect();
        let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self(pairs.map(|(key, value)| (decode(key), decode(value))).collect())
    }

    fn all(&self, key: &'static str) -> impl Iterator<Item = &Vec<u8>> {
        self.0.iter().filter(move |(name, _)| name == key.as_bytes()).map(|(_, value)| value)
    }

    fn first(&self, key: &'static str) -> Option<Cow<'_, str>> {
        self.all(key).next().map(|value| String::from_utf8_lossy(value))
    }

    fn command(&self) -> Result<Vec<Vec<u8>>, Refusal> {
        let command: Vec<_> = self.all("command").cloned().collect();
        if command.is_empty() { Err(Refusal::bad_request("exec needs a command")) } else { Ok(command) }
    }

    fn streams(&self) -> Result<Streams, Refusal> {
        let [stdin, stdout, stderr, tty] =
            ["input", "output", "error", "tty"].map(|key| self.first(key).is_some_and(|value| value == "1"));
        // A terminal has one output.
        let stderr = stderr && !tty;
        if stdin || stdout || stderr {
            Ok(Streams { stdin, stdout, stderr, tty })
        } else {
            Err(Refusal::bad_request("you must specify at least one of stdin, stdout, stderr"))
        }
    }

    fn ports(&self) -> Result<Vec<u16>, Refusal> {
        let ports = self.all("port").flat_map(|list| list.split(|&byte| byte == b',')).map(parse_port);
        match ports.collect::<Option<Vec<_>>>() {
            Some(ports) if ports.len() <= MAX_PORTS => Ok(ports),
            Some(_) => Err(Refusal::bad_request(format!("at most {MAX_PORTS} ports can be forwarded at once"))),
            None => Err(Refusal::bad_request("a port must be a number from 1 to 65535")),
        }
    }

    fn log_options(&self) -> Result<Vec<(&'static str, String)>, Refusal> {
        let mut options = Vec::new();
        for key in ["follow", "previous", "timestamps"] {
            if self.first(key).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false")) {
                options.push((key, "true".to_owned()));
            }
        }
        let mut keep = |key, value: Option<Cow<str>>, valid: fn(&str) -> bool, expected| match value {
            Some(value) if !valid(&value) => Err(Refusal::bad_request(format!("{key} must be {expected}"))),
            value => {
                options.extend(value.map(|value| (key, value.into_owned())));
                Ok(())
            }
        };
        let is_number = |value: &str| value.parse::<i64>().is_ok();
        let is_time = |value: &str| value.len() <= 40 && value.bytes().all(|byte| b"0123456789TZ:.+-".contains(&byte));
        // The kubelet lets the legacy `tail` win over `tailLines`.
        let tail = self.first("tail").map_or(self.first("tailLines"), |tail| (tail != "all").then_some(tail));
        keep("tailLines", tail, is_number, "a number")?;
        keep("sinceSeconds", self.first("sinceSeconds"), is_number, "a number")?;
        keep("limitBytes", self.first("limitBytes"), is_number, "a number")?;
        keep("sinceTime", self.first("sinceTime"), is_time, "an RFC 3339 time")?;
        let is_stream = |value: &str| ["All", "Stdout", "Stderr"].contains(&value);
        keep("stream", self.first("stream"), is_stream, "All, Stdout or Stderr")?;
        Ok(options)
    }
}

pub(crate) fn parse_port(digits: &[u8]) -> Option<u16> {
    str::from_utf8(digits).ok()?.parse().ok().filter(|&port| port != 0)
}
