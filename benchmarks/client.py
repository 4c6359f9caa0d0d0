"""A minimal HTTP client that adds little to the measured time, and checks every answer."""

import json
import socket
import uuid


class WrongResult(Exception):
    """Fails the row, since the time of a wrong answer means nothing."""


def expect(actual, wanted):
    if actual != wanted:
        raise WrongResult(f"expected {wanted!r}, got {actual!r}")


def echo_command():
    """A command that no cache could answer, and its output."""
    word = uuid.uuid4().hex
    return f"echo {word}", f"{word}\n"


class Http:
    """JSON over one kept-alive connection. httpx would add a large share to each call."""

    def __init__(self, port, headers):
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._answers = self._socket.makefile("rb")
        fixed = {"Host": f"127.0.0.1:{port}", "Content-Type": "application/json", **headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in fixed.items())

    def post(self, path, document, *, key=None, status=200):
        body = json.dumps(document).encode()
        keyed = f"Idempotency-Key: {key}\r\n" if key else ""
        head = f"POST {path} HTTP/1.1\r\n{self._headers}{keyed}Content-Length: {len(body)}\r\n\r\n"
        self._socket.sendall(head.encode() + body)
        status_line, length = self._answers.readline(), 0
        while line := self._answers.readline().rstrip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        answer = self._answers.read(length)
        if not status_line.startswith(b"HTTP/1.1 %d" % status):
            raise WrongResult(f"POST {path} answered {status_line!r}: {answer[:500]!r}")
        return json.loads(answer)

    def close(self):
        self._answers.close()
        self._socket.close()


class Agent:
    """One session. Every call has a fresh idempotency key, and must be allowed and succeed."""

    def __init__(self, http, session_id=None):
        self._http = http
        self.id = session_id or http.post("/v1/sessions", {}, status=201)["id"]
        self._path = f"/v1/sessions/{self.id}/calls?wait=110"

    def call(self, tool, **tool_input):
        call = self._http.post(self._path, {"tool": tool, "input": tool_input}, key=uuid.uuid4())
        if call["status"] != "completed" or call["replayed"] or call["result"]["is_error"]:
            raise WrongResult(f"{tool} did not run: {call}")
        expect(call["decision"]["verdict"], "allow")
        return call

    def bash(self, command):
        """Returns what it printed."""
        result = self.call("Bash", command=command)["result"]
        expect(result["exit_code"], 0)
        return result["stdout"]

    def echo(self):
        """Returns the call's id."""
        command, printed = echo_command()
        call = self.call("Bash", command=command)
        expect(call["result"]["stdout"], printed)
        return call["id"]
