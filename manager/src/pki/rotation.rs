//! What the Secrets of the keys that sign hold in each stage of a rotation. Each step can be repeated.
//!
//! Most programs read their CA once, at their start. So the old CA certifies the new one, and the apiserver shows that
//! certificate with its own: whoever knows only an earlier CA can still verify it.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use time::OffsetDateTime;
use vc_tenancy::RotationStage;
use vc_tenancy::control_plane::{TOKEN_KEY, USERS_CA};

use super::authority::{Authority, new_key};
use crate::halt::Halt;
use crate::secrets::{CERTIFICATE, KEY, Secrets, TRUST, text};

/// The certificates that lead from earlier CAs to this one, newest first.
pub const CHAIN: &str = "chain.crt";
const NEXT: [&str; 3] = ["next.crt", "next.key", "next-chain.crt"];
/// Each handshake carries them, and rustls follows no more than six.
const MAX_CHAIN: usize = 4;

/// Returns the names of the Secrets that changed.
pub fn apply(stage: RotationStage, secrets: &mut Secrets, now: OffsetDateTime) -> Result<Vec<&'static str>, Halt> {
    let mut changed = Vec::new();
    for name in [USERS_CA, TOKEN_KEY] {
        let Some(secret) = secrets.get_mut(name) else { continue };
        let (before, has_next) = (secret.data.clone(), text(secret, NEXT[1]).is_some());
        match stage {
            RotationStage::Announcing if has_next => {}
            RotationStage::Announcing if name == USERS_CA => announce_authority(secret, now)?,
            RotationStage::Announcing => announce_token_key(secret)?,
            RotationStage::Done if name == USERS_CA => drop(files(secret).remove(TRUST)),
            RotationStage::Done => set(secret, CERTIFICATE, first_blocks(&file(secret, CERTIFICATE), 1)),
            _ => switch(secret),
        }
        changed.extend((secret.data != before).then_some(name));
    }
    Ok(changed)
}

fn announce_authority(secret: &mut Secret, now: OffsetDateTime) -> Result<(), Halt> {
    let present = Authority::from_secret(secret)?;
    let [certificate, key, link] = present.successor(&format!("kubernetes-{}", now.unix_timestamp()), now)?;
    set(secret, TRUST, format!("{}{certificate}", present.certificate));
    let chain = first_blocks(&(link + &file(secret, CHAIN)), MAX_CHAIN);
    NEXT.into_iter().zip([certificate, key, chain]).for_each(|(name, content)| set(secret, name, content));
    Ok(())
}

/// Its `tls.crt` has all public keys that are trusted, that of `tls.key` first.
fn announce_token_key(secret: &mut Secret) -> Result<(), Halt> {
    let (key, present) = (new_key()?, first_blocks(&file(secret, CERTIFICATE), 1));
    set(secret, CERTIFICATE, format!("{present}{}", key.public_key_pem()));
    set(secret, NEXT[0], key.public_key_pem() + &present);
    set(secret, NEXT[1], key.serialize_pem());
    Ok(())
}

fn switch(secret: &mut Secret) {
    let files = files(secret);
    for (next, present) in NEXT.into_iter().zip([CERTIFICATE, KEY, CHAIN]) {
        if let Some(content) = files.remove(next) {
            files.insert(present.into(), content);
        }
    }
}

fn first_blocks(pem: &str, count: usize) -> String {
    pem[..pem.match_indices("-----BEGIN ").nth(count).map_or(pem.len(), |(start, _)| start)].into()
}

fn files(secret: &mut Secret) -> &mut BTreeMap<String, ByteString> {
    secret.data.get_or_insert_default()
}

fn file(secret: &Secret, name: &str) -> String {
    text(secret, name).unwrap_or_default().into()
}

fn set(secret: &mut Secret, name: &str, content: String) {
    files(secret).insert(name.into(), ByteString(content.into_bytes()));
}
