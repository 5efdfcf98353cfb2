"""Runs short commands in the pod p of the namespace that is the argument, with version 30 of the Python client."""

import sys

import kubernetes
from kubernetes.stream import stream

assert kubernetes.__version__ == "30.1.0", kubernetes.__version__
kubernetes.config.load_kube_config()
run = kubernetes.client.CoreV1Api().connect_get_namespaced_pod_exec
streams = {"stdout": True, "stderr": True, "_preload_content": False}

for _ in range(300):
    session = stream(run, "p", sys.argv[1], command=["sh", "-c", "echo hi; exit 3"], **streams)
    session.run_forever(timeout=25)
    outcome = (session.is_open(), session.read_stdout(), session.returncode)
    assert outcome == (False, "hi\n", 3), outcome
