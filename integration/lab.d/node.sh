# shellcheck shell=bash
# One node: containerd, a kubelet and kube-proxy.

start_containerd() {
  local node=$1 folder=$LAB_DIR/$1
  write_cni_configuration "$node"
  # Without CAP_SYS_RESOURCE no process may lower its OOM score: hence restrict_oom_score_adj here,
  # and KubeletInUserNamespace for the kubelet.
  cat >"$folder/containerd.toml" <<TOML
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "$folder/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "lab.local/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$LAB_DEBIAN/usr/lib/cni"
    conf_dir = "$folder/cni"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.kata]
    runtime_type = "io.containerd.runc.v2"
    cni_conf_dir = "$folder/cni-vpc"
    options = {BinaryName = "$PARTS/kata-runc"}
TOML
  launch "containerd-$node" "$node" containerd --config "$folder/containerd.toml"
  await "containerd on $node" exec_on "$node" ctr version
}

issue_kubelet_certificate() {
  local node=$1 folder=$LAB_DIR/$1
  openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 \
    -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -subj "/O=system:nodes/CN=system:node:$node" \
    -addext "subjectAltName=DNS:$node,IP:$(node_ip "$node")" -addext extendedKeyUsage=serverAuth \
    -addext keyUsage=critical,digitalSignature -addext basicConstraints=critical,CA:FALSE \
    -keyout "$folder/kubelet.key" -out "$folder/kubelet.crt" 2>>"$LAB_DIR/log/openssl.log"
}

start_kubelet() {
  local node=$1 folder=$LAB_DIR/$1
  issue_kubelet_certificate "$node"
  kubeadm_phase kubeconfig kubelet --kubeconfig-dir "$folder" --node-name "$node"
  echo "nameserver $RESOLVER" >"$folder/resolv.conf"
  # The long cache times let a kubelet serve callers that it knows while a test has the apiserver stopped.
  cat >"$folder/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
tlsCertFile: $folder/kubelet.crt
tlsPrivateKeyFile: $folder/kubelet.key
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true, cacheTTL: 1h}
  x509: {clientCAFile: "$PKI/ca.crt"}
authorization:
  mode: Webhook
  webhook: {cacheAuthorizedTTL: 1h, cacheUnauthorizedTTL: 2s}
featureGates: {KubeletInUserNamespace: true, HostnameOverride: true}
cgroupDriver: cgroupfs
cgroupRoot: /$CGROUP/$node
failSwapOn: false
makeIPTablesUtilChains: false
volumePluginDir: /run/volume-plugins
resolvConf: $folder/resolv.conf
clusterDNS: [$(node_ip node-1)]
clusterDomain: cluster.local
maxPods: 250
syncFrequency: 10s
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
  # A container that is still starting counts as dead, so at the default of one its previous run's log can be collected.
  launch "kubelet-$node" "$node" kubelet --config "$folder/kubelet.yaml" --kubeconfig "$folder/kubelet.conf" \
    --node-ip "$(node_ip "$node")" --maximum-dead-containers-per-container 2
  await "$node to register" kubectl get node "$node"
  launch "kube-proxy-$node" "$node" kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode nftables \
    --cluster-cidr "$POD_CIDR" --conntrack-max-per-core 0 --oom-score-adj 0
}
