//! What the manager makes in a root namespace, as far as other programs rely on it.

/// The port of the apiserver, and of its Service.
pub const API_PORT: u16 = 6443;
/// The port that the manager adds to the apiserver's Service. It leads where [`API_PORT`] does.
pub const IN_CLUSTER_PORT_NAME: &str = "in-cluster";
/// The Service of type LoadBalancer, with one port, that `spec.exposure` puts before the apiserver.
pub const LOAD_BALANCER: &str = "apiserver-lb";
/// The apiserver's StatefulSet, and the value of [`keys::COMPONENT`](crate::keys::COMPONENT) on its pods.
pub const API_SERVER: &str = "apiserver";
/// The port for etcd's clients.
pub const ETCD_PORT: u16 = 2379;

/// The ConfigMap with the ClusterVersion as the tenant runs it: its `name`, and its `spec` in JSON.
pub const VERSION_COPY: &str = "cluster-version";

/// The Secret of the CA that signs for the apiserver and its users.
pub const USERS_CA: &str = "root-ca";
/// The Secret of the key for ServiceAccount tokens. The name is the Go original's; the key is ECDSA.
pub const TOKEN_KEY: &str = "serviceaccount-rsa";
/// The Secrets without which no kubeconfig and no token of the tenant would work.
pub const SIGNING_KEYS: [&str; 2] = [USERS_CA, TOKEN_KEY];
/// The Secrets that may hold a client certificate for etcd: ours, and that of the Go original's templates.
pub const ETCD_CLIENTS: [&str; 2] = [ETCD_CLIENT, "apiserver-ca"];
/// The Secret of the certificate that the apiserver shows to etcd.
pub const ETCD_CLIENT: &str = "etcd-client";
