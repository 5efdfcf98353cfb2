# shellcheck shell=bash
# The super cluster's control plane and DNS, as plain processes on node-1.

kubeadm_phase() {
  kubeadm init phase "$@" --cert-dir "$PKI" --kubernetes-version "$KUBERNETES" \
    --apiserver-advertise-address "$(node_ip node-1)" >>"$LAB_DIR/log/kubeadm.log"
}

start_apiserver() {
  local name
  for name in ca apiserver-kubelet-client front-proxy-ca front-proxy-client; do
    kubeadm init phase certs "$name" --cert-dir "$PKI" --kubernetes-version "$KUBERNETES" >>"$LAB_DIR/log/kubeadm.log"
  done
  openssl genrsa -out "$PKI/sa.key" 2048
  kubeadm_phase certs apiserver --service-cidr "$SERVICE_CIDR"
  # /run is in memory, and lasts as long as the lab.
  launch etcd node-1 etcd --data-dir /run/etcd --quota-backend-bytes 4000000000
  launch apiserver node-1 kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$(node_ip node-1)" --service-cluster-ip-range "$SERVICE_CIDR" --allow-privileged \
    --feature-gates HostnameOverride=true \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --client-ca-file "$PKI/ca.crt" \
    --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --kubelet-certificate-authority "$PKI/ca.crt" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$PKI/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$PKI/apiserver-kubelet-client.key" \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$PKI/sa.key" --service-account-signing-key-file "$PKI/sa.key" \
    --requestheader-client-ca-file "$PKI/front-proxy-ca.crt" --requestheader-allowed-names front-proxy-client \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
    --requestheader-extra-headers-prefix X-Remote-Extra- \
    --proxy-client-cert-file "$PKI/front-proxy-client.crt" --proxy-client-key-file "$PKI/front-proxy-client.key"
  for name in super-admin controller-manager scheduler; do
    kubeadm_phase kubeconfig "$name" --kubeconfig-dir "$LAB_DIR"
  done
}

start_controllers() {
  await "the apiserver" kubectl get --raw /readyz
  kubectl create clusterrolebinding lab-kubelet-client --clusterrole system:kubelet-api-admin \
    --user kube-apiserver-kubelet-client >/dev/null
  # The default of 20 to 50 requests a second would be all that a benchmark measures.
  launch controller-manager node-1 kube-controller-manager --kubeconfig "$LAB_DIR/controller-manager.conf" \
    --leader-elect=false --kube-api-qps 500 --kube-api-burst 1000 --use-service-account-credentials \
    --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/sa.key" \
    --cluster-signing-cert-file "$PKI/ca.crt" --cluster-signing-key-file "$PKI/ca.key" \
    --flex-volume-plugin-dir /run/volume-plugins
  launch scheduler node-1 kube-scheduler --kubeconfig "$LAB_DIR/scheduler.conf" \
    --leader-elect=false --kube-api-qps 500 --kube-api-burst 1000
  cat >"$LAB_DIR/Corefile" <<CONF
.:53 {
  bind $RESOLVER
  hosts {
    192.0.2.80 outside.example
  }
}
.:53 {
  bind $(node_ip node-1)
  kubernetes cluster.local in-addr.arpa {
    kubeconfig "$KUBECONFIG" $(kubectl config current-context)
  }
}
CONF
  launch coredns node-1 coredns -conf "$LAB_DIR/Corefile"
  kubectl apply --server-side -f "$PARTS/classes.yaml" >/dev/null
  launch provisioner node-1 "$PARTS/provisioner" "$LAB_DIR/volumes"
}
