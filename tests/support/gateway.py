"""A real `callgate serve` in a process of its own, and an agent's and an approver's view of it."""

import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import docker
import httpx

from gateway.store.trust import TrustStore
from tests.support.forking import Forked, can_fork
from tests.support.images import ensure_image

CALLGATE = str(Path(sys.executable).with_name("callgate"))
PATIENCE_S = 90
# Trusts nobody. These clients speak plain HTTP, and each would take 20 ms to load certificates.
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
MIN_FREE_MB = "CALLGATE_SANDBOX__MIN_FREE_MB"


def eventually(probe, timeout_s=PATIENCE_S):
    """The first true value that `probe` gives. The limit only ends a test that would hang."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if value := probe():
                return value
        except FileNotFoundError:  # A file that it had just listed was renamed or removed.
            if time.monotonic() >= deadline:
                raise
        else:
            assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def clean_environment():
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CALLGATE_")}
    # Below the usual floor, copies are not inherited, and large changes and tools are refused.
    if shutil.disk_usage(tempfile.gettempdir()).free < 8 << 30:
        kept[MIN_FREE_MB] = "64"
    # Or every workspace with a manifest would start a download.
    return {**kept, "CALLGATE_SANDBOX__DETECT_TOOLCHAIN": "false"}


class Gateway:
    """`settings` is a settings file's JSON, `config` TOML text, `policies` {file name: Rego}."""

    def __init__(self, folder, *, settings=None, config="", policies=None, env=None, bind=True):
        self.folder = Path(folder)
        self.workspace = self.folder / "workspace"
        self.state_dir = self.folder / "state"
        self.policies = self.folder / "policies"
        self.settings_file = self.folder / "settings.json"
        self.config_file = self.folder / "callgate.toml"
        for directory in (self.workspace, self.policies):
            directory.mkdir(parents=True, exist_ok=True)
        self.write_settings(settings or {})
        self.config_file.write_text(config)
        TrustStore.of_user().trust(self.config_file, self.config_file.read_bytes())
        for name, text in (policies or {}).items():
            (self.policies / name).write_text(text)
        self.env = {**clean_environment(), **(env or {})}
        self.program = [CALLGATE]
        # What `serve` runs in a fork. With None, it starts `program` as a user would.
        self.main = "gateway.cli.main:main"
        self.flags = ["--settings", self.settings_file, "--policies", self.policies]
        self.flags += ["--workspace", self.workspace] if bind else []
        self.port = 0
        self.process = None
        self._clients = []

    def write_settings(self, settings):
        self.settings_file.write_text(json.dumps(settings))

    def change_settings(self, settings):
        """Returns once the running gateway has taken them."""
        with self.changing_policy():
            self.write_settings(settings)

    @contextmanager
    def changing_policy(self):
        """On leaving, waits until the running gateway has a new policy revision."""
        probe = self.session()
        before = probe.check("Bash", command="true")["policy_revision"]
        yield
        eventually(lambda: probe.check("Bash", command="true")["policy_revision"] != before)
        probe.end()

    def start(self):
        """A restart keeps the port, so that clients carry on."""
        ensure_image()
        self.launch()
        eventually(self.listening)
        self._connect()
        eventually(lambda: self._alive() and self.admin.get("/readyz").status_code == 200)
        return self

    def launch(self):
        """Starts the process, and does not wait for it."""
        (self.state_dir / "url").unlink(missing_ok=True)
        serve = ["serve", "--state-dir", self.state_dir, "--port", self.port, *self.flags]
        arguments = list(map(str, serve))
        log, errors = self.folder / "log", self.folder / "stderr"
        options = {"cwd": self.folder, "env": self.env}
        with log.open("a") as stdout, errors.open("a") as stderr:
            if self.main and self.program == [CALLGATE] and can_fork(self.env):
                self.process = Forked(self.main, arguments, stdout=log, stderr=errors, **options)
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
                self.process = subprocess.Popen([*self.program, *arguments], **streams, **options)

    def listening(self):
        return self._alive() and (self.state_dir / "url").exists()

    def _connect(self):
        self.url = (self.state_dir / "url").read_text()
        self.port = httpx.URL(self.url).port
        self.agent, self.approver, self.admin = (
            self.client(self.token(role)) for role in ("agent", "approver", "admin")
        )

    def _alive(self):
        assert self.process.poll() is None, self.stderr
        return True

    def stop(self, how=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_S)

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        """Also removes what a killed gateway left behind."""
        for client in self._clients:
            client.close()
        if self.process is None:
            return
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
        if self.stop() != 0:
            for container in self.containers():
                container.remove(force=True)

    def token(self, role):
        configured = self.env.get(f"CALLGATE_{role.upper()}_TOKEN")
        return configured or (self.state_dir / f"{role}_token").read_text().strip()

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        options = {"timeout": PATIENCE_S + 10, "trust_env": False, "verify": NO_TLS}
        client = httpx.Client(base_url=self.url, headers=headers, **options)
        self._clients.append(client)
        return client

    def client_for(self, name, role, tenant="default"):
        created = self.admin.post("/v1/tokens", json={"name": name, "role": role, "tenant": tenant})
        return self.client(created.raise_for_status().json()["token"])

    def session(self, client=None, **body):
        """The admin opens it if it has a mode or settings; the agent makes its calls."""
        opener = client or (self.admin if {"mode", "settings"} & set(body) else self.agent)
        opened = opener.post("/v1/sessions", json=body)
        assert opened.status_code == 201, opened.text
        return Session(self, client or self.agent, opened.json()["id"])

    def answer(self, call, verdict="allow", **fields):
        body = {"verdict": verdict, **fields}
        return self.approver.post(f"/v1/approvals/{call['approval_id']}", json=body)

    def approve(self, call, **fields):
        """Returns the call once it has ended."""
        assert call["status"] == "pending_approval", call
        self.answer(call, **fields).raise_for_status()
        return self.ended(call)

    def get(self, call, wait=0):
        reply = self.admin.get(f"/v1/calls/{call['id']}", params={"wait": wait})
        return reply.raise_for_status().json()

    def ended(self, call):
        return self.get(call, PATIENCE_S)

    def cli(self, *arguments, **options):
        env = self._cli_environment()
        options = {"cwd": self.folder, "env": env, "timeout": PATIENCE_S, **options}
        command = [*self.program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def _cli_environment(self):
        return {**self.env, "CALLGATE_STATE_DIR": str(self.state_dir), "COLUMNS": "200"}

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def events(self, **wanted):
        """The whole lines of the log so far that have these fields. It trails a reply slightly."""
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if wanted.items() <= event.items()]

    def containers(self):
        """Those of every session that this gateway's log names."""
        ours = {event.get("session_id") for event in self.events()}
        engine = docker.from_env(version="auto")
        found = engine.containers.list(all=True, sparse=True, filters={"label": "callgate.session"})
        return [each for each in found if each.attrs["Labels"]["callgate.session"] in ours]


