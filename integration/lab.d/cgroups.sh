# shellcheck shell=bash
# Each lab's pods live below one cgroup of its own, with a child per node.

CGROUP=virtualcluster-lab-$(digest <<<"$LAB_DIR")

cgroup_hierarchies() {
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    echo /sys/fs/cgroup
  else
    find /sys/fs/cgroup -mindepth 1 -maxdepth 1 -type d
  fi
}

# prepare_cgroup PARENT NAME
prepare_cgroup() {
  local controller file
  mkdir -p "$1/$2"
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    # v2: a cgroup has only the controllers that its parent hands down.
    for controller in cpu cpuset io memory pids hugetlb; do
      grep -qw $controller "$1/cgroup.controllers" || continue
      echo "+$controller" >"$1/cgroup.subtree_control" ||
        die "cannot enable the $controller controller below $1; in a container, use the host's cgroup namespace"
    done
  elif [ -e "$1/cpuset.cpus" ]; then
    # v1: a new cpuset is empty, and takes no process.
    for file in cpuset.cpus cpuset.mems; do cat "$1/$file" >"$1/$2/$file"; done
  fi
}

create_cgroups() {
  local hierarchy node
  for hierarchy in $(cgroup_hierarchies); do
    prepare_cgroup "$hierarchy" "$CGROUP"
    for node in "${NODES[@]}"; do prepare_cgroup "$hierarchy/$CGROUP" "$node"; done
  done
}

remove_cgroups() {
  local hierarchy
  for hierarchy in $(cgroup_hierarchies); do
    [ ! -d "$hierarchy/$CGROUP" ] || find "$hierarchy/$CGROUP" -depth -type d -delete || return
  done
}
