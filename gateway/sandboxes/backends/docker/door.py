"""The way back to a runner on Podman, which closes a container's stdin when a client leaves.

An exec hands its own stdin and stdout to the runner. The other end is sandbox/runner/door.py.
"""

import docker

from gateway.core.values import JsonObject
from gateway.sandboxes.channel.wire import DOOR_ADDRESS

# Only the runner, which is PID 1, may be given the stream. The visitor stays until it is dismissed.
_VISITOR = f"""\
import socket, struct, sys
door = socket.socket(socket.AF_UNIX)
door.connect({DOOR_ADDRESS!r})
peer = door.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
struct.unpack("iII", peer)[0] == 1 or sys.exit("that is not the runner")
socket.send_fds(door, [b"."], [0, 1])
door.recv(1)
"""


def create_visitor(api: docker.APIClient, container: JsonObject) -> str:
    """Takes the container as it was inspected, and returns the exec's id. It blocks."""
    # Any uid but the sandbox's will do, and keeps its processes from tracing the visitor.
    uid = 2 if container["Config"]["User"].startswith("1:") else 1
    argv = [container["Config"]["Entrypoint"][0], "-I", "-S", "-c", _VISITOR]
    created = api.exec_create(container["Id"], argv, stdin=True, user=f"{uid}:{uid}", workdir="/")
    return str(created["Id"])
