# shellcheck shell=bash
# Making and entering the lab's namespaces. All of the lab shares one PID namespace, so it ends with its init.
# The control plane and node-1 share init's network, mount and UTS namespaces; node-2 has its own.

is_inside() { [ -e "$INSIDE_MARK" ] && [ "$(<"$INSIDE_MARK")" = "$LAB_DIR" ]; }

# Prints the PID of the lab's init as the caller sees it, and fails if there is none.
init_pid() {
  local parent
  if is_inside; then
    echo 1
    return
  fi
  parent=$(cat "$LAB_DIR/pid" 2>/dev/null) || return
  # After a reboot the number may be someone else's.
  grep -qszxF "$LAB_DIR" "/proc/$parent/cmdline" && pgrep --parent "$parent"
}

start_init() {
  (
    close_inherited_descriptors
    exec setsid unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc "$LAB" call init "$LAB_DIR"
  ) </dev/null >"$LAB_DIR/log/init.log" 2>&1 &
  echo $! >"$LAB_DIR/pid"
  until [ -e "$LAB_DIR/node-1/isolated" ]; do
    kill -0 $! 2>/dev/null || die "could not make the namespaces: $(<"$LAB_DIR/log/init.log")"
    sleep 0.1
  done
}

init() {
  cd /
  unshare --net --mount --uts "$LAB" call hold_namespaces node-2 &
  until [ -e "$LAB_DIR/node-2/isolated" ]; do
    kill -0 $!
    sleep 0.1
  done
  hold_namespaces node-1
}

hold_namespaces() {
  local node=$1 path
  echo "$node" >/proc/sys/kernel/hostname
  mount -t tmpfs -o mode=755 run /run
  echo "$LAB_DIR" >"$INSIDE_MARK"
  # Kubernetes insists on some paths below these two. An overlay keeps even their mount points off the host.
  for path in /var/lib /var/log; do
    mkdir -p "/run/overlay$path"/{upper,work}
    mount -t overlay -o "lowerdir=$path,upperdir=/run/overlay$path/upper,workdir=/run/overlay$path/work" overlay "$path"
  done
  for path in /var/lib/{kubelet,cni,containerd} /var/log/{pods,containers}; do
    mkdir -p "$path" "$LAB_DIR/$node$path"
    mount --bind "$LAB_DIR/$node$path" "$path"
  done
  # A kubelet would change the host's overcommit and panic settings, so it gets copies to write to.
  for path in /proc/sys/{vm/{overcommit_memory,panic_on_oom},kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}}; do
    mkdir -p "/run${path%/*}"
    cat "$path" >"/run$path"
    mount --bind "/run$path" "$path"
  done
  # A mount of its own from the start, so that `ip netns add` does not put one over what a pod has mounted.
  mkdir /run/netns
  mount -t tmpfs -o mode=755 netns /run/netns
  mount --make-rshared /
  echo $$ >"$LAB_DIR/$node/pid"
  touch "$LAB_DIR/$node/isolated"
  # A waiting shell reaps the orphans that init inherits.
  sleep infinity &
  wait $!
}

# exec_on NODE CMD...: replaces the calling shell.
exec_on() {
  local node=$1 init
  shift
  init=$(init_pid) || die "no lab is running in $LAB_DIR: start one with '$LAB up'"
  [ -e "$LAB_DIR/$node/pid" ] || die "there is no node '$node', only ${NODES[*]}"
  if ! is_inside; then
    # shellcheck source=/dev/null
    . "$LAB_DIR/environment"
    # The node's PID means something only in the lab's PID namespace, so enter that first.
    exec nsenter --target "$init" --mount --pid --ipc --wdns="$PWD" "$LAB" node "$node" "$@"
  fi
  exec nsenter --target "$(<"$LAB_DIR/$node/pid")" --net --mount --uts --wdns="$PWD" "$@"
}

# on NODE FUNCTION ARG...: calls one of the lab's functions there.
on() { (exec_on "$1" "$LAB" call "${@:2}"); }

inside() { on node-1 "$@"; }
