//! The command line.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum, value_parser};
use vc_daemon::LogOptions;
use vc_tenancy::VN_AGENT_PORT;

/// Serves exec, attach, logs, port-forward and pod metrics to tenant apiservers, each for its own pods on this node.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true)]
pub struct Options {
    /// The node that this agent runs on
    #[arg(long, env = "NODE_NAME", required_unless_present = "probe", default_value = "", hide_default_value = true)]
    pub node_name: String,
    /// The super cluster's kubeconfig [default: KUBECONFIG, or the pod's ServiceAccount]
    #[arg(long)]
    pub kubeconfig: Option<PathBuf>,
    /// The address that tenant apiservers connect to
    #[arg(long, default_value_t = Ipv4Addr::UNSPECIFIED.into())]
    pub bind_address: IpAddr,
    /// The port that tenant apiservers connect to
    #[arg(long, default_value_t = VN_AGENT_PORT)]
    pub port: u16,
    /// Where /healthz, /readyz and /metrics are served
    #[arg(long, default_value = ":10551", value_parser = socket_address)]
    pub metrics_addr: SocketAddr,
    /// How often the kubelet is asked what tenants use, for those metrics [default: never]
    #[arg(long, value_parser = second_to_month)]
    pub meter_interval: Option<Duration>,

    /// A serving certificate, read again when it changes [default: one that vc-manager signs]
    #[arg(long, requires = "tls_private_key_file")]
    pub tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, requires = "tls_cert_file")]
    pub tls_private_key_file: Option<PathBuf>,
    /// How often vc-manager is asked for a new serving certificate, which lasts ten times as long
    #[arg(long, default_value = "1d", value_parser = second_to_month)]
    pub certificate_renewal: Duration,

    /// Through what pods are reached
    #[arg(long, value_enum, default_value = "kubelet")]
    pub upstream: UpstreamKind,
    #[command(flatten)]
    pub kubelet: Kubelet,
    /// The --forward-socket of this node's kata-routes, through which ports are forwarded into Kata guests
    #[arg(long, value_name = "PATH")]
    pub kata_routes_socket: Option<PathBuf>,

    #[command(flatten)]
    pub limits: Limits,
    /// How long a client may take over its TLS handshake, and again over its request's headers
    #[arg(long, default_value = "10s", value_parser = second_to_month)]
    pub handshake_timeout: Duration,
    /// How long a client's host may leave TCP keepalives unanswered
    #[arg(long, default_value = "1m", value_parser = second_to_month)]
    pub keepalive_timeout: Duration,
    /// How long running sessions may go on after SIGTERM
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub drain_timeout: Duration,

    /// Record the output of terminal sessions in this folder, as asciicast files
    #[arg(long)]
    pub recording_dir: Option<PathBuf>,
    /// A session whose recording reaches this many MiB is ended
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    pub max_recording_mib: u32,

    /// A file to create once the agent serves. A probe of the shared admin port might reach the previous agent.
    #[arg(long, hide = true)]
    pub ready_file: Option<PathBuf>,
    /// Only check that this ready file exists.
    #[arg(long, hide = true)]
    pub probe: Option<PathBuf>,

    #[command(flatten)]
    pub log: LogOptions,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum UpstreamKind {
    /// This node's kubelet, or the super apiserver while the kubelet's certificate can't be verified
    Auto,
    /// This node's kubelet
    Kubelet,
    /// The super cluster's apiserver
    Apiserver,
}

#[derive(Debug, Args)]
pub struct Kubelet {
    /// The kubelet's address
    #[arg(id = "kubelet-address", long, default_value_t = Ipv4Addr::LOCALHOST.into(), value_name = "IP")]
    pub address: IpAddr,
    /// The kubelet's port
    #[arg(id = "kubelet-port", long, default_value_t = 10250, value_name = "PORT")]
    pub port: u16,
    /// The name that the kubelet's certificate must have [default: its address]
    #[arg(id = "kubelet-server-name", long, value_name = "NAME")]
    pub server_name: Option<String>,
    /// The CA of the kubelet's certificate, or that certificate itself, whatever its dates and names [default: the super apiserver's]
    #[arg(id = "kubelet-certificate-authority", long, value_name = "FILE")]
    pub certificate_authority: Option<PathBuf>,
    /// Do not verify the kubelet's certificate
    #[arg(id = "kubelet-insecure-tls", long, conflicts_with = "kubelet-certificate-authority")]
    pub insecure_tls: bool,
    /// A certificate to show the kubelet [default: the credentials used for the super apiserver]
    #[arg(id = "kubelet-client-certificate", long, requires = "kubelet-client-key", value_name = "FILE")]
    pub client_certificate: Option<String>,
    /// The key of --kubelet-client-certificate
    #[arg(id = "kubelet-client-key", long, requires = "kubelet-client-certificate", value_name = "FILE")]
    pub client_key: Option<String>,
}

/// What each tenant may use on this node.
#[derive(Clone, Copy, Debug, Args)]
pub struct Limits {
    /// Open sessions per tenant, log streams included
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    pub max_sessions: u32,
    /// New sessions and reports a second per tenant; twice as many may come at once
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    pub max_sessions_per_second: u32,
    /// MiB a second per tenant, both directions together; 0 for no limit
    #[arg(long, default_value_t = 0)]
    pub max_mib_per_second: u32,
    /// MiB of recordings an hour per tenant
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub max_recording_mib_per_hour: u32,
}

/// Takes `:PORT` for all addresses, as Go programs do.
fn socket_address(text: &str) -> Result<SocketAddr, std::net::AddrParseError> {
    if text.starts_with(':') { format!("0.0.0.0{text}").parse() } else { text.parse() }
}

fn second_to_month(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!((1..=30 * 86400).contains(&duration.as_secs()), "it must be from 1s to 30d");
    Ok(duration)
}
