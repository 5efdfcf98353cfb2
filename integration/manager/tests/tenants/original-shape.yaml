# The habits of the Go original: its Secret names, one CA, a headless etcd without a volume, OnDelete, and a Service
# range of its own. Without CPU requests, the other tests' control planes would starve this one.
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: ClusterVersion
metadata: {name: original-shape}
spec:
  etcd:
    metadata: {name: etcd}
    service:
      metadata: {name: etcd}
      spec:
        clusterIP: None
        publishNotReadyAddresses: true
        selector: {component-name: etcd}
    statefulset:
      metadata: {name: etcd}
      spec:
        replicas: 1
        serviceName: etcd
        updateStrategy: {type: OnDelete}
        selector: {matchLabels: {component-name: etcd}}
        template:
          metadata: {labels: {component-name: etcd}}
          spec:
            containers:
              - name: etcd
                image: lab.local/etcd:1
                command: [etcd]
                resources: {requests: {cpu: 50m}}
                args:
                  - --name=etcd-0
                  - --data-dir=/data
                  - --listen-client-urls=https://0.0.0.0:2379
                  - --advertise-client-urls=https://etcd-0.etcd:2379
                  - --listen-peer-urls=https://0.0.0.0:2380
                  - --initial-advertise-peer-urls=https://etcd-0.etcd:2380
                  - --client-cert-auth
                  - --trusted-ca-file=/root-ca/tls.crt
                  - --cert-file=/etcd-ca/tls.crt
                  - --key-file=/etcd-ca/tls.key
                  - --peer-cert-file=/etcd-ca/tls.crt
                  - --peer-key-file=/etcd-ca/tls.key
                readinessProbe: {tcpSocket: {port: 2379}, periodSeconds: 2}
                volumeMounts:
                  - {name: root-ca, mountPath: /root-ca}
                  - {name: etcd-ca, mountPath: /etcd-ca}
            volumes:
              - {name: root-ca, secret: {secretName: root-ca}}
              - {name: etcd-ca, secret: {secretName: etcd-ca}}
  apiServer:
    metadata: {name: apiserver}
    service:
      metadata: {name: apiserver-svc}
      spec:
        type: NodePort
        selector: {component-name: apiserver}
        ports: [{port: 6443, targetPort: api}]
    statefulset:
      metadata: {name: apiserver}
      spec:
        replicas: 1
        serviceName: apiserver-svc
        updateStrategy: {type: OnDelete}
        selector: {matchLabels: {component-name: apiserver}}
        template:
          metadata: {labels: {component-name: apiserver}}
          spec:
            containers:
              - name: apiserver
                image: lab.local/kube-apiserver:v1.34.3
                command: [kube-apiserver]
                resources: {requests: {cpu: 50m}}
                args:
                  - --authorization-mode=Node,RBAC
                  - --service-cluster-ip-range=10.32.0.0/16
                  - --client-ca-file=/root-ca/tls.crt
                  - --tls-cert-file=/apiserver-ca/tls.crt
                  - --tls-private-key-file=/apiserver-ca/tls.key
                  - --kubelet-client-certificate=/apiserver-ca/tls.crt
                  - --kubelet-client-key=/apiserver-ca/tls.key
                  - --etcd-servers=https://etcd-0.etcd:2379
                  - --etcd-cafile=/root-ca/tls.crt
                  - --etcd-certfile=/apiserver-ca/tls.crt
                  - --etcd-keyfile=/apiserver-ca/tls.key
                  - --service-account-issuer=api
                  - --service-account-key-file=/serviceaccount-rsa/tls.crt
                  - --service-account-signing-key-file=/serviceaccount-rsa/tls.key
                  - --requestheader-client-ca-file=/root-ca/tls.crt
                  - --requestheader-allowed-names=front-proxy-client
                  - --requestheader-username-headers=X-Remote-User
                  - --proxy-client-cert-file=/front-proxy-ca/tls.crt
                  - --proxy-client-key-file=/front-proxy-ca/tls.key
                ports: [{name: api, containerPort: 6443}]
                readinessProbe: {httpGet: {scheme: HTTPS, path: /readyz, port: api}, periodSeconds: 2, timeoutSeconds: 15}
                volumeMounts:
                  - {name: root-ca, mountPath: /root-ca}
                  - {name: apiserver-ca, mountPath: /apiserver-ca}
                  - {name: front-proxy-ca, mountPath: /front-proxy-ca}
                  - {name: serviceaccount-rsa, mountPath: /serviceaccount-rsa}
            volumes:
              - {name: root-ca, secret: {secretName: root-ca}}
              - {name: apiserver-ca, secret: {secretName: apiserver-ca}}
              - {name: front-proxy-ca, secret: {secretName: front-proxy-ca}}
              - {name: serviceaccount-rsa, secret: {secretName: serviceaccount-rsa}}
  controllerManager:
    metadata: {name: controller-manager}
    statefulset:
      metadata: {name: controller-manager}
      spec:
        replicas: 1
        updateStrategy: {type: OnDelete}
        selector: {matchLabels: {component-name: controller-manager}}
        template:
          metadata: {labels: {component-name: controller-manager}}
          spec:
            containers:
              - name: controller-manager
                image: lab.local/kube-controller-manager:v1.34.3
                command: [kube-controller-manager]
                resources: {requests: {cpu: 50m}}
                args:
                  - --kubeconfig=/kubeconfig/controller-manager-kubeconfig
                  - --controllers=*,-nodelifecycle
                  - --use-service-account-credentials=true
                  - --root-ca-file=/root-ca/tls.crt
                  - --service-account-private-key-file=/serviceaccount-rsa/tls.key
                volumeMounts:
                  - {name: kubeconfig, mountPath: /kubeconfig}
                  - {name: root-ca, mountPath: /root-ca}
                  - {name: serviceaccount-rsa, mountPath: /serviceaccount-rsa}
            volumes:
              - {name: kubeconfig, secret: {secretName: controller-manager-kubeconfig}}
              - {name: root-ca, secret: {secretName: root-ca}}
              - {name: serviceaccount-rsa, secret: {secretName: serviceaccount-rsa}}
---
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: VirtualCluster
metadata:
  name: original
  labels: {controller-tools.k8s.io: "1.0"}
spec:
  clusterVersionName: original-shape
  clusterDomain: cluster.local
  pkiExpireDays: 365
  opaqueMetaPrefixes: [tenancy.x-k8s.io]
  transparentMetaPrefixes: [k8s.net.status]
