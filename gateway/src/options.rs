//! The command line.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::Duration;

use clap::Parser;
use humantime::parse_duration;
use ipnet::IpNet;
use vc_daemon::LogOptions;
use vc_tenancy::control_plane::API_PORT;

use crate::limits::Limit;

/// Passes each connection, unopened, to the apiserver of the tenant that its TLS hello names
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// The port for clients
    #[arg(long, default_value_t = 6443)]
    pub port: u16,
    /// The port for health checks and metrics
    #[arg(long, default_value_t = 8080)]
    pub admin_port: u16,
    /// The address of both ports [default: every address of the family of --pod-ip]
    #[arg(long)]
    bind_address: Option<IpAddr>,
    /// The pod's address
    #[arg(long, env = "POD_IP", default_value = "0.0.0.0")]
    pod_ip: IpAddr,
    /// The port of the Services of tenants' apiservers
    #[arg(long, default_value_t = API_PORT)]
    pub upstream_port: u16,
    /// The load balancers, as ranges, whose connections must begin with a PROXY header
    #[arg(long, value_delimiter = ',', value_name = "RANGES")]
    pub proxy_protocol_from: Vec<IpNet>,
    /// The clients, as ranges, that neither keep a tenant awake nor wake it
    #[arg(long, value_delimiter = ',', value_name = "RANGES")]
    pub idle_exempt: Vec<IpNet>,
    /// Open connections of this replica
    #[arg(long, default_value = "50000")]
    pub max_connections: NonZeroU32,
    /// Open connections to one tenant
    #[arg(long, default_value = "4000")]
    tenant_connections: NonZeroU32,
    /// New connections a second to one tenant
    #[arg(long, default_value = "400")]
    tenant_rate: NonZeroU32,
    /// Open connections from one IPv4 address or IPv6 /64
    #[arg(long, default_value = "1000")]
    source_connections: NonZeroU32,
    /// New connections a second from one source
    #[arg(long, default_value = "100")]
    source_rate: NonZeroU32,
    /// How long a client has for its hello
    #[arg(long, default_value = "3s", value_parser = parse_duration)]
    pub hello_timeout: Duration,
    /// How long a connection waits for its tenant. Go's clients give up after 10s, but call again if they are hung up on
    #[arg(long, default_value = "9500ms", value_parser = parse_duration)]
    pub hold: Duration,
    /// How soon a peer that has vanished is noticed
    #[arg(long, default_value = "2m", value_parser = parse_duration)]
    pub keepalive_timeout: Duration,
    /// For how long after SIGTERM new connections are still taken, while load balancers learn of it
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    pub shutdown_delay: Duration,
    /// How long open connections get after that
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    pub drain_timeout: Duration,
    #[command(flatten)]
    pub log: LogOptions,
}

impl Options {
    pub fn address(&self, port: u16) -> SocketAddr {
        self.bind_address.map_or(vc_daemon::any_address(self.pod_ip, port), |address| SocketAddr::new(address, port))
    }

    pub fn per_tenant(&self) -> Limit {
        Limit { open: self.tenant_connections, per_second: self.tenant_rate }
    }

    pub fn per_source(&self) -> Limit {
        Limit { open: self.source_connections, per_second: self.source_rate }
    }
}
