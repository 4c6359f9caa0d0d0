"""What one tenant can do to take a gateway's time, memory or disk.

Each function is given the tenant and a size. It prepares, and returns one round of the work.
"""

import itertools
import json
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.client import WrongResult, expect

MAX_OPEN_CALLS = 5
_PATIENCE_S = 60


class Tenant:
    def __init__(self, gateway):
        self.gateway = gateway
        self.agent = gateway.client_for("noisy", "agent", "noisy")
        self.auditor = gateway.client_for("noisy-auditor", "auditor", "noisy")

    def send(self, method, path, *statuses, client=None, **options):
        """It may be told to wait, and then keeps trying."""
        deadline = time.monotonic() + _PATIENCE_S
        while (reply := (client or self.agent).request(method, path, **options)).status_code == 429:
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        if reply.status_code not in statuses:
            raise WrongResult(f"{method} {path} answered {reply.status_code}: {reply.text[:300]}")
        return reply

    def open(self, deny=()):
        """Returns the session's path."""
        body = {"settings": {"permissions": {"deny": list(deny)}}}
        return f"/v1/sessions/{self.send('POST', '/v1/sessions', 201, json=body).json()['id']}"

    def end(self, session):
        self.send("DELETE", session, 200, 204)

    def call(self, session, tool, status="completed", **tool_input):
        body = json.dumps({"tool": tool, "input": tool_input})
        call = self.post(f"{session}/calls?wait=90", body, 200).json()
        if call["status"] != status or (status == "completed" and call["result"]["is_error"]):
            raise WrongResult(f"{tool} ended {call['status']}: {call['result']['content'][-300:]}")
        return call["result"]

    def post(self, path, body, *statuses):
        headers = {"Content-Type": "application/json"}
        return self.send("POST", path, *statuses, content=body, headers=headers)


def long_names(tenant, characters):
    return _new_files(tenant, ["Read(*_*_*_*.bak)"], "_" * (characters - 8))


def many_rules(tenant, count):
    return _new_files(tenant, _rules(count), "file")


def _new_files(tenant, deny, stem):
    """Each round replaces 15 files with ones of new names, and reads one."""
    session, names = tenant.open(deny), []
    tenant.call(session, "Bash", command="true")

    def act():
        old, names[:] = " ".join(names), [f"{stem}{uuid.uuid4().hex[:8]}" for _ in range(15)]
        tenant.call(session, "Bash", command=f"rm -f {old}; tee {' '.join(names)} <<< x")
        tenant.call(session, "Read", file_path=names[0])

    return act


def _rules(count):
    word = uuid.uuid4().hex[:8]
    return [f"Read(**/{word}-{number}/*.key)" for number in range(count)]


def long_command(tenant, count):
    session = tenant.open()
    tenant.call(session, "Bash", command="true")

    def act():
        words = [uuid.uuid4().hex[:8] for _ in range(count)]
        command = "; ".join(f"echo {word}" for word in words)
        expect(tenant.call(session, "Bash", command=command)["stdout"].split(), words)

    return act


def wide_body(tenant, size):
    session = tenant.open()
    body = b'{"tool": "Bash", "input": {"command": [%b{}]}}' % (b"{}," * (size // 3))
    return lambda: tenant.post(f"{session}/calls", body, 413, 422)


def ended_sessions(tenant, count):
    def act():
        session = tenant.open(rules := _rules(count))
        path = rules[-1].removeprefix("Read(**/").replace("*.key)", "a.key")
        body = json.dumps({"tool": "Read", "input": {"file_path": path}})
        expect(tenant.post(f"{session}/check", body, 200).json()["verdict"], "deny")
        tenant.end(session)

    return act


def large_writes(tenant, size):
    """Ten are stored first. Each round adds one, and then lists them all."""
    session, numbers = tenant.open(), itertools.count()
    token = tenant.auditor.headers["Authorization"].removeprefix("Bearer ")
    origin = {"Origin": tenant.gateway.url}
    tenant.auditor.post("/console/sign-in", data={"token": token}, headers=origin)

    def write():
        content = uuid.uuid4().hex * (size // 32)
        tenant.call(session, "Write", file_path=f"large-{next(numbers)}", content=content)

    def act():
        write()
        listed = tenant.send("GET", "/v1/calls", 200, params={"session_id": _id_of(session)})
        expect(len(listed.json()["items"]) > 10, True)
        tenant.send("GET", f"/console/sessions/{_id_of(session)}", 200, client=tenant.auditor)

    for _ in range(10):
        write()
    return act


def _id_of(session):
    return session.rpartition("/")[2]


def many_senders(tenant, count):
    """Each call waits for approval, so it stays open until the round cancels it."""
    session = tenant.open()
    body = {"tool": "Bash", "input": {"command": "git push"}}

    def act():
        with ThreadPoolExecutor(count) as threads:
            path = f"{session}/calls"
            replies = list(threads.map(lambda _: tenant.agent.post(path, json=body), range(count)))
        statuses = Counter(reply.status_code for reply in replies)
        expect(statuses, Counter({202: MAX_OPEN_CALLS, 429: count - MAX_OPEN_CALLS}))
        for reply in replies:
            if reply.status_code == 202:
                tenant.send("POST", f"/v1/calls/{reply.json()['id']}/cancel", 200)

    return act


def full_home(tenant, _):
    """A tenant that keeps doing it may be refused a sandbox for a while."""
    body, stopped = {"tool": "Bash", "input": {"command": "yes > ~/filler"}}, []

    def act():
        session = tenant.open()
        reply = tenant.agent.post(f"{session}/calls?wait=90", json=body)
        if reply.status_code != 429 or not stopped:
            if reply.json().get("status") != "interrupted":
                raise WrongResult(f"the session was not stopped: {reply.text[-700:]}")
            stopped.append(session)
        tenant.end(session)

    return act
