{{/* What the pod of every component has. Takes the clusterVersion values. */}}
{{- define "vc.controlPlanePod" -}}
enableServiceLinks: false
terminationGracePeriodSeconds: 15
securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
{{- with .nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- with .Values.clusterVersion }}
{{- if .enabled }}
# The manager issues the Secrets mounted here, and adds the flags that differ between tenants (docs/tenants.md).
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: ClusterVersion
metadata:
  name: default
spec:
  etcd:
    metadata: {name: etcd}
    service:
      metadata: {name: etcd}
      # A ClusterIP, so that the apiserver starts without DNS.
      spec:
        selector: {component-name: etcd}
        publishNotReadyAddresses: true
        ports: [{name: client, port: 2379}]
    statefulset:
      metadata: {name: etcd}
      spec:
        replicas: 1
        serviceName: etcd-peers
        podManagementPolicy: Parallel
        selector:
          matchLabels: {component-name: etcd}
        template:
          metadata:
            labels: {component-name: etcd}
          spec:
            {{- include "vc.controlPlanePod" . | nindent 12 }}
            containers:
              - name: etcd
                image: {{ .etcd.image | quote }}
                command: [etcd]
                args:
                  - --name=etcd-0
                  - --data-dir=/var/lib/etcd/data
                  - --listen-client-urls=https://0.0.0.0:2379
                  - --advertise-client-urls=https://etcd:2379
                  - --cert-file=/pki/tls.crt
                  - --key-file=/pki/tls.key
                  - --trusted-ca-file=/pki/ca.crt
                  - --client-cert-auth
                  - --initial-cluster=etcd-0=https://127.0.0.1:2380
                  - --initial-advertise-peer-urls=https://127.0.0.1:2380
                  - --listen-peer-urls=https://127.0.0.1:2380
                  - --peer-cert-file=/pki/tls.crt
                  - --peer-key-file=/pki/tls.key
                  - --peer-trusted-ca-file=/pki/ca.crt
                  - --peer-client-cert-auth
                  - --listen-metrics-urls=http://0.0.0.0:2381
                  - --enable-grpc-gateway=false
                  {{- range .etcd.extraArgs }}
                  - {{ quote . }}
                  {{- end }}
                startupProbe:
                  httpGet: {path: /health, port: 2381}
                  periodSeconds: 1
                  timeoutSeconds: 5
                  failureThreshold: 600
                # Not /health: it fails on a full database, which no restart mends.
                livenessProbe:
                  tcpSocket: {port: 2381}
                  periodSeconds: 30
                  timeoutSeconds: 15
                resources: {{ toJson .etcd.resources }}
                securityContext:
                  {{- include "vc.restricted" . | nindent 18 }}
                volumeMounts:
                  - {name: data, mountPath: /var/lib/etcd}
                  - {name: pki, mountPath: /pki}
            volumes:
              - {name: pki, secret: {secretName: etcd-server}}
        volumeClaimTemplates:
          - metadata: {name: data}
            spec:
              accessModes: [ReadWriteOnce]
              {{- with .etcd.storage.className }}
              storageClassName: {{ quote . }}
              {{- end }}
              resources:
                requests: {storage: {{ quote .etcd.storage.size }}}
  apiServer:
    metadata: {name: apiserver}
    service:
      metadata: {name: apiserver-svc}
      spec:
        type: {{ .apiServer.serviceType }}
        selector: {component-name: apiserver}
        ports: [{name: api, port: 6443}]
    statefulset:
      metadata: {name: apiserver}
      spec:
        replicas: 1
        serviceName: apiserver-svc
        podManagementPolicy: Parallel
        selector:
          matchLabels: {component-name: apiserver}
        template:
          metadata:
            labels: {component-name: apiserver}
          spec:
            {{- include "vc.controlPlanePod" . | nindent 12 }}
            containers:
              - name: apiserver
                image: {{ .apiServer.image | quote }}
                command: [kube-apiserver]
                args:
                  - --advertise-address=$(POD_IP)
                  - --tls-cert-file=/pki/serving/tls.crt
                  - --tls-private-key-file=/pki/serving/tls.key
                  - --client-ca-file=/pki/serving/ca.crt
                  - --authorization-mode=RBAC
                  - --etcd-cafile=/pki/etcd/ca.crt
                  - --etcd-certfile=/pki/etcd/tls.crt
                  - --etcd-keyfile=/pki/etcd/tls.key
                  - --kubelet-client-certificate=/pki/kubelet/tls.crt
                  - --kubelet-client-key=/pki/kubelet/tls.key
                  - --service-account-key-file=/pki/service-account/tls.crt
                  - --service-account-signing-key-file=/pki/service-account/tls.key
                  - --proxy-client-cert-file=/pki/front-proxy/tls.crt
                  - --proxy-client-key-file=/pki/front-proxy/tls.key
                  - --requestheader-client-ca-file=/pki/front-proxy/ca.crt
                  - --requestheader-allowed-names=front-proxy-client
                  - --requestheader-username-headers=X-Remote-User
                  - --requestheader-group-headers=X-Remote-Group
                  - --requestheader-extra-headers-prefix=X-Remote-Extra-
                  # What may run is the syncer's decision.
                  - --allow-privileged=true
                  - --profiling=false
                  # Open watches would otherwise hold up every restart.
                  - --shutdown-watch-termination-grace-period=2s
                  - --shutdown-send-retry-after=true
                  {{- range .apiServer.extraArgs }}
                  - {{ quote . }}
                  {{- end }}
                env:
                  - name: POD_IP
                    valueFrom: {fieldRef: {fieldPath: status.podIP}}
                ports: [{name: api, containerPort: 6443}]
                startupProbe:
                  httpGet: {scheme: HTTPS, path: /readyz, port: api}
                  periodSeconds: 1
                  timeoutSeconds: 5
                  failureThreshold: 600
                readinessProbe:
                  httpGet: {scheme: HTTPS, path: /readyz, port: api}
                  periodSeconds: 5
                  timeoutSeconds: 15
                  failureThreshold: 4
                livenessProbe:
                  httpGet: {scheme: HTTPS, path: "/livez?exclude=etcd", port: api}
                  periodSeconds: 30
                  timeoutSeconds: 15
                  failureThreshold: 4
                resources: {{ toJson .apiServer.resources }}
                {{- /* The published kube-apiserver has this file capability, and can't be executed without it. */}}
                {{- $capabilities := dict "capabilities" (dict "add" (list "NET_BIND_SERVICE")) }}
                securityContext: {{ include "vc.restricted" . | fromYaml | merge $capabilities | toJson }}
                volumeMounts:
                  - {name: serving, mountPath: /pki/serving}
                  - {name: etcd, mountPath: /pki/etcd}
                  - {name: kubelet, mountPath: /pki/kubelet}
                  - {name: front-proxy, mountPath: /pki/front-proxy}
                  - {name: service-account, mountPath: /pki/service-account}
            volumes:
              - {name: serving, secret: {secretName: apiserver-serving}}
              - {name: etcd, secret: {secretName: etcd-client}}
              - {name: kubelet, secret: {secretName: kubelet-client}}
              - {name: front-proxy, secret: {secretName: front-proxy-client}}
              - {name: service-account, secret: {secretName: serviceaccount-rsa}}
  controllerManager:
    metadata: {name: controller-manager}
    statefulset:
      metadata: {name: controller-manager}
      spec:
        replicas: 1
        serviceName: controller-manager
        podManagementPolicy: Parallel
        selector:
          matchLabels: {component-name: controller-manager}
        template:
          metadata:
            labels: {component-name: controller-manager}
          spec:
            {{- include "vc.controlPlanePod" . | nindent 12 }}
            containers:
              - name: controller-manager
                image: {{ .controllerManager.image | quote }}
                command: [kube-controller-manager]
                args:
                  - --kubeconfig=/kubeconfig/controller-manager-kubeconfig
                  - --use-service-account-credentials=true
                  - --service-account-private-key-file=/pki/service-account/tls.key
                  - --root-ca-file=/pki/root/tls.crt
                  - --cluster-signing-cert-file=/pki/root/tls.crt
                  - --cluster-signing-key-file=/pki/root/tls.key
                  # The super cluster binds, attaches and expands volumes.
                  - --controllers=*,-persistentvolume-binder,-attachdetach,-persistentvolume-expander
                  # A StatefulSet runs one at most, and a Lease would write to etcd every two seconds.
                  - --leader-elect=false
                  # At the default of 20 a second, making the controllers' ServiceAccounts takes seconds.
                  - --kube-api-qps=200
                  - --kube-api-burst=400
                  - --profiling=false
                  {{- range .controllerManager.extraArgs }}
                  - {{ quote . }}
                  {{- end }}
                startupProbe:
                  httpGet: {scheme: HTTPS, path: /healthz, port: 10257}
                  periodSeconds: 1
                  timeoutSeconds: 5
                  failureThreshold: 600
                livenessProbe:
                  httpGet: {scheme: HTTPS, path: /healthz, port: 10257}
                  periodSeconds: 30
                  timeoutSeconds: 15
                  failureThreshold: 4
                resources: {{ toJson .controllerManager.resources }}
                securityContext:
                  {{- include "vc.restricted" . | nindent 18 }}
                volumeMounts:
                  - {name: kubeconfig, mountPath: /kubeconfig}
                  - {name: root, mountPath: /pki/root}
                  - {name: service-account, mountPath: /pki/service-account}
            volumes:
              - {name: kubeconfig, secret: {secretName: controller-manager-kubeconfig}}
              - {name: root, secret: {secretName: root-ca}}
              - {name: service-account, secret: {secretName: serviceaccount-rsa}}
{{- end }}
{{- end }}
