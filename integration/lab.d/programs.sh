# shellcheck shell=bash
# What the lab needs of the machine, and the programs that it brings along.

preflight() {
  local missing=() program
  [ "$(uname -s)" = Linux ] || die "this is $(uname -s), and the lab needs Linux: use a Linux virtual machine"
  [ "$(uname -m)" = x86_64 ] || missing+=("an x86-64 processor, not $(uname -m)")
  if [ "$(id -u)" != 0 ]; then
    missing+=("root, to make namespaces and cgroups: try sudo -E env \"PATH=\$PATH\" make ...")
  elif command -v unshare >/dev/null && ! unshare --net --mount true 2>/dev/null; then
    missing+=("the right to make namespaces: a container has to be privileged")
  fi
  command -v micromamba >/dev/null ||
    missing+=("micromamba, to fetch Kubernetes: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html")
  command -v apt-get >/dev/null || missing+=("apt-get, to fetch containerd: use Debian or a relative")
  [ "${LAB_BUILD:-1}" = 0 ] || command -v cargo >/dev/null || missing+=("cargo: https://rustup.rs")
  for program in unshare nsenter flock setsid pgrep; do
    command -v $program >/dev/null || missing+=("$program, from util-linux or procps")
  done
  ! command -v nsenter >/dev/null || [[ $(nsenter --help) == *--wdns* ]] ||
    missing+=("util-linux 2.38 or later, as in Debian 12 and Ubuntu 24.04")
  ((${#missing[@]})) || return 0
  printf 'lab: this machine lacks %s\n' "${missing[@]}" >&2
  exit 1
}

debian_prefix() {
  "$INTEGRATION/tools" debian lab containerd runc containernetworking-plugins nftables iptables conntrack iproute2 \
    busybox-static jq curl openssl
}

conda_prefix() { "$INTEGRATION/tools" conda lab etcd coredns kubernetes-helm; }

kubernetes_prefix() { "$INTEGRATION/tools" conda "kubernetes-$1" kubernetes-{server,node,client}="$1"; }

fetch() {
  debian_prefix >/dev/null &
  kubernetes_prefix "$KUBERNETES" >/dev/null
  conda_prefix >/dev/null
  wait $!
  stock_images >/dev/null
}

# Prints the variables that everything inside the lab runs with.
lab_environment() {
  local debian conda kubernetes binaries
  debian=$(debian_prefix) conda=$(conda_prefix) kubernetes=$(kubernetes_prefix "$KUBERNETES")
  binaries=$(binary_folder)
  printf 'export %s=%q\n' \
    LAB_PROFILE "${LAB_PROFILE:-dev}" \
    LAB_BIN "$binaries" \
    LAB_DEBIAN "$debian" \
    VC_CACHE "$("$INTEGRATION/tools" cache)" \
    KUBECONFIG "$LAB_DIR/super-admin.conf" \
    KUBECACHEDIR "$LAB_DIR/cache/kubectl" \
    HELM_CACHE_HOME "$LAB_DIR/cache/helm" \
    CARGO_NET_OFFLINE true
  # Tests are short of CPU, not of memory. Benchmarks run release builds, and leave Go's collector as it is.
  [ "${binaries##*/}" = release ] || echo 'export GOGC=300'
  # shellcheck disable=SC2016 # PATH is the caller's, at the time of the call.
  printf 'export PATH=%q:"$PATH":/usr/sbin:/sbin\n' "$binaries:$kubernetes/bin:$conda/bin:$debian/bin"
  echo 'unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY'
}