class Session:
    def __init__(self, gateway, client, session_id):
        self.gateway = gateway
        self.client = client
        self.id = session_id
        self.path = f"/v1/sessions/{session_id}"

    def post(self, tool, *, key=None, wait=PATIENCE_S, **tool_input):
        """The HTTP reply."""
        return self.client.post(
            f"{self.path}/calls",
            params={"wait": wait},
            headers={} if key is None else {"Idempotency-Key": key},
            json={"tool": tool, "input": tool_input},
        )

    def call(self, tool, **options):
        reply = self.post(tool, **options)
        assert reply.status_code in (200, 202), reply.text
        return reply.json()

    def bash(self, command, **options):
        return self.call("Bash", command=command, **options)

    def start(self, command, **options):
        """A Bash call, returned once it is running."""
        call = self.bash(command, wait=0, **options)
        eventually(lambda: self.gateway.get(call)["status"] != "queued")
        return self.gateway.get(call)

    def check(self, tool, **tool_input):
        reply = self.client.post(f"{self.path}/check", json={"tool": tool, "input": tool_input})
        assert reply.status_code == 200, reply.text
        return reply.json()

    def get(self):
        return self.client.get(self.path).raise_for_status().json()

    def end(self):
        self.client.delete(self.path).raise_for_status()


@contextmanager
def running_gateway(folder, **options):
    """Starting takes seconds, so share one across a module, with a session for each test."""
    gateway = Gateway(folder, **options)
    try:
        yield gateway.start()
    finally:
        gateway.close()
