# shellcheck shell=bash
# What a workload sees of its cluster.

case_cluster_ip_in_the_create_reply_works() {
  web w; pod p 'sleep 600'
  created=$(k expose pod w --port 80 --target-port 8080 -o 'jsonpath={.spec.clusterIP}')
  applied=$(k expose pod w --name applied --port 80 --target-port 8080 --dry-run=client -o yaml |
    k apply --server-side -f - -o 'jsonpath={.spec.clusterIP}')
  soon w fetch p "$created"; soon w fetch p "$applied"; soon w fetch p applied
  is "$created $applied" "$(field service/w .spec.clusterIP) $(field service/applied .spec.clusterIP)"
}

case_stateful_peers_find_each_other() {
  k apply -f - <<YAML
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {clusterIP: None, selector: {app.kubernetes.io/name: db}, ports: [{port: 8080}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  replicas: 2
  selector: {matchLabels: {app.kubernetes.io/name: db}}
  template:
    metadata: {labels: {app.kubernetes.io/name: db}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - {name: db, image: "$IMAGE", command: [sh, -c, "hostname -f >/tmp/index.html; httpd -f -p 8080 -h /tmp"]}
YAML
  k rollout status statefulset/db --timeout 180s
  soon "db-1.db.$NS.svc.cluster.local" fetch db-0 db-1.db:8080
}

case_service_selects_by_recommended_labels() {
  web w; pod p 'sleep 600'
  k label pod w app.kubernetes.io/name=shop
  k expose pod w --name shop --port 8080 --selector app.kubernetes.io/name=shop
  soon w fetch p shop:8080
}

case_endpoints_may_precede_their_service() {
  web w; pod p 'sleep 600'
  k apply -f - <<YAML
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: manual-1, labels: {kubernetes.io/service-name: manual}}
addressType: IPv4
ports: [{name: "", port: 8080}]
endpoints: [{addresses: ["$(field pod/w .status.podIP)"]}]
YAML
  sleep 3
  k apply -f - <<<'{"apiVersion":"v1","kind":"Service","metadata":{"name":"manual"},"spec":{"ports":[{"port":8080}]}}'
  soon w fetch p manual:8080
}

case_in_cluster_client_reaches_its_own_apiserver() {
  IMAGE=$KUBECTL_IMAGE pod p 'sleep 600'
  k create role reader --verb get --resource pods
  k create rolebinding reader --role reader --serviceaccount "$NS:default"
  soon "$(field pod/p .metadata.uid)" k exec p -- kubectl get pod p -o 'jsonpath={.metadata.uid}'
  dir=/var/run/secrets/kubernetes.io/serviceaccount
  is "$NS" "$(k exec p -- sh -c "kubectl --server https://kubernetes.default.svc --certificate-authority $dir/ca.crt \
    --token \$(cat $dir/token) -n \$(cat $dir/namespace) get pod p -o 'jsonpath={.metadata.namespace}'")"
}

case_projected_token_keeps_audience_and_lifetime() {
  pod p 'sleep 600' '{"containers":[{"name":"p","volumeMounts":[{"name":"t","mountPath":"/t"}]}],"volumes":[{"name":"t",
    "projected":{"sources":[{"serviceAccountToken":{"path":"token","audience":"vault","expirationSeconds":600}}]}}]}'
  claims=$(k exec p -- cat /t/token | jq -R 'split(".")[1] | gsub("-";"+") | gsub("_";"/") | @base64d | fromjson')
  is "vault 600 $(field pod/p .metadata.uid)" \
    "$(jq -r '"\(.aud[0]) \(.exp - .iat) \(.["kubernetes.io"].pod.uid)"' <<<"$claims")"
}

case_downward_api_shows_the_pod_as_its_owner_sees_it() {
  pod p 'sleep 600' '{"containers":[{"name":"p","volumeMounts":[{"name":"d","mountPath":"/d"}],
    "env":[{"name":"NS","valueFrom":{"fieldRef":{"fieldPath":"metadata.namespace"}}}]}],
    "volumes":[{"name":"d","downwardAPI":{"items":[{"path":"uid","fieldRef":{"fieldPath":"metadata.uid"}},
      {"path":"labels","fieldRef":{"fieldPath":"metadata.labels"}}]}}]}'
  # shellcheck disable=SC2016 # The pod's shell expands it.
  is "$NS $(field pod/p .metadata.uid)" "$(k exec p -- sh -c 'echo $NS $(cat /d/uid)')"
  k label pod p run- stage=two
  soon 'stage="two"' k exec p -- cat /d/labels
}

case_dns_options_merge() {
  pod p 'sleep 600' '{"dnsConfig":{"options":[{"name":"ndots","value":"2"},{"name":"edns0"}]}}'
  k exec p -- cat /etc/resolv.conf >resolv
  is 'edns0 ndots:2' "$(sed -n 's/^options //p' resolv | xargs -n 1 | sort | xargs)"
  is "$NS.svc.cluster.local" "$(awk '/^search/ {print $2}' resolv)"
}

case_readiness_gate_is_kept() {
  start p 'sleep 600' '{"readinessGates":[{"conditionType":"example.com/warm"}]}'
  soon Running field pod/p .status.phase
  for status in True False; do
    k patch pod p --subresource status -p '{"status":{"conditions":[{"type":"example.com/warm","status":"'$status'"}]}}'
    soon $status field pod/p '.status.conditions[?(@.type=="Ready")].status'
  done
}

case_recreated_pod_survives_its_predecessors() {
  for round in $(seq 10); do
    k delete pod p --force --grace-period 0 --ignore-not-found
    start p "echo $round; sleep 600"
  done
  soon 10 k logs p; sleep 5
  is 'Running 10' "$(field pod/p .status.phase) $(k logs p)"
}
