"""A stand-in for a DRA driver on one node: it registers with the kubelet, and prepares any claim without a device."""

import re
import sys
from concurrent import futures

import grpc

DRIVER = sys.argv[1]
SOCKET = f"/var/lib/kubelet/plugins_registry/{DRIVER}.sock"


def field(number, value):
    """A Protocol Buffers field of fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def answer(method, request):
    if method.endswith("/GetInfo"):
        texts = ["DRAPlugin", DRIVER, SOCKET, "v1.DRAPlugin"]
        return b"".join(field(number, text.encode()) for number, text in enumerate(texts, 1))
    # For NodePrepareResources and NodeUnprepareResources: an empty result under the UID of each claim.
    uids = re.findall(rb"\x12\x24([0-9a-f-]{36})", request) if "Resources" in method else []
    return b"".join(field(1, field(1, uid) + field(2, b"")) for uid in uids)


class Driver(grpc.GenericRpcHandler):
    def service(self, call):
        if "Health" in call.method:
            return None
        return grpc.unary_unary_rpc_method_handler(lambda request, _: answer(call.method, request))


server = grpc.server(futures.ThreadPoolExecutor(4), [Driver()])
server.add_insecure_port(f"unix:{SOCKET}")
server.start()
server.wait_for_termination()
