//! Answers as tables for people.

use std::net::SocketAddr;

use comfy_table::{Table, presets};
use kata_routes_firewall::{Installed, Mode};

use super::report::{Differences, Holdings, RefusedFlow, Rule, Trace, Verdict};
use crate::guests::GuestStatus;

/// JSON has them all.
const MAX_LISTED: usize = 8;

pub trait Report {
    fn for_people(&self) -> String;

    /// Whether the command exits with 1.
    fn is_bad_news(&self) -> bool {
        false
    }
}

impl Report for Vec<GuestStatus> {
    fn for_people(&self) -> String {
        if self.is_empty() {
            return "No guests.".to_owned();
        }
        let rows = self.iter().map(|guest| {
            [
                guest.node.clone(),
                or_dash(guest.tenant.as_ref()),
                guest.namespace.clone(),
                guest.pod.clone(),
                guest.state.name().to_owned(),
                format!("{}/{}", or_dash(guest.generation), guest.wanted_generation),
                format!("{:.1}s", guest.lag_seconds),
                or_dash(Some(guest.capabilities.join(",")).filter(|all| !all.is_empty())),
                or_dash(guest.last_error.as_ref()),
            ]
        });
        table(["NODE", "TENANT", "NAMESPACE", "POD", "STATE", "GENERATION", "LAG", "CAPABILITIES", "LAST ERROR"], rows)
    }
}

impl Report for Holdings {
    fn for_people(&self) -> String {
        let rows = self.rules.iter().map(|it| [it.destination.clone(), or_dash(it.service.as_ref()), effect(it)]);
        let has_routes = !self.rules.is_empty() || self.firewall.is_none();
        let routes = has_routes.then(|| table(["DESTINATION", "SERVICE", "RULE"], rows));
        let parts: Vec<_> = routes.into_iter().chain(self.firewall.as_ref().map(firewall)).collect();
        with_faults(parts.join("\n\n"), &self.faults)
    }
}

fn firewall(installed: &Installed) -> String {
    let list = |items: &Option<Vec<String>>| match items.as_deref() {
        None => "any".to_owned(),
        Some([]) => "none".to_owned(),
        Some(many) if many.len() > MAX_LISTED => {
            format!("{} and {} more", many[..MAX_LISTED].join(" "), many.len() - MAX_LISTED)
        }
        Some(few) => few.join(" "),
    };
    let rows = installed
        .rules
        .iter()
        .map(|it| [it.direction.to_string(), or_dash(it.policy.as_ref()), list(&it.ports), list(&it.peers)]);
    let effect = if installed.mode == Mode::Audit { "only counted" } else { "dropped" };
    let (tables, rules) = (installed.tables.join("; "), table(["ALLOWED", "POLICY", "PORTS", "PEERS"], rows));
    format!("Firewall: {tables}\n{rules}\nAll else is {effect}.")
}

impl Report for Vec<RefusedFlow> {
    fn for_people(&self) -> String {
        if self.is_empty() {
            return "Nothing has been refused lately.".to_owned();
        }
        let rows = self.iter().map(|it| {
            let to = if it.port == 0 {
                it.destination.to_string()
            } else {
                SocketAddr::new(it.destination, it.port).to_string()
            };
            [
                it.node.clone(),
                or_dash(it.tenant.as_ref()),
                it.namespace.clone(),
                it.pod.clone(),
                it.direction.to_string(),
                it.source.to_string(),
                format!("{to}/{}", it.protocol),
                format!("{}s", it.age_seconds),
            ]
        });
        table(["NODE", "TENANT", "NAMESPACE", "POD", "DIRECTION", "SOURCE", "DESTINATION", "AGE"], rows)
    }
}

impl Report for Differences {
    fn for_people(&self) -> String {
        if !self.is_bad_news() {
            let holder = if self.firewall.is_some() { "The pod has" } else { "The guest holds" };
            return format!("{holder} exactly the rules that it should.");
        }
        let rows = self.differences.iter().filter_map(|difference| {
            let either = difference.wanted.as_ref().or(difference.installed.as_ref())?;
            let [wanted, installed] =
                [&difference.wanted, &difference.installed].map(|it| or_dash(it.as_ref().map(effect)));
            Some([either.destination.clone(), or_dash(either.service.as_ref()), wanted, installed])
        });
        let routes =
            (!self.differences.is_empty()).then(|| table(["DESTINATION", "SERVICE", "WANTED", "INSTALLED"], rows));
        with_faults(routes.unwrap_or_default(), &self.faults).trim_start().to_owned()
    }

    fn is_bad_news(&self) -> bool {
        !self.differences.is_empty() || !self.faults.is_empty()
    }
}

impl Report for Trace {
    fn for_people(&self) -> String {
        let rule = self.rule.as_ref().map(|rule| format!("{} {}", rule.destination, effect(rule)));
        let steps = [
            ("Service", &self.service),
            ("Destination", &self.destination),
            ("Route", &self.ip_route),
            ("Rule", &rule),
        ];
        let steps = steps.into_iter().filter_map(|(step, found)| Some(format!("{step:13}{}\n", found.as_ref()?)));
        let probes = self.probes.iter().map(|probe| format!("{:13}{} {}\n", "Probe", probe.address, probe.outcome));
        format!("{}\n{}", steps.chain(probes).collect::<String>(), self.explanation).trim_start().to_owned()
    }

    fn is_bad_news(&self) -> bool {
        self.verdict != Verdict::Ok
    }
}

fn effect(rule: &Rule) -> String {
    let endpoints: String = rule.endpoints.iter().map(|endpoint| format!(" {endpoint}")).collect();
    let affinity = rule.affinity_seconds.map(|seconds| format!(" (affinity {seconds}s)")).unwrap_or_default();
    format!("{}{endpoints}{affinity}", rule.action)
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn with_faults(text: String, faults: &[String]) -> String {
    faults.iter().fold(text, |text, fault| text + "\nFault: " + fault)
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}
