# shellcheck shell=bash
# Container images, assembled from local files: the lab has no registry.

# pack_image NAME ROOTFS CONFIG ARCHIVE, where CONFIG holds JSON members of the image's configuration.
pack_image() {
  local name=$1 rootfs=$2 config=$3 archive=$4 work layer
  work=$(mktemp -d "$archive.XXXXXX")
  tar -C "$rootfs" -cf "$work/layer.tar" .
  layer=$("$(debian_prefix)/bin/openssl" dgst -sha256 -r <"$work/layer.tar")
  cat >"$work/config.json" <<JSON
{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/usr/local/bin:/usr/bin:/bin"],$config},
 "rootfs":{"type":"layers","diff_ids":["sha256:${layer%% *}"]}}
JSON
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$name\"],\"Layers\":[\"layer.tar\"]}]" >"$work/manifest.json"
  tar -C "$work" -cf "$work/image.tar" config.json manifest.json layer.tar
  mv "$work/image.tar" "$archive"
  rm -r "$work"
}

# add_programs ROOTFS PROGRAM...: into /usr/local/bin, with the shared libraries that they need.
add_programs() {
  local rootfs=$1 program library
  shift
  mkdir -p "$rootfs"/{usr/local/bin,etc,tmp}
  chmod 755 "$rootfs"
  chmod 1777 "$rootfs/tmp"
  for program; do
    cp -L "$program" "$rootfs/usr/local/bin/"
    # Some Go programs need no library, but still name the loader.
    for library in /lib64/ld-linux-x86-64.so.2 $(ldd "$program" 2>/dev/null | sed -n 's|.*=> \(/[^ ]*\).*|\1|p'); do
      cp -L --parents "$library" "$rootfs"
    done
  done
}

add_busybox() {
  local busybox applet
  busybox=$(debian_prefix)/usr/bin/busybox
  install -D "$busybox" "$1/bin/busybox"
  for applet in $("$busybox" --list | grep -vx busybox); do ln -s busybox "$1/bin/$applet"; done
}

# cached_image NAME CONFIG FILL PROGRAM...: prints the archive's path. The function FILL adds to the programs.
cached_image() {
  local name=$1 config=$2 fill=$3 archive rootfs
  archive=$("$INTEGRATION/tools" cache)/images/${name##*/}
  archive=${archive%:*}-$({ echo "$@" && cat "$PARTS/images.sh"; } | digest).tar
  if [ ! -e "$archive" ]; then
    mkdir -p "${archive%/*}"
    rootfs=$(mktemp -d "$archive.XXXXXX")
    add_programs "$rootfs" "${@:4}"
    "$fill" "$rootfs"
    pack_image "$name" "$rootfs" "$config" "$archive"
    rm -r "$rootfs"
  fi
  echo "$archive"
}

move_coredns() { mv "$1/usr/local/bin/coredns" "$1/"; }

kubernetes_images() {
  local prefix program
  prefix=$(kubernetes_prefix "$1")
  for program in kube-apiserver kube-controller-manager kube-scheduler; do
    cached_image "lab.local/$program:v$1" "\"Cmd\":[\"$program\"]" true "$prefix/bin/$program"
  done
}

stock_images() {
  local conda kubectl
  conda=$(conda_prefix) kubectl=$(kubernetes_prefix "$KUBERNETES")/bin/kubectl
  cached_image lab.local/pause:1 '"Cmd":["sleep","2147483647"]' add_busybox
  cached_image lab.local/busybox:1 '"Cmd":["sh"]' add_busybox
  cached_image lab.local/kubectl:1 '"Cmd":["sh"]' add_busybox "$kubectl"
  cached_image lab.local/etcd:1 '"Cmd":["etcd"]' true "$conda"/bin/etcd{,ctl}
  cached_image lab.local/coredns:1 '"Entrypoint":["/coredns"]' move_coredns "$conda/bin/coredns"
  kubernetes_images "$KUBERNETES"
}

# import_on NODE ARCHIVES, one to a line.
import_on() {
  local archive
  while read -r archive; do
    (exec_on "$1" ctr --namespace k8s.io images import "$archive") >/dev/null
  done <<<"$2"
}

# import_folder NAME ROOTFS CMD_JSON
import_folder() {
  local archive=$LAB_DIR/image-$BASHPID.tar
  [ -d "$2" ] || die "$2 is not a folder"
  jq -e 'type == "array"' <<<"$3" >/dev/null 2>&1 || die "the command must be a JSON array, such as [\"sh\"], not $3"
  pack_image "$1" "$2" "\"Cmd\":$3" "$archive"
  for_each_node import_on "$archive"
  rm "$archive"
}

add_kubernetes() {
  local archives
  archives=$(kubernetes_images "$1")
  for_each_node import_on "$archives"
  echo "$(kubernetes_prefix "$1")/bin"
}
