{{- $labels := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: shop, labels: {{ $labels }}}
---
apiVersion: v1
kind: Secret
metadata: {name: shop, labels: {{ $labels }}}
stringData: {GREETING: {{ quote .Values.greeting }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shop, labels: {{ $labels }}}
data:
  run: echo "$GREETING" >/data/index.html; exec httpd -f -p 8080 -h /data
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shop, labels: {{ $labels }}}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: shop, labels: {{ $labels }}}
spec:
  selector: {{ $labels }}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shop, labels: {{ $labels }}}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ $labels }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, labels: {{ $labels }}}
spec:
  selector: {matchLabels: {{ $labels }}}
  template:
    metadata:
      labels: {{ $labels }}
      annotations: {checksum/secret: {{ sha256sum .Values.greeting | quote }}}
    spec:
      serviceAccountName: shop
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: shop
          image: lab.local/busybox:1
          command: [sh, /scripts/run]
          envFrom: [{secretRef: {name: shop}}]
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {httpGet: {port: http}, periodSeconds: 1, timeoutSeconds: 10}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: data, mountPath: /data}
      volumes:
        - {name: scripts, configMap: {name: shop}}
        - {name: data, persistentVolumeClaim: {claimName: shop}}
