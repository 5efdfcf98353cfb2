"""Runs short commands in the pod p. The arguments are its namespace and their number."""

import sys

import kubernetes
from kubernetes.stream import stream

kubernetes.config.load_kube_config()
run = kubernetes.client.CoreV1Api().connect_get_namespaced_pod_exec
streams = {"stdout": True, "stderr": True, "_preload_content": False}

# The goodbye often comes in one TLS record with the status, where this client does not see it until more arrives.
for _ in range(int(sys.argv[2])):
    session = stream(run, "p", sys.argv[1], command=["sh", "-c", "echo hi; exit 3"], **streams)
    session.run_forever(timeout=25)
    outcome = (session.is_open(), session.read_stdout(), session.returncode)
    assert outcome == (False, "hi\n", 3), outcome
