//! A short way to write a rule.

use kata_routes_kernel::nft::{Expression, Rule, Value};

/// Joins expressions, and lists of them, into a rule.
macro_rules! rule {
    ($($part:expr),* $(,)?) => {{
        let mut rule = Vec::new();
        $($crate::layout::rules::Part::add_to($part, &mut rule);)*
        rule
    }};
}
pub(super) use rule;

pub(super) trait Part {
    fn add_to(self, rule: &mut Rule);
}

impl Part for Expression {
    fn add_to(self, rule: &mut Rule) {
        rule.push(self);
    }
}

impl Part for Rule {
    fn add_to(self, rule: &mut Rule) {
        rule.extend(self);
    }
}

impl Part for Value {
    fn add_to(self, rule: &mut Rule) {
        rule.push(Expression::verdict(&self));
    }
}
