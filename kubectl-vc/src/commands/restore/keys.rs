//! Gives a tenant the CA and the key for tokens that a snapshot holds.

use anyhow::ensure;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use vc_snapshot::archive::{Header, KeyPair};
use vc_tenancy::control_plane::TOKEN_KEY;
use vc_tenancy::{RotationStage, VirtualCluster, keys};

use crate::api::Explain;
use crate::output::print;
use crate::super_cluster::SuperCluster;

/// The manager keeps only the first few.
const MAX_ISSUERS: usize = 16;

pub struct Keys<'a> {
    secrets: Api<Secret>,
    header: &'a Header,
    /// The snapshot's may be the very ones that were to stop working.
    keeps_rotated: bool,
}

impl<'a> Keys<'a> {
    pub fn new(cluster: &SuperCluster, vc: &VirtualCluster, root: &str, header: &'a Header) -> anyhow::Result<Self> {
        let is_rotating = vc.rotation().is_some_and(|it| it.stage != RotationStage::Done);
        let is_own = header.tenant == vc.reference();
        ensure!(is_own || !is_rotating, "the tenant's keys are being rotated, so it can't take another's now");
        let keeps_rotated = is_own && (is_rotating || vc.rotation().is_some_and(|it| it.count > 0));
        Ok(Self { secrets: Api::namespaced(cluster.client.clone(), root), header, keeps_rotated })
    }

    pub async fn store_missing(&self) -> anyhow::Result<()> {
        for pair in &self.header.keys {
            if self.secrets.get_opt(&pair.secret).await.explain("can't read the tenant's keys")?.is_none() {
                self.store_one(pair).await?;
            }
        }
        Ok(())
    }

    pub async fn store(&self) -> anyhow::Result<()> {
        if self.keeps_rotated {
            return print("the tenant keeps its present CA and key for tokens, since they have been rotated");
        }
        for pair in &self.header.keys {
            self.store_one(pair).await?;
        }
        Ok(())
    }

    async fn store_one(&self, pair: &KeyPair) -> anyhow::Result<()> {
        let mut secret =
            self.secrets.get_opt(&pair.secret).await.explain("can't read the tenant's keys")?.unwrap_or_default();
        // During a rotation, the public key that signs is followed by one that is trusted only for a while.
        let own =
            str::from_utf8(&pair.certificate)?.split_inclusive("-----END PUBLIC KEY-----\n").next().unwrap_or_default();
        let files = [("tls.crt", own.as_bytes()), ("tls.key", &pair.key)];
        secret.data = Some(files.map(|(name, content)| (name.into(), ByteString(content.to_vec()))).into());
        secret.type_ = Some("kubernetes.io/tls".into());
        if pair.secret == TOKEN_KEY {
            let own = secret.annotations_mut().entry(keys::ISSUERS.into()).or_default();
            let names = self.header.issuers.split_whitespace().take(MAX_ISSUERS / 2).chain(own.split_whitespace());
            *own = names.take(MAX_ISSUERS).collect::<Vec<_>>().join(" ");
        }
        let stored = match secret.metadata.name.replace(pair.secret.clone()) {
            Some(name) => self.secrets.replace(&name, &PostParams::default(), &secret).await,
            None => self.secrets.create(&PostParams::default(), &secret).await,
        };
        stored.map(drop).explain("can't write the tenant's keys")
    }
}
