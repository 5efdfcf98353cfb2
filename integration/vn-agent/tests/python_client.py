"""Uses the pod p of the namespace that is the argument, with the official Python client."""

import sys

from kubernetes import client, config
from kubernetes.stream import portforward, stream

config.load_kube_config()
api = client.CoreV1Api()
pod = ("p", sys.argv[1])


def start(script, **options):
    streams = {"stdin": True, "stdout": True, "stderr": True, "_preload_content": False}
    return stream(api.connect_get_namespaced_pod_exec, *pod, command=["sh", "-c", script], **streams, **options)


session = start("wc -c; echo err >&2; exit 3")
session.write_stdin("x" * 100_000)
session.close_channel(0)
session.run_forever(timeout=120)
outcome = (session.subprotocol, session.read_stdout().strip(), session.read_stderr(), session.returncode)
assert outcome == ("v5.channel.k8s.io", "100000", "err\n", 3), outcome

session = start('read word; echo "got $word"; exit 4', _headers={"sec-websocket-protocol": "v4.channel.k8s.io"})
session.write_stdin("hello\n")
session.run_forever(timeout=120)
outcome = (session.subprotocol, session.read_stdout(), session.returncode)
assert outcome == ("v4.channel.k8s.io", "got hello\n", 4), outcome

# The goodbye often comes in one TLS record with the status, where this client does not see it until more arrives.
for _ in range(100):
    session = start("echo hi; exit 3", _headers={"sec-websocket-protocol": "v4.channel.k8s.io"})
    session.run_forever(timeout=25)
    outcome = (session.is_open(), session.read_stdout(), session.returncode)
    assert outcome == (False, "hi\n", 3), outcome

socket = portforward(api.connect_get_namespaced_pod_portforward, *pod, ports="8080").socket(8080)
socket.settimeout(120)
socket.sendall(b"GET / HTTP/1.0\r\n\r\n")
page = b""
while not page.endswith(b"served\n"):
    piece = socket.recv(4096)
    assert piece, page
    page += piece
