//! Labels, and Kubernetes' selectors of them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

/// A node holds those of every pod in the cluster, and a map would take three times the memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Box<[(Box<str>, Box<str>)]>);

impl Labels {
    fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|(other, _)| (**other).cmp(key)).ok()?;
        Some(&self.0[index].1)
    }
}

impl From<Option<BTreeMap<String, String>>> for Labels {
    fn from(labels: Option<BTreeMap<String, String>>) -> Self {
        Self(labels.into_iter().flatten().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

/// The default one matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<(String, Requirement)>);

#[derive(Clone, Debug, PartialEq)]
enum Requirement {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, requirement)| {
            let value = labels.get(key);
            let is_among = |values: &[String]| value.is_some_and(|value| values.iter().any(|it| it == value));
            match requirement {
                Requirement::In(values) => is_among(values),
                Requirement::NotIn(values) => !is_among(values),
                Requirement::Exists => value.is_some(),
                Requirement::DoesNotExist => value.is_none(),
            }
        })
    }
}

impl From<LabelSelector> for Selector {
    fn from(selector: LabelSelector) -> Self {
        let exact = selector.match_labels.into_iter().flatten().map(|(key, value)| (key, Requirement::In(vec![value])));
        let expressions = selector.match_expressions.into_iter().flatten().map(|expression| {
            let values = expression.values.unwrap_or_default();
            let requirement = match expression.operator.as_str() {
                "In" => Requirement::In(values),
                "NotIn" => Requirement::NotIn(values),
                "Exists" => Requirement::Exists,
                "DoesNotExist" => Requirement::DoesNotExist,
                // A later Kubernetes' operator allows nobody.
                _ => Requirement::In(Vec::new()),
            };
            (expression.key, requirement)
        });
        Self(exact.chain(expressions).collect())
    }
}
