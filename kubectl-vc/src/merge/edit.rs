//! Puts a cluster, a user and a context into a kubeconfig's text. Everything else stays, comments too.

use anyhow::{Context, ensure};
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use yaml_edit::{Document, Sequence, YamlFile};

use crate::output::yaml;

/// The extension by which our entries say whose they are. Names don't: `a-b/c` and `a/b-c` get the same one.
const OWNER: &str = "tenancy.x-k8s.io/virtualcluster";
const BOM: char = '\u{feff}';

struct List {
    key: &'static str,
    /// The key of an entry's content.
    item: &'static str,
    /// What users set themselves, and expect to last.
    kept_fields: &'static [&'static str],
}

const LISTS: [List; 3] = [
    List { key: "clusters", item: "cluster", kept_fields: &["proxy-url"] },
    List { key: "users", item: "user", kept_fields: &[] },
    List { key: "contexts", item: "context", kept_fields: &["namespace"] },
];

pub struct Addition<'a> {
    /// Of all three entries.
    pub name: &'a str,
    /// Tells this tenant from every other, also of other super clusters.
    pub owner: &'a str,
}

pub fn has_name(text: &str, name: &str) -> anyhow::Result<bool> {
    let config = parse(text)?;
    Ok(LISTS.iter().any(|list| position(&config[list.key], name).is_some()))
}

impl Addition<'_> {
    /// `text`, with the cluster and the user of `kubeconfig`.
    pub fn apply(&self, text: &str, kubeconfig: &Kubeconfig) -> anyhow::Result<String> {
        let (mut config, source) = (parse(text)?, json!(kubeconfig));
        let contents = [
            source["clusters"][0]["cluster"].clone(),
            source["users"][0]["user"].clone(),
            json!({"cluster": self.name, "user": self.name}),
        ];
        for (list, content) in LISTS.iter().zip(contents) {
            self.put(&mut config[list.key], list, content)?;
        }
        if serde_json::from_str::<Value>(text.trim_start_matches(BOM)).is_ok() {
            return Ok(format!("{config:#}\n"));
        }
        let edited = self.spliced(text, &config)?;
        ensure!(
            parse(&edited).is_ok_and(|it| it == config),
            "its layout does not allow an edit that changes nothing else"
        );
        Ok(edited)
    }

    fn put(&self, entries: &mut Value, list: &List, mut content: Value) -> anyhow::Result<()> {
        let (name, mark) = (self.name, json!({"name": OWNER, "extension": {"tenant": self.owner}}));
        content["extensions"] = json!([mark]);
        let index = position(entries, name);
        if entries.is_null() {
            *entries = json!([]);
        }
        let entries = entries.as_array_mut().with_context(|| format!("its {} are no list", list.key))?;
        let Some(earlier) = index.and_then(|index| entries.get_mut(index)) else {
            entries.push(json!({"name": name, list.item: content}));
            return Ok(());
        };
        let extensions = &earlier[list.item]["extensions"];
        ensure!(
            extensions.as_array().is_some_and(|extensions| extensions.contains(&mark)),
            "its {} {name} is not this tenant's; give another name with --context-name",
            list.item
        );
        for field in list.kept_fields.iter().chain(&["extensions"]) {
            if let Some(value) = earlier[list.item].get(field) {
                content[field] = value.clone();
            }
        }
        earlier[list.item] = content;
        Ok(())
    }

    /// `text`, with our entries as `config` has them.
    fn spliced(&self, text: &str, config: &Value) -> anyhow::Result<String> {
        let file: YamlFile = text.parse()?;
        let root = file.ensure_document().as_mapping().context("it does not begin with a kubeconfig")?;
        for List { key, .. } in LISTS {
            let index = position(&config[key], self.name).context("the new entry is missing")?;
            let entry = yaml(&config[key][index])?.parse::<Document>()?.as_mapping().context("an entry is a map")?;
            if root.get_sequence(key).is_none_or(|entries| entries.is_empty()) {
                root.set(key, Sequence::new_pending_block());
            }
            let entries = root.get_sequence(key).with_context(|| format!("its {key} are no list"))?;
            if !entries.set(index, &entry) {
                entries.push(&entry);
            }
        }
        let edited = file.to_string();
        Ok(if text.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited })
    }
}

