# From a list of claims, volumes and classes: the stand-in provisioner's next steps, one to a line.
def provisioner: "lab.local/folder";
def by_name($kind): [.items[] | select(.kind == $kind) | {key: .metadata.name, value: .}] | from_entries;
def selected_node: .metadata.annotations["volume.kubernetes.io/selected-node"];

def volume_for($class): "pvc-\(.metadata.uid)" as $name | {
  apiVersion: "v1",
  kind: "PersistentVolume",
  metadata: {name: $name, annotations: {"pv.kubernetes.io/provisioned-by": provisioner}},
  spec: {
    accessModes: .spec.accessModes,
    capacity: {storage: .spec.resources.requests.storage},
    claimRef: ({apiVersion, kind} + (.metadata | {namespace, name, uid})),
    hostPath: {path: "\($folder)/\($name)", type: "Directory"},
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [
      {key: "kubernetes.io/hostname", operator: "In", values: [selected_node // ("node-1", "node-2")]}
    ]}]}},
    persistentVolumeReclaimPolicy: $class.reclaimPolicy,
    storageClassName: $class.metadata.name
  }
};

by_name("StorageClass") as $classes
| (by_name("PersistentVolume")
  | map_values(select(.metadata.annotations["pv.kubernetes.io/provisioned-by"] == provisioner))) as $volumes
| (
  $volumes[]
  | select(.status.phase == "Released" and .spec.persistentVolumeReclaimPolicy == "Delete")
  | "delete \(.metadata.name)"
), (
  .items[]
  | select(.kind == "PersistentVolumeClaim" and .metadata.deletionTimestamp == null)
  | $classes[.spec.storageClassName // ""] as $class
  | .spec.resources.requests.storage as $size
  | if .spec.volumeName == null then
      select($class.provisioner == provisioner and $volumes["pvc-\(.metadata.uid)"] == null)
      # Kubernetes sets this once it has found no existing volume, and has picked a node if the class waits for one.
      | select(.metadata.annotations["volume.kubernetes.io/storage-provisioner"] == provisioner)
      | volume_for($class)
      | "create \(.metadata.name) \(tojson)"
    else
      select(.status.phase == "Bound" and .spec.volumeName == "pvc-\(.metadata.uid)" and $volumes[.spec.volumeName])
      | select(.status.capacity.storage != $size)
      | "resize \(.spec.volumeName) \(.metadata.namespace) \(.metadata.name) \($size)"
    end
)
