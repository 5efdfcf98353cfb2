//! How routes become chains, sets and elements. For IPv4, and likewise for IPv6:
//!
//! ```text
//! chain output     daddr . l4proto . dport vmap @services4
//!                  daddr @cluster-ips4 goto refuse
//!                  daddr RANGE drop
//! chain pick4-N    dnat to daddr . l4proto . dport . numgen random mod N map @endpoints4
//! chain sticky-…   one for each port with affinity, with a set of clients for each backend
//! ```
//!
//! A NAT chain sees only a connection's first packet, so nothing here touches established connections.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use kata_routes_kernel::nft::{Chain, DataType, Expression, Hook, Rule, Ruleset, Set, Shape, TableName, Value, Word};
use kata_routes_table::{Action, Affinity, Destination, Frontend, IpNet, Protocol, Route, ip_to_bytes};

pub static TABLE: LazyLock<TableName> = LazyLock::new(|| TableName::inet("kata-routes"));
pub const OUTPUT: &str = "output";
pub const REFUSE: &str = "refuse";
/// Just after the usual NAT priority. A service mesh's redirect comes first, as it does before kube-proxy.
const PRIORITY: i32 = libc::NF_IP_PRI_NAT_DST + 1;

pub struct Family {
    number: u8,
    version: u8,
    pub address: DataType,
    source_offset: u32,
    pub services: &'static str,
    pub endpoints: &'static str,
    pub cluster_ips: &'static str,
}

pub const FAMILIES: [Family; 2] = [
    Family {
        number: libc::NFPROTO_IPV4 as u8,
        version: 4,
        address: DataType::IPV4,
        source_offset: 12,
        services: "services4",
        endpoints: "endpoints4",
        cluster_ips: "cluster-ips4",
    },
    Family {
        number: libc::NFPROTO_IPV6 as u8,
        version: 6,
        address: DataType::IPV6,
        source_offset: 8,
        services: "services6",
        endpoints: "endpoints6",
        cluster_ips: "cluster-ips6",
    },
];

/// The table for these routes alone.
pub fn of<'a>(routes: impl IntoIterator<Item = &'a Arc<Route>>) -> Ruleset {
    let mut ruleset = frame();
    routes.into_iter().for_each(|route| add(&mut ruleset, route));
    ruleset
}

/// The chains and sets of this route that others may use too.
pub fn shared_objects(route: &Route) -> Vec<String> {
    match &route.action {
        Action::Forward { backends, affinity: None } => {
            vec![Family::of(route.destination.address()).picker_name(backends.len())]
        }
        Action::Forward { backends, affinity: Some(affinity) } => {
            backends.iter().map(|backend| clients_name(affinity.group, *backend)).collect()
        }
        Action::Reject | Action::Drop => Vec::new(),
    }
}

/// What every table has.
fn frame() -> Ruleset {
    let mut ruleset = Ruleset::default();
    let mut output = Vec::new();
    for family in &FAMILIES {
        let frontend = DataType::concatenate(&[family.address, DataType::PROTOCOL, DataType::PORT]);
        let backend = DataType::concatenate(&[family.address, DataType::PORT]);
        let shapes = [
            (family.services, Shape::map(frontend, DataType::VERDICT)),
            (family.endpoints, Shape::map(DataType::concatenate(&[frontend, DataType::NUMBER]), backend)),
            (family.cluster_ips, Shape { key: family.address, ..Shape::default() }),
        ];
        ruleset.sets.extend(shapes.map(|(name, shape)| (name.to_owned(), Set { shape, ..Set::default() })));
        output.push(family.rule(family.load_frontend().into_iter().chain([Expression::verdict_map(family.services)])));
        output.push(family.rule([
            // Always true here. It turns conntrack on, without which a family that forwards nothing skips NAT chains.
            Expression::load_direction(),
            Expression::equals(&[0]),
            family.load_destination(),
            Expression::is_in(family.cluster_ips),
            Expression::verdict(&Value::goto(REFUSE)),
        ]));
    }
    let hook = Hook {
        kind: "nat".to_owned(),
        number: libc::NF_INET_LOCAL_OUT as u32,
        priority: PRIORITY,
        policy: libc::NF_ACCEPT as u32,
        device: None,
    };
    ruleset.chains.insert(OUTPUT.to_owned(), Chain { hook: Some(hook), rules: output });
    // A local sender acts on a reset at once, but on ICMP only after it has sent its SYN again.
    let refuse =
        vec![is_tcp().into_iter().chain([Expression::reset()]).collect(), vec![Expression::port_unreachable()]];
    ruleset.chains.insert(REFUSE.to_owned(), Chain { hook: None, rules: refuse });
    ruleset
}

fn add(ruleset: &mut Ruleset, route: &Route) {
    let family = Family::of(route.destination.address());
    match route.destination {
        Destination::Port(frontend) => {
            let verdict = match &route.action {
                Action::Forward { backends, affinity: None } => add_spread(ruleset, frontend, backends),
                Action::Forward { backends, affinity: Some(affinity) } => {
                    add_sticky(ruleset, frontend, backends, *affinity)
                }
                Action::Reject => Value::goto(REFUSE),
                Action::Drop => Value::DROP,
            };
            put(ruleset, family.services, service_key(frontend), verdict);
        }
        Destination::Address(address) => put(ruleset, family.cluster_ips, ip_to_bytes(address), Value::None),
        Destination::Range(range) => ruleset.chains.entry(OUTPUT.to_owned()).or_default().rules.push(drop_range(range)),
    }
}

