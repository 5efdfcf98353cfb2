//! Answers as tables for people.

use comfy_table::{Table, presets};

use super::report::{Differences, Holdings, Rule, Trace, Verdict};
use crate::guests::GuestStatus;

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
        with_faults(table(["DESTINATION", "SERVICE", "RULE"], rows), &self.faults)
    }
}

impl Report for Differences {
    fn for_people(&self) -> String {
        if !self.is_bad_news() {
            return "The guest holds exactly the rules that it should.".to_owned();
        }
        let rows = self.differences.iter().filter_map(|difference| {
            let either = difference.wanted.as_ref().or(difference.installed.as_ref())?;
            let [wanted, installed] =
                [&difference.wanted, &difference.installed].map(|it| or_dash(it.as_ref().map(effect)));
            Some([either.destination.clone(), or_dash(either.service.as_ref()), wanted, installed])
        });
        with_faults(table(["DESTINATION", "SERVICE", "WANTED", "INSTALLED"], rows), &self.faults)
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
