//! The table that every benchmark prints: each figure beside its baseline and its target.

use std::fmt::{self, Display};

use comfy_table::presets::NOTHING;

/// What a figure has to reach.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// At most this many times the baseline.
    AtMostTimes(f64),
    AtLeastTimes(f64),
}

/// One row. Without a target it is only reported.
#[derive(Clone, Debug)]
pub struct Figure {
    name: String,
    value: f64,
    unit: String,
    baseline: Option<(String, f64)>,
    target: Option<Target>,
}

impl Figure {
    /// A value that could not be measured is NaN, which meets no target.
    pub fn new(name: &str, value: f64, unit: &str) -> Self {
        Self { name: name.to_owned(), value, unit: unit.to_owned(), baseline: None, target: None }
    }

    /// What the same measurement gave for `name`, in the same unit.
    pub fn baseline(self, name: &str, value: f64) -> Self {
        Self { baseline: Some((name.to_owned(), value)), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    fn is_met(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::AtMost(limit) => self.value <= limit,
            Target::AtLeast(limit) => self.value >= limit,
            Target::AtMostTimes(factor) => self.baseline.as_ref().is_some_and(|(_, base)| self.value <= factor * base),
            Target::AtLeastTimes(factor) => self.baseline.as_ref().is_some_and(|(_, base)| self.value >= factor * base),
        })
    }

    /// Three significant digits, or all of the whole part.
    fn amount(&self, value: f64) -> String {
        let decimals = if value.fract() == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
        format!("{value:.*} {}", decimals as usize, self.unit)
    }

    fn cells(&self) -> [String; 5] {
        let baseline = self.baseline.as_ref().map(|(name, value)| format!("{} ({name})", self.amount(*value)));
        let target = self.target.map(|target| match target {
            Target::AtMost(limit) => format!("at most {}", self.amount(limit)),
            Target::AtLeast(limit) => format!("at least {}", self.amount(limit)),
            Target::AtMostTimes(factor) => format!("at most {factor} × baseline"),
            Target::AtLeastTimes(factor) => format!("at least {factor} × baseline"),
        });
        let verdict = self.is_met().map(|met| if met { "met" } else { "MISSED" }.to_owned());
        [Some(self.name.clone()), Some(self.amount(self.value)), baseline, target, verdict]
            .map(Option::unwrap_or_default)
    }
}

/// A component's figures. Print it to standard output: `make bench` adds up the last lines.
#[derive(Clone, Debug)]
pub struct Table {
    component: String,
    figures: Vec<Figure>,
}

impl Table {
    pub fn new(component: &str) -> Self {
        Self { component: component.to_owned(), figures: Vec::new() }
    }

    pub fn add(&mut self, figure: Figure) {
        self.figures.push(figure);
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).set_header([self.component.as_str(), "Measured", "Baseline", "Target", ""]);
        table.add_rows(self.figures.iter().map(Figure::cells));
        let verdicts: Vec<bool> = self.figures.iter().filter_map(Figure::is_met).collect();
        let met = verdicts.iter().filter(|met| **met).count();
        write!(f, "{}\n{}: {met} of {} targets met", table.trim_fmt(), self.component, verdicts.len())
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_only_by_a_measured_figure_within_it() {
        let cpu = |value| Figure::new("CPU", value, "s");
        assert_eq!(cpu(2.0).target(Target::AtMost(2.0)).is_met(), Some(true));
        assert_eq!(cpu(2.1).target(Target::AtMost(2.0)).is_met(), Some(false));
        assert_eq!(cpu(1.9).target(Target::AtLeast(2.0)).is_met(), Some(false));
        assert_eq!(cpu(f64::NAN).target(Target::AtMost(2.0)).is_met(), Some(false));
        assert_eq!(cpu(2.0).baseline("other", 4.0).target(Target::AtMostTimes(0.5)).is_met(), Some(true));
        assert_eq!(cpu(2.1).baseline("other", 4.0).target(Target::AtMostTimes(0.5)).is_met(), Some(false));
        assert_eq!(cpu(2.0).baseline("other", 4.0).target(Target::AtLeastTimes(0.5)).is_met(), Some(true));
        assert_eq!(cpu(1.9).baseline("other", 4.0).target(Target::AtLeastTimes(0.5)).is_met(), Some(false));
        assert_eq!(cpu(0.0).target(Target::AtMostTimes(0.5)).is_met(), Some(false));
    }

    #[test]
    fn the_table_shows_each_figure_and_counts_those_with_targets() {
        let mut table = Table::new("proxy");
        table.add(Figure::new("CPU", 0.012_345, "s").baseline("other", 3.9).target(Target::AtMostTimes(0.6)));
        table.add(Figure::new("Memory", 1234.56, "MiB").target(Target::AtMost(16.0)));
        table.add(Figure::new("Sessions", 5000.0, "open"));
        let text = table.to_string();
        let rows: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let wanted = [
            "proxy Measured Baseline Target",
            "CPU 0.0123 s 3.90 s (other) at most 0.6 × baseline met",
            "Memory 1235 MiB at most 16 MiB MISSED",
            "Sessions 5000 open",
            "proxy: 1 of 2 targets met",
        ];
        assert_eq!(rows, wanted);
    }
}
