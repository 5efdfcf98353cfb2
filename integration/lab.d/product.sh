# shellcheck shell=bash
# VirtualCluster itself: building it, its image, and the chart.

NAMESPACE=vc-system
PRODUCT_IMAGE=lab.local/virtualcluster
declare -A BINARIES=([manager]=vc-manager [syncer]=vc-syncer [vn-agent]=vn-agent [kata-routes]=kata-routes
  [gateway]=vc-gateway [kubectl-vc]=kubectl-vc)
declare -A WORKLOADS=([manager]=deployment/vc-manager [syncer]=deployment/vc-syncer [vn-agent]=daemonset/vn-agent
  [kata-routes]=daemonset/kata-routes [gateway]=deployment/vc-gateway)

binary_folder() {
  local target
  target=$(realpath -m "${CARGO_TARGET_DIR:-$ROOT/target}")
  case ${LAB_PROFILE:-dev} in
    dev | debug) echo "$target/debug" ;;
    release) echo "$target/release" ;;
    *) die "LAB_PROFILE is dev or release, not '$LAB_PROFILE'" ;;
  esac
}

# build COMPONENT...
build() {
  local folder component arguments=()
  folder=$(binary_folder)
  [ "${folder##*/}" = debug ] || arguments+=(--release)
  for component; do
    [ -n "${BINARIES[$component]:-}" ] || die "there is no component '$component', only: ${!BINARIES[*]}"
    arguments+=(--bin "${BINARIES[$component]}")
  done
  # --workspace gives the dependencies the same features whichever binaries are asked for.
  [ "${LAB_BUILD:-1}" = 0 ] || (cd "$ROOT" && cargo build --workspace --target-dir "${folder%/*}" "${arguments[@]}")
  for component; do
    [ -x "$folder/${BINARIES[$component]}" ] || die "$folder/${BINARIES[$component]} has not been built"
  done
}

# Prints the components whose binaries differ from those in the image, and puts that right.
refresh_image() {
  local rootfs=$LAB_DIR/product component binary changed=()
  for component in "${!WORKLOADS[@]}"; do
    binary=${BINARIES[$component]}
    if [ -e "$LAB_BIN/$binary" ] && ! cmp -s "$LAB_BIN/$binary" "$rootfs/usr/local/bin/$binary"; then
      add_programs "$rootfs" "$LAB_BIN/$binary"
      changed+=("$component")
    fi
  done
  ((${#changed[@]} == 0)) || import_folder "$PRODUCT_IMAGE:dev" "$rootfs" '["vc-manager","--help"]'
  echo "${changed[@]}"
}

is_installed() { helm status virtualcluster --namespace "$NAMESPACE" >/dev/null 2>&1; }

# shellcheck disable=SC2120 # `lab install` passes arguments.
install_chart() {
  local chart=$ROOT/deploy/chart file values=()
  for file in "$INTEGRATION"/*/lab-values.yaml; do values+=(--values "$file"); done
  [ "$LAB_PROFILE" = release ] || values+=(--set clusterVersion.goGC=200)
  # helm creates CRDs, but never updates them.
  if [ -d "$chart/crds" ] && is_installed; then
    kubectl apply --server-side --force-conflicts -f "$chart/crds" >/dev/null
  fi
  helm upgrade --install virtualcluster "$chart" --namespace "$NAMESPACE" --create-namespace --force-conflicts \
    --reset-values --set "image.repository=$PRODUCT_IMAGE,image.tag=dev" "${values[@]}" "$@" >/dev/null
}

await_rollout() {
  say "waiting for $1"
  if ! kubectl --namespace "$NAMESPACE" rollout status "$1" --timeout 300s >/dev/null; then
    kubectl --namespace "$NAMESPACE" get pods --output wide >&2
    kubectl --namespace "$NAMESPACE" logs "$1" --tail 20 >&2 || true
    die "$1 did not become ready"
  fi
}

await_product() {
  local workloads workload
  workloads=$(kubectl --namespace "$NAMESPACE" get deployments,daemonsets --output name)
  for workload in $workloads; do await_rollout "$workload"; done
}

# deploy [COMPONENT...]: restarts the components named, or else those whose binaries changed.
deploy() {
  local changed existing addon component
  changed=$(refresh_image)
  for addon in "$INTEGRATION"/*/lab-addon; do "$addon"; done
  existing=$(kubectl --namespace "$NAMESPACE" get deployments,daemonsets --output name)
  say "installing the chart"
  install_chart
  (($# == 0)) || changed=$*
  for component in $changed; do
    if grep -qxF "${WORKLOADS[$component]:-none}" <<<"${existing//.apps/}"; then
      kubectl --namespace "$NAMESPACE" rollout restart "${WORKLOADS[$component]}" >/dev/null
    fi
  done
}

up() {
  local prepare
  preflight
  require_own_folder
  if is_booted && ! grep -qxF "$(printf 'export LAB_BIN=%q' "$(binary_folder)")" "$LAB_DIR/environment"; then
    die "the lab in $LAB_DIR runs another build than $(binary_folder): take it down first"
  fi
  fetch &
  build "${!BINARIES[@]}"
  wait $!
  for prepare in "$INTEGRATION"/*/prepare; do "$prepare"; done
  boot
  inside deploy
  inside await_product
  say "ready"
}

reload() {
  local component
  is_booted || die "no lab is running in $LAB_DIR: start one with '$LAB up' or '$LAB boot'"
  LAB_PROFILE=$(exec_on node-1 printenv LAB_PROFILE) build "$@"
  inside deploy "$@"
  for component; do
    [ -z "${WORKLOADS[$component]:-}" ] || inside await_rollout "${WORKLOADS[$component]}"
  done
}
