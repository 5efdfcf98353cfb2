//! A custom resource's status as its tenant would have it from a controller of its own.

use serde_json::Value;

use crate::Profile;
use crate::json::Json;

pub struct Translation<'a> {
    pub profile: &'a Profile,
    /// The metadata of each.
    pub original: &'a Value,
    pub copy: &'a Value,
    /// Whether the copy has the original's present spec.
    pub is_current: bool,
}

impl Translation<'_> {
    /// Rewrites a part of the copy's status. `earlier` is the same part of the original's.
    pub fn apply(&self, status: &mut Value, earlier: &Value) {
        match status {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let counterpart = item["type"].as_str().map_or(&earlier[index], |it| earlier.find("type", it));
                    self.apply(item, counterpart);
                }
            }
            Value::Object(members) => {
                for (name, member) in members {
                    match member.as_i64().filter(|_| name == "observedGeneration") {
                        Some(seen) => *member = self.generation(seen, &earlier[name]).into(),
                        None => self.apply(member, &earlier[name]),
                    }
                }
            }
            _ => {}
        }
    }

    fn text(&self, text: &str) -> String {
        let text = self.profile.in_tenant_names(text, self.original["namespace"].text());
        match self.copy["uid"].text() {
            "" => text,
            uid => text.replace(uid, self.original["uid"].text()),
        }
    }

    /// Each side counts its own changes. A controller that is behind must never seem to have seen the latest.
    fn generation(&self, seen: i64, earlier: &Value) -> i64 {
        let latest = self.original["generation"].as_i64().unwrap_or(1);
        if self.is_current && self.copy["generation"] == seen {
            return latest;
        }
        earlier.as_i64().filter(|earlier| *earlier <= latest).unwrap_or(latest - 1)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::profile;

    fn up(mut status: Value, earlier: Value, is_current: bool) -> Value {
        let original = json!({"namespace": "shop", "uid": "own-uid", "generation": 7});
        let copy = json!({"uid": "real-uid", "generation": 3});
        Translation { profile: &profile(json!({})), original: &original, copy: &copy, is_current }
            .apply(&mut status, &earlier);
        status
    }

    #[test]
    fn the_tenants_generation_is_observed_only_once_its_spec_has_been() {
        let status = |seen: i64| json!({"observedGeneration": seen, "conditions": [{"type": "Ready", "observedGeneration": seen}]});
        assert_eq!(up(status(3), status(5), true), status(7));
        assert_eq!(up(status(2), status(5), true), status(5));
        assert_eq!(up(status(3), status(5), false), status(5));
        assert_eq!(up(status(2), Value::Null, true), status(6));
    }

    #[test]
    fn names_are_the_tenants_at_any_depth() {
        let status = json!({"hosts": [{"name": "db.key-shop.svc"}], "message": "real-uid in key-shop", "size": 3});
        let expected = json!({"hosts": [{"name": "db.shop.svc"}], "message": "own-uid in shop", "size": 3});
        assert_eq!(up(status, Value::Null, true), expected);
    }
}
