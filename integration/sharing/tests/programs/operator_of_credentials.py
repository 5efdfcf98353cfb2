"""An operator that knows nothing of tenants. It issues a Secret for each Credential of the API group in GROUP.

It also converts between the versions v1 and v2, on PORT, with the certificate and key in the file PEM.
"""

import base64
import http.server
import json
import os
import socket
import ssl
import threading

import kopf
import kubernetes

CREDENTIALS = (os.environ["GROUP"], "v1", "credentials")
# The lab has no resolver for its own name, and each try takes seconds.
socket.gethostbyaddr = lambda _: ("lab", [], [])
kubernetes.config.load_kube_config()
core = kubernetes.client.CoreV1Api()


@kopf.on.login()
def login(**arguments):
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.create(*CREDENTIALS, retries=1)
@kopf.on.update(*CREDENTIALS, retries=1)
def issue(body, spec, meta, namespace, patch, **_):
    # With no second try, this shows that they were there first.
    parts = [core.read_namespaced_secret(part["secretRef"]["name"], namespace) for part in spec.get("parts", [])]
    token = spec["prefix"] + "".join(base64.b64decode(part.data["part"]).decode() for part in parts)
    # Like many operators, it passes all labels and annotations on.
    secret = {"metadata": {"name": spec["secretName"], "annotations": dict(meta.annotations)}}
    secret["stringData"] = {"token": token}
    kopf.adopt(secret, nested=None)
    if spec.get("leaveSecret"):
        del secret["metadata"]["ownerReferences"]
    try:
        core.create_namespaced_secret(namespace, secret)
    except kubernetes.client.ApiException:
        core.replace_namespaced_secret(spec["secretName"], namespace, secret)
    seen = {"observedGeneration": meta["generation"]}
    patch.status.update(seen, issuedIn=namespace, conditions=[{"type": "Ready", "status": "True", **seen}])
    kopf.info(body, reason="Issued", message=f"issued {namespace}/{spec['secretName']}")


@kopf.on.delete(*CREDENTIALS)
def revoke(namespace, **_):
    if core.list_namespaced_config_map(namespace, field_selector="metadata.name=hold").items:
        raise kopf.TemporaryError("the ConfigMap `hold` exists", delay=1)


class Converter(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        old, new = ("secretName", "target") if request["desiredAPIVersion"].endswith("v2") else ("target", "secretName")
        for credential in request["objects"]:
            credential["apiVersion"] = request["desiredAPIVersion"]
            if old in credential.get("spec", {}):
                credential["spec"][new] = credential["spec"].pop(old)
        response = {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": request["objects"]}
        answer = json.dumps({**review, "response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@kopf.on.startup()
def start(settings, **_):
    # Or it would drop a CRD that is being deleted, and leave its finalizers on.
    settings.scanning.disabled = True
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(os.environ["PEM"])
    server = http.server.ThreadingHTTPServer(("", int(os.environ["PORT"])), Converter)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
