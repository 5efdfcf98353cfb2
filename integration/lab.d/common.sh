# shellcheck shell=bash disable=SC2034
# Names and helpers that every part of the lab uses.

shopt -s inherit_errexit nullglob
umask 022

INTEGRATION=${LAB%/*}
ROOT=${INTEGRATION%/*}
# Each node's private /run holds this file, which names the lab's folder.
INSIDE_MARK=/run/virtualcluster-lab
[ -n "${LAB_DIR:-}" ] || [ ! -e $INSIDE_MARK ] || LAB_DIR=$(<$INSIDE_MARK)
LAB_DIR=$(realpath -m "${LAB_DIR:-/tmp/virtualcluster-lab}")
export LAB_DIR
PKI=$LAB_DIR/pki
KUBERNETES=1.34.3
NODES=(node-1 node-2)

say() { echo "lab: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# await WHAT CMD...: while the cluster is STARTING, also gives up as soon as one of its processes ends.
await() {
  local what=$1 deadline=$((SECONDS + 300)) output
  shift
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || die "timed out waiting for $what: $output (logs are in $LAB_DIR/log)"
    [ -z "${STARTING:-}" ] || require_all_running
    sleep 0.3
  done
}

# Prints a short, stable name for its input.
digest() { sha256sum | cut -c1-12; }

# for_each_node FUNCTION ARG...: calls FUNCTION NODE ARG... for all nodes at once.
for_each_node() {
  local node job jobs=()
  for node in "${NODES[@]}"; do
    "$1" "$node" "${@:2}" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}