/// kubectl reads only the first document.
fn parse(text: &str) -> anyhow::Result<Value> {
    let first: Option<Value> = serde_saphyr::read(&mut text.as_bytes()).next().transpose()?;
    let config = first.filter(|config| !config.is_null()).unwrap_or_else(|| json!({}));
    let is_kubeconfig = config.is_object() && config.get("kind").is_none_or(|kind| kind == "Config");
    ensure!(is_kubeconfig, "it is not a kubeconfig");
    Ok(config)
}

fn position(entries: &Value, name: &str) -> Option<usize> {
    entries.as_array()?.iter().position(|entry| entry["name"] == name)
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub const SHOP: Addition<'static> = Addition { name: "vc-a-shop", owner: "a/shop at https://super" };

    pub fn tenant(token: &str) -> Kubeconfig {
        let cluster = json!({"name": "x", "cluster": {"server": "https://[fd00::1]:6443"}});
        serde_json::from_value(json!({"clusters": [cluster], "users": [{"name": "x", "user": {"token": token}}]}))
            .unwrap()
    }

    /// One of the three lists, as people and programs write it.
    fn list(key: &'static str) -> impl Strategy<Value = String> {
        let layouts = [
            "",
            "KEY:\n",
            "KEY: null # none yet\n",
            "KEY: []\n",
            "KEY: [{name: flow, odd: 010}]\n",
            "KEY:\n- name: \"no\" # quoted\n  odd: {a: [1, '2']}\n",
            "# the real ones\nKEY:\n    -   name: wide\n        text: |\n            # kept\n\n    # - name: old\n",
            "KEY:\n  - &KEY\n    name: ünï\n  - {name: other, like: *KEY}\n",
        ];
        prop::sample::select(layouts.to_vec()).prop_map(move |layout| layout.replace("KEY", key))
    }

    fn files() -> impl Strategy<Value = String> {
        let start = prop::sample::select(vec!["", "\u{feff}", "---\n", "# mine\n"]);
        let end = prop::sample::select(vec!["", "current-context: flow", "\n# the end\n", "---\nkind: Other\n"]);
        (start, list("clusters"), list("users"), list("contexts"), end, any::<bool>()).prop_map(
            |(start, clusters, users, contexts, end, is_crlf)| {
                let text = format!("{start}apiVersion: v1\n{clusters}kind: Config\n{users}{contexts}{end}");
                if is_crlf { text.replace('\n', "\r\n") } else { text }
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_changes_but_our_entries_also_the_second_time(text in files()) {
            let merged = SHOP.apply(&SHOP.apply(&text, &tenant("old")).unwrap(), &tenant("new")).unwrap();
            prop_assert_eq!(&merged, &SHOP.apply(&text, &tenant("new")).unwrap());
            let (mut before, mut after) = (parse(&text).unwrap(), parse(&merged).unwrap());
            for List { key, .. } in LISTS {
                prop_assert_eq!(&after[key].as_array_mut().unwrap().pop().unwrap()["name"], SHOP.name);
                before[key] = json!(before[key].as_array().cloned().unwrap_or_default());
            }
            prop_assert_eq!(after, before);
            for mark in ["#", "010", "kind: Other", "\u{feff}"] {
                prop_assert_eq!(merged.matches(mark).count(), text.matches(mark).count(), "{}", mark);
            }
            let line_ends = merged.matches('\n').count();
            prop_assert_eq!(merged.matches("\r\n").count(), if text.contains('\r') { line_ends } else { 0 });
        }
    }

    #[test]
    fn json_stays_json_and_the_users_choice_of_namespace_lasts() {
        let mut config: Value = serde_json::from_str(&SHOP.apply(r#"{"users": null}"#, &tenant("a")).unwrap()).unwrap();
        config["contexts"][0]["context"]["namespace"] = json!("web");
        let again = parse(&SHOP.apply(&yaml(&config).unwrap(), &tenant("b")).unwrap()).unwrap();
        config["users"][0]["user"]["token"] = json!("b");
        assert_eq!(again, config);
    }

    #[test]
    fn what_is_not_ours_is_refused() {
        let namesake = Addition { owner: "a/shop at https://elsewhere", ..SHOP }.apply("", &tenant("a")).unwrap();
        for (text, cause) in [
            (namesake.as_str(), "its cluster vc-a-shop is not this tenant's"),
            ("users: [{name: vc-a-shop, user: {token: mine}}]", "its user vc-a-shop is not this tenant's"),
            ("kind: Pod", "not a kubeconfig"),
            ("some notes", "not a kubeconfig"),
            ("users: 3", "its users are no list"),
            ("users: &all [{name: a}]\nclusters: *all", "its layout"),
        ] {
            let error = SHOP.apply(text, &tenant("a")).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
