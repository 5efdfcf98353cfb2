//! SeaweedFS, as the S3 storage.

use std::fs;
use std::process::{Command, Stdio};

use manager_integration::tool;
use serde_json::json;
use tempfile::TempDir;
use vc_harness::{Background, Run, eventually, lab};

pub const BUCKET: &str = "backups";
/// Both the ID and the secret.
pub const KEY: &str = "of-the-lab";
const ADDRESS: &str = lab::NODES[0].address;
const PORT: u16 = 8333;
const TLS_PORT: u16 = 8334;

pub struct Storage {
    _server: Background,
    folder: TempDir,
}

impl Storage {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let identity = json!({"name": "lab", "credentials": [{"accessKey": KEY, "secretKey": KEY}], "actions": ["Admin", "Read", "Write", "List"]});
        fs::write(folder.path().join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
        let certificate = format!(
            "req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=s3 -addext subjectAltName=IP:{ADDRESS} \
             -addext basicConstraints=CA:FALSE"
        );
        Command::new("openssl").args(certificate.split(' ')).current_dir(&folder).succeeds();
        let mut weed = Command::new(tool("weed"));
        weed.args([
            "server",
            "-dir=.",
            "-s3",
            "-s3.config=s3.json",
            "-volume.port=8380",
            "-master.volumeSizeLimitMB=256",
            "-master.telemetry=false",
        ]);
        weed.args([format!("-ip={ADDRESS}"), format!("-s3.port={PORT}")])
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        weed.args(["-s3.cert.file=crt", "-s3.key.file=key", &format!("-s3.port.https={TLS_PORT}")]);
        let storage = Self { _server: weed.background(), folder };
        eventually("the bucket", || storage.curl(&format!("s3://{BUCKET}")).args(["-X", "PUT"]).attempt());
        storage
    }

    pub fn tls_endpoint(&self) -> String {
        format!("https://{ADDRESS}:{TLS_PORT}")
    }

    pub fn certificate(&self) -> String {
        fs::read_to_string(self.folder.path().join("crt")).unwrap()
    }

    pub fn endpoint(&self) -> String {
        format!("http://{ADDRESS}:{PORT}")
    }

    /// A client that shares nothing with the product's.
    pub fn curl(&self, url: &str) -> Command {
        let mut command = Command::new("curl");
        command.args([
            "-sSf",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "--user",
        ]);
        command.args([format!("{KEY}:{KEY}"), url.replace("s3:/", &self.endpoint())]);
        command
    }
}
