//! A stand-in for an OIDC provider: its two documents over TLS, and tokens for whoever is named.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use vc_harness::{Background, Run, free_port, lab};

pub const CLIENT: &str = "kubectl";
pub const ADDRESS: &str = lab::NODES[0].address;

pub struct Provider {
    _server: Background,
    pub port: u16,
    folder: TempDir,
}

fn openssl(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new("openssl");
    command.args(arguments.split(' ')).current_dir(folder);
    command
}

impl Provider {
    pub fn start() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let request = format!(
            "req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=provider -addext subjectAltName=IP:{ADDRESS}"
        );
        openssl(&folder, &request).succeeds();
        let modulus =
            hex::decode(openssl(&folder, "rsa -in key -noout -modulus").succeeds().trim_start_matches("Modulus="))
                .unwrap();
        let key = json!({"kty": "RSA", "alg": "RS256", "use": "sig", "e": "AQAB", "n": BASE64_URL_SAFE_NO_PAD.encode(modulus)});
        let server = openssl(&folder, &format!("s_server -quiet -WWW -accept {ADDRESS}:{port} -cert crt -key key"))
            .stderr(Stdio::null())
            .background();
        let provider = Self { _server: server, port, folder };
        let (url, files) = (provider.url(), provider.folder.path());
        fs::create_dir(files.join(".well-known")).unwrap();
        fs::write(
            files.join(".well-known/openid-configuration"),
            json!({"issuer": url, "jwks_uri": format!("{url}/keys")}).to_string(),
        )
        .unwrap();
        fs::write(files.join("keys"), json!({"keys": [key]}).to_string()).unwrap();
        provider
    }

    pub fn url(&self) -> String {
        format!("https://{ADDRESS}:{}", self.port)
    }

    /// For the chart's `oidc`, or `spec.oidc`.
    pub fn entry(&self) -> Value {
        let authority = fs::read_to_string(self.folder.path().join("crt")).unwrap();
        json!({"issuerURL": self.url(), "clientID": CLIENT, "certificateAuthority": authority, "usernameClaim": "email", "groupsClaim": "groups"})
    }

    pub fn token(&self, email: &str, group: &str) -> String {
        let expiry = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
        let claims =
            json!({"iss": self.url(), "aud": CLIENT, "sub": "1", "exp": expiry, "email": email, "groups": [group]});
        let signed =
            [json!({"alg": "RS256"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = openssl(&self.folder, "dgst -sha256 -sign key").input(&signed).output().unwrap().stdout;
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}
