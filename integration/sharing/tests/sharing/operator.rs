//! An operator written with kopf, in the super cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sharing_integration::{Crd, Grant, host, program, put, tool, version};
use syncer_integration::manifest::{list, merged, object};
use tempfile::NamedTempFile;
use vc_harness::{Background, Namespace, Run, free_port, lab};

/// Its fields go in this order, so that finalizers and conversions are served to the end.
pub struct Operator {
    pub crd: Crd,
    pub group: String,
    _process: Background,
    _namespace: Namespace,
    _certificate: NamedTempFile,
}

impl Operator {
    /// For the kind Credential in `NAME.example.com`, whose v2 calls `secretName` `target`.
    pub fn start(name: &str) -> Self {
        let (namespace, port) = (host().fresh_namespace("operator"), free_port());
        let group = format!("{}.example.com", namespace.name().replace("operator", name));
        let issued = rcgen::generate_simple_self_signed([format!("converter.{}.svc", namespace.name())]).unwrap();
        let certificate = NamedTempFile::new().unwrap();
        std::fs::write(&certificate, issued.cert.pem() + &issued.signing_key.serialize_pem()).unwrap();
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": "converter"}},
            "addressType": "IPv4", "endpoints": [{"addresses": [lab::NODES[0].address]}], "ports": [{"name": "", "port": port}],
        });
        let service = object("Service", "converter", json!({"spec": {"ports": [{"port": 443}]}}));
        put(&namespace, list([service, object("discovery.k8s.io/v1/EndpointSlice", "converter", slice)]));
        let client = json!({
            "caBundle": BASE64_STANDARD.encode(issued.cert.pem()),
            "service": {"namespace": namespace.name(), "name": "converter", "path": "/convert"},
        });
        let conversion =
            json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
        let spec = json!({"versions": [version("v1", true), version("v2", false)], "conversion": conversion});
        let crd = Crd::new("Credential", &format!("credentials.{group}"), spec);

        let mut kopf = host().program(tool("python"));
        kopf.args(["-B", "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet"])
            .arg(program("operator_of_credentials.py"));
        // It ends with a stack trace when its CRD goes.
        kopf.stderr(std::fs::File::create(lab::folder().join(format!("log/{group}.log"))).unwrap());
        let process =
            kopf.env("GROUP", &group).env("PORT", port.to_string()).env("PEM", certificate.path()).background();
        Self { crd, group, _process: process, _namespace: namespace, _certificate: certificate }
    }

    pub fn grant(&self, tenants: &[&str]) -> Grant {
        let references = json!([
            {"path": ".spec.secretName", "kind": "Secret", "flow": "Up"},
            {"path": ".spec.parts[*].secretRef.name", "kind": "Secret"},
        ]);
        Grant::new(&self.group, tenants, json!({"down": [{"crd": self.crd.name, "references": references}]}))
    }

    /// One that has the Secret of its own name issued.
    pub fn credential(&self, name: &str, spec: Value) -> Value {
        let spec = merged(json!({"secretName": name, "prefix": "one"}), spec);
        object(&format!("{}/v1/Credential", self.group), name, json!({"spec": spec}))
    }

    /// For kubectl, in the version v1.
    pub fn named(&self, name: &str) -> String {
        format!("credentials.v1.{}/{name}", self.group)
    }
}
