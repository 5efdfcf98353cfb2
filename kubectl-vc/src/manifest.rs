//! Reads the file of `create -f`: one VirtualCluster and any ClusterVersions, in YAML or JSON.
//!
//! The objects stay JSON. The apiserver checks their fields, and names a mistyped one.

use std::io::Read;

use anyhow::{Context, bail, ensure};
use kube::Resource;
use serde_json::Value;
use vc_tenancy::manifest::{drop_what_servers_set, items};
use vc_tenancy::{ClusterVersion, VirtualCluster};

/// The apiserver's limit for a request.
const MAX_BYTES: usize = 3 << 20;

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub virtual_cluster: Object,
    pub cluster_versions: Vec<Object>,
}

#[derive(Debug, PartialEq)]
pub struct Object {
    pub name: String,
    pub namespace: Option<String>,
    pub json: Value,
}

impl Manifest {
    pub fn read(source: impl Read) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        let documents: Vec<Value> = serde_saphyr::read(&mut bytes.as_slice()).collect::<Result<_, _>>()?;

        let (mut virtual_clusters, mut cluster_versions) = (Vec::new(), Vec::new());
        for json in documents.into_iter().filter(|document| !document.is_null()).flat_map(items) {
            let (kind, api_version) = (json["kind"].as_str().context("a document has no kind")?, &json["apiVersion"]);
            let objects = match kind {
                kind if kind == VirtualCluster::kind(&()) => &mut virtual_clusters,
                kind if kind == ClusterVersion::kind(&()) => &mut cluster_versions,
                kind => bail!("it holds a {kind}, and only VirtualClusters and ClusterVersions can be created"),
            };
            let expected = VirtualCluster::api_version(&());
            ensure!(*api_version == *expected, "the {kind}'s apiVersion is {api_version}, not {expected}");
            let what = format!("in the {kind}");
            objects.push(Object::new(json).context(what)?);
        }
        match <[Object; 1]>::try_from(virtual_clusters) {
            Ok([virtual_cluster]) => Ok(Self { virtual_cluster, cluster_versions }),
            Err(found) => bail!("it holds {} VirtualClusters, and must hold one", found.len()),
        }
    }
}

impl Object {
    fn new(mut json: Value) -> anyhow::Result<Self> {
        drop_what_servers_set(&mut json);
        let metadata = json["metadata"].as_object().context("metadata is missing")?;
        let text = |field| match metadata.get(field) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            Some(other) => bail!("metadata.{field} is {other}, not a string; put it in quotes"),
        };
        let (name, namespace) = (text("name")?.context("metadata.name is missing")?, text("namespace")?);
        Ok(Self { name, namespace, json })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "apiVersion: tenancy.x-k8s.io/v1alpha1\nkind: VirtualCluster\nmetadata:\n  name: red\n\
                         spec:\n  clusterVersionName: default\n";

    fn read(text: impl AsRef<[u8]>) -> Result<Manifest, String> {
        Manifest::read(text.as_ref()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn files_as_people_save_them_read_like_a_clean_one() {
        let clean = read(CLEAN).unwrap();
        assert_eq!(clean.virtual_cluster.json["spec"], json!({"clusterVersionName": "default"}));
        let mut exported = clean.virtual_cluster.json.clone();
        exported["metadata"]["uid"] = "1".into();
        exported["status"] = json!({"phase": "Running"});
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
            format!("---\n# nothing\n---\n{CLEAN}---\n"),
            json!({"kind": "List", "items": [exported]}).to_string(),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(read(&bytes).as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn a_bad_file_is_told_why() {
        for (text, expected) in [
            (String::new(), "holds 0 VirtualClusters"),
            (format!("{CLEAN}---\n{CLEAN}"), "holds 2 VirtualClusters"),
            (CLEAN.replace("VirtualCluster", "Pod"), "holds a Pod"),
            (CLEAN.replace("v1alpha1", "v1"), "not tenancy.x-k8s.io/v1alpha1"),
            (CLEAN.replace("name: red", "nmae: red"), "metadata.name is missing"),
            (CLEAN.replace("red", "123"), "metadata.name is 123, not a string"),
            (CLEAN.replace("red", "[red"), "line "),
            ("#".repeat(MAX_BYTES + 1), "larger than 3 MiB"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(expected), "{expected:?} is not in {error:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_file_gives_an_error_or_a_named_virtual_cluster(
            at in 0..CLEAN.len(),
            damage in "[ \n:#&*!|>{}\\[\\]\"'a1-]{1,4}",
        ) {
            if let Ok(Manifest { virtual_cluster, .. }) = read(format!("{}{damage}{}", &CLEAN[..at], &CLEAN[at..])) {
                prop_assert_eq!(&virtual_cluster.json["kind"], "VirtualCluster");
                prop_assert_eq!(&virtual_cluster.json["metadata"]["name"], &virtual_cluster.name);
            }
        }
    }
}
