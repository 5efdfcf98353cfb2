apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: migrate, image: "lab.local/busybox:1", command: [wget, -qO-, shop]}
---
apiVersion: v1
kind: Pod
metadata:
  name: check
  annotations: {helm.sh/hook: test}
spec:
  restartPolicy: Never
  containers:
    - name: check
      image: lab.local/busybox:1
      command: [sh, -c, "until timeout 3 wget -qO- shop; do sleep 1; done"]