fn put(ruleset: &mut Ruleset, set: &str, key: Vec<u8>, value: Value) {
    if let Some(set) = ruleset.sets.get_mut(set) {
        set.elements.insert(key, value);
    }
}

fn add_spread(ruleset: &mut Ruleset, frontend: Frontend, backends: &[SocketAddr]) -> Value {
    let family = Family::of(frontend.address);
    for (index, backend) in (0..).zip(backends) {
        let mut value = ip_to_bytes(backend.ip());
        value.extend(port_word(backend.port()));
        put(ruleset, family.endpoints, endpoint_key(frontend, index), Value::Bytes(value));
    }
    let name = family.picker_name(backends.len());
    if !ruleset.chains.contains_key(&name) {
        let rule = family.rule(family.load_frontend().into_iter().chain([
            Expression::load_random(backends.len() as u32, family.words() + 2),
            Expression::map(family.endpoints),
            Expression::translate(family.number, family.words()),
        ]));
        ruleset.chains.insert(name.clone(), Chain { hook: None, rules: vec![rule] });
    }
    Value::goto(name)
}

/// First a rule for each backend's known clients, then one for its share of the new ones.
/// A backend's set goes when the backend does, and the affinity with it.
fn add_sticky(ruleset: &mut Ruleset, frontend: Frontend, backends: &[SocketAddr], affinity: Affinity) -> Value {
    let family = Family::of(frontend.address);
    let shape = Shape::dynamic(family.address);
    let (mut known, mut new) = (Vec::new(), Vec::new());
    for (index, backend) in backends.iter().enumerate() {
        let clients = clients_name(affinity.group, *backend);
        let send = |condition: [Expression; 2]| {
            let remember = [family.load_source(), Expression::remember(&clients, affinity.seconds)];
            family.rule(condition.into_iter().chain(remember).chain(translate_to(*backend)))
        };
        known.push(send([family.load_source(), Expression::is_in(&clients)]));
        new.push(send([Expression::load_random((backends.len() - index) as u32, 0), Expression::equals(&[0; 4])]));
        ruleset.sets.insert(clients, Set { shape, ..Set::default() });
    }
    known.append(&mut new);
    let name = format!("sticky-{}-{}", frontend.protocol.name(), socket_name(frontend.socket()));
    ruleset.chains.insert(name.clone(), Chain { hook: None, rules: known });
    Value::goto(name)
}

fn drop_range(range: IpNet) -> Rule {
    let family = Family::of(range.network());
    family.rule([
        family.load_destination(),
        Expression::mask(&ip_to_bytes(range.netmask())),
        Expression::equals(&ip_to_bytes(range.network())),
        Expression::verdict(&Value::DROP),
    ])
}

fn translate_to(backend: SocketAddr) -> [Expression; 3] {
    /// Past the longest address.
    const PORT_WORD: Word = 4;
    [
        Expression::load_bytes(&ip_to_bytes(backend.ip()), 0),
        Expression::load_bytes(&backend.port().to_be_bytes(), PORT_WORD),
        Expression::translate(Family::of(backend.ip()).number, PORT_WORD),
    ]
}

fn is_tcp() -> [Expression; 2] {
    [Expression::load_meta(libc::NFT_META_L4PROTO, 0), Expression::equals(&[Protocol::Tcp as u8])]
}

/// TCP, UDP and SCTP all have the destination port in their second pair of bytes.
fn load_port(to: Word) -> Expression {
    Expression::load_header(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2, to)
}

/// Each field of a key is padded to a whole word.
fn port_word(port: u16) -> [u8; 4] {
    (u32::from(port) << 16).to_be_bytes()
}

fn service_key(frontend: Frontend) -> Vec<u8> {
    [&ip_to_bytes(frontend.address)[..], &[frontend.protocol as u8, 0, 0, 0], &port_word(frontend.port)].concat()
}

pub fn endpoint_key(frontend: Frontend, index: u32) -> Vec<u8> {
    let mut key = service_key(frontend);
    key.extend(index.to_ne_bytes());
    key
}

fn clients_name(group: u64, backend: SocketAddr) -> String {
    format!("clients-{group:x}-{}", socket_name(backend))
}

/// nft can't parse a name with a colon in it.
fn socket_name(socket: SocketAddr) -> String {
    format!("{}-{}", socket.ip(), socket.port()).replace(':', "_")
}

impl Family {
    fn of(address: IpAddr) -> &'static Self {
        &FAMILIES[usize::from(address.is_ipv6())]
    }

    fn words(&self) -> Word {
        self.address.bytes / 4
    }

    fn picker_name(&self, backends: usize) -> String {
        format!("pick{}-{backends}", self.version)
    }

    /// A rule for packets of this family.
    fn rule(&self, body: impl IntoIterator<Item = Expression>) -> Rule {
        let guard = [Expression::load_meta(libc::NFT_META_NFPROTO, 0), Expression::equals(&[self.number])];
        guard.into_iter().chain(body).collect()
    }

    fn load_source(&self) -> Expression {
        Expression::load_header(libc::NFT_PAYLOAD_NETWORK_HEADER, self.source_offset, self.address.bytes, 0)
    }

    fn load_destination(&self) -> Expression {
        let offset = self.source_offset + self.address.bytes;
        Expression::load_header(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, self.address.bytes, 0)
    }

    fn load_frontend(&self) -> [Expression; 3] {
        let protocol = Expression::load_meta(libc::NFT_META_L4PROTO, self.words());
        [self.load_destination(), protocol, load_port(self.words() + 1)]
    }
}
