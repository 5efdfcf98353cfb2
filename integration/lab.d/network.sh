# shellcheck shell=bash
# Two links join the nodes: eth0 carries node and pod traffic, and vpc carries the pods of RuntimeClass kata,
# which hang on it directly and so never meet a node's netfilter rules.

# shellcheck disable=SC2034
POD_CIDR=10.244.0.0/16 SERVICE_CIDR=10.96.0.0/16
# The nodes' DNS resolver, a stand-in for the outside that knows one name.
RESOLVER=10.99.0.53

node_ip() { echo "10.99.0.${1#node-}"; }
node_pod_cidr() { echo "10.244.${1#node-}.0/24"; }
node_vpc_ip() { echo "10.200.0.${1#node-}"; }

create_links() {
  local link
  for link in eth0 vpc; do ip link add "$link" type veth peer name "$link" netns "$(<"$LAB_DIR/node-2/pid")"; done
}

configure_network() {
  local node=$1 other link
  echo 1 >/proc/sys/net/ipv4/ip_forward
  ip link add vpc-node link vpc type macvlan mode bridge
  ip address add "$(node_ip "$node")/24" dev eth0
  [ "$node" != node-1 ] || ip address add "$RESOLVER/24" dev eth0
  ip address add "$(node_vpc_ip "$node")/24" dev vpc-node
  for link in lo eth0 vpc vpc-node; do ip link set "$link" up; done
  # A dead end: a ClusterIP needs some route before it is translated.
  ip route add default dev eth0
  for other in "${NODES[@]}"; do
    [ "$other" = "$node" ] || ip route add "$(node_pod_cidr "$other")" via "$(node_ip "$other")"
  done
}

write_cni_configuration() {
  local node=$1 other gateway routes='' first=$((${1#node-} * 120 - 110))
  mkdir -p "$LAB_DIR/$node"/{cni,cni-vpc}
  cat >"$LAB_DIR/$node/cni/10-lab.conflist" <<JSON
{"cniVersion":"1.0.0","name":"lab","plugins":[{"type":"ptp","ipMasq":false,
  "ipam":{"type":"host-local","subnet":"$(node_pod_cidr "$node")","routes":[{"dst":"0.0.0.0/0"}]}}]}
JSON
  for other in "${NODES[@]}"; do
    gateway=$(node_vpc_ip "$other")
    routes+="{\"dst\":\"$(node_pod_cidr "$other")\",\"gw\":\"$gateway\"},"
    routes+="{\"dst\":\"$(node_ip "$other")/32\",\"gw\":\"$gateway\"},"
  done
  # Nobody has the default gateway's address, so ClusterIPs lead nowhere.
  cat >"$LAB_DIR/$node/cni-vpc/10-vpc.conflist" <<JSON
{"cniVersion":"1.0.0","name":"vpc","plugins":[{"type":"macvlan","master":"vpc","mode":"bridge",
  "ipam":{"type":"host-local","subnet":"10.200.0.0/24","rangeStart":"10.200.0.$first",
    "rangeEnd":"10.200.0.$((first + 119))","routes":[$routes{"dst":"0.0.0.0/0","gw":"10.200.0.254"}]}}]}
JSON
}
