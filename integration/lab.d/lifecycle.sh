# shellcheck shell=bash
# Booting the bare cluster, and taking it down.

# `down` deletes the lab's folder, so the folder has to prove that it is ours.
OWNER_MARK=$LAB_DIR/.virtualcluster-lab

require_own_folder() {
  [ -e "$LAB_DIR" ] || return 0
  [[ -d $LAB_DIR && -O $LAB_DIR && (-e $OWNER_MARK || -z $(ls -A "$LAB_DIR")) ]] ||
    die "$LAB_DIR is not a lab's folder: set LAB_DIR to a new or empty folder of your own"
}

is_booted() { [ -e "$LAB_DIR/booted" ] && init_pid >/dev/null; }

boot() {
  if is_booted; then return; fi
  # Whatever a crash or a reboot left.
  down
  fetch
  say "booting Kubernetes $KUBERNETES with ${#NODES[@]} nodes in $LAB_DIR"
  mkdir -p "$LAB_DIR"/{log,processes}
  chmod 700 "$LAB_DIR"
  touch "$OWNER_MARK"
  lab_environment >"$LAB_DIR/environment"
  create_cgroups
  start_init
  inside start_cluster
  touch "$LAB_DIR/booted"
}

start_cluster() {
  local node images importing STARTING=yes
  create_links
  for node in "${NODES[@]}"; do on "$node" configure_network "$node"; done
  start_apiserver
  for_each_node start_containerd
  images=$(stock_images)
  for_each_node import_on "$images" &
  importing=$!
  start_controllers
  say "the control plane is up; starting the nodes and importing images"
  for_each_node start_kubelet
  wait "$importing"
  await "the nodes" kubectl wait node "${NODES[@]}" --for condition=Ready --timeout 10s
  await "the default ServiceAccount" kubectl get serviceaccount default
}

down() {
  local init
  ! is_inside || die "a lab cannot be taken down from inside"
  require_own_folder
  if init=$(init_pid); then
    # The kernel ends the whole PID namespace with its init, and the mounts and links go with their last process.
    kill -KILL "$init"
    await "the lab's processes to end" test ! -e "/proc/$init"
  fi
  await "the lab's cgroups to empty" remove_cgroups
  rm -rf --one-file-system "$LAB_DIR"
}

once() {
  LAB_DIR=$(mktemp -d /tmp/virtualcluster-lab.XXXXXX)
  trap 'end_once $?' EXIT
  trap 'exit 130' INT TERM HUP
  "$LAB" up
  # A shell holds a trap back until its foreground command ends, but not while it waits.
  env --default-signal=INT,QUIT "$LAB" run "$@" &
  wait $!
}

end_once() {
  local logs=$ROOT/target/lab-logs/${LAB_DIR##*.}
  trap '' INT TERM HUP PIPE
  if (($1 != 0)) && "$LAB" logs "$logs"; then say "the logs are in $logs" || true; fi
  "$LAB" down
}

describe_cluster() {
  kubectl --request-timeout 20s get nodes,pods,persistentvolumeclaims,events --all-namespaces --output wide
  kubectl --request-timeout 20s get virtualclusters --all-namespaces --output yaml
}

save_logs() {
  local node
  [ -e "$OWNER_MARK" ] || die "there is no lab in $LAB_DIR"
  mkdir -p "$1"
  cp -r "$LAB_DIR/log/." "$1"
  for node in "${NODES[@]}"; do cp -rT "$LAB_DIR/$node/var/log/pods" "$1/pods-$node" || true; done
  inside describe_cluster >"$1/cluster.txt" 2>&1 || true
}
