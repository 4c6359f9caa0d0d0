"""What the recorder has a release do. Each part returns what the tests need to know of it."""

from tests.support.model import scripted_model, use

_HUNDRED_YEARS_S = 36_500 * 24 * 3600
# Each is the longest that the gateway takes.
CONFIG = f"""\
approvals.timeout_s = {365 * 24 * 3600}
audit.retention_s = {_HUNDRED_YEARS_S}
calls.retention_s = {_HUNDRED_YEARS_S}
kept_workspaces.fresh_retention_s = {_HUNDRED_YEARS_S}
sessions.idle_timeout_s = {_HUNDRED_YEARS_S}
"""
SETTINGS = {"permissions": {"allow": ["Edit(*.log)"], "deny": ["Bash(git push:*)"]}}

_NAMED = {
    "ops": ("admin", "default"),
    "builder": ("agent", "default"),
    "maker": ("agent", "default"),
    "guest": ("agent", "default"),
    "past-guest": ("agent", "default"),
    "retired": ("agent", "default"),
    "reviewer": ("approver", "default"),
    "inspector": ("auditor", "default"),
    "payer": ("agent", "payments"),
}
_PROJECT = r"""
mkdir -p bin data/empty
printf '#!/bin/sh\necho built\n' > bin/build && chmod 755 bin/build
printf '\000\001\376\377\r\n' > data/blob.bin
echo 'Grüße' > 'data/läs mig.txt'
ln -s data/blob.bin latest
"""


class Scenario:
    """A person is a token's name, and a session is known by a label."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.tokens = {
            role: {"role": role, "tenant": "default", "token": gateway.token(role)}
            for role in ("agent", "approver", "admin")
        }
        self.sessions = {}
        self.facts = {
            "tokens": self.tokens,
            "keys": {},
            "waiting": {},
            "grants": {},
            "shells": {},
            "workspaces": {},
        }

    def play(self):
        self._make_tokens()
        self._build_a_project()
        self._delegate()
        self._grant_and_ask()
        self._share_a_workspace()
        self._work_in_another_tenant()
        self._run_the_agent()
        self.facts["sessions"] = {
            label: {"id": session.id, "user": session.user}
            for label, session in self.sessions.items()
        }
        return self.facts

    def _client(self, person):
        return self.gateway.client(self.tokens[person]["token"])

    def _open(self, label, opener, *, user=None, **body):
        session = self.gateway.session(self._client(opener), **body)
        session.user = user or opener
        session.client = self._client(session.user)
        self.sessions[label] = session
        return session

    def _run(self, session, command, **options):
        call = session.bash(command, **options)
        if call["status"] == "pending_approval":
            call = self.gateway.approve(call)
        assert call["status"] == "completed" and not call["result"]["is_error"], call
        return call

    def _note_key(self, label, call, status, log=None):
        """`log` is a file that gains a line each time the call runs."""
        assert call["status"] == status, call
        self.facts["keys"][label] = {"call": call["id"], "log": log}

    def _set_shell(self, label, folder):
        session, value = self.sessions[label], f'{label}\'s "ü" $x'
        quoted = value.replace("'", r"'\''")
        self._run(session, f"mkdir -p {folder} && cd {folder} && export STAGE='{quoted}'")
        self.facts["shells"][label] = {"cwd": f"/workspace/{folder}", "env": {"STAGE": value}}

    def _make_tokens(self):
        admin = self.gateway.admin
        for name, (role, tenant) in _NAMED.items():
            wanted = {"name": name, "role": role, "tenant": tenant}
            made = admin.post("/v1/tokens", json=wanted).raise_for_status().json()
            self.tokens[name] = {"role": role, "tenant": tenant, "token": made["token"]}
            if name == "retired":
                admin.delete(f"/v1/tokens/{made['id']}").raise_for_status()
                self.tokens[name]["revoked"] = True

    def _build_a_project(self):
        session = self._open(
            "bypassing", "admin", user="agent", workspace="project", mode="bypassPermissions"
        )
        self._run(session, _PROJECT)
        self.facts["project"] = {
            "workspace": "project",
            "entries": {
                "bin/build": {"hex": b"#!/bin/sh\necho built\n".hex(), "executable": True},
                "data/blob.bin": {"hex": "0001feff0d0a", "executable": False},
                "data/läs mig.txt": {"hex": "Grüße\n".encode().hex(), "executable": False},
                "data/empty": {"folder": True},
                "latest": {"link": "data/blob.bin"},
            },
        }

        log = "/workspace/completed.log"
        call = self._run(session, f"echo ran >> {log}; echo sent; echo late >&2", key="report:v1")
        self._note_key("completed", call, "completed", log)
        self._note_key("denied", session.bash("git push origin main", key="push:v1"), "denied")
        log = "/workspace/uncertain.log"
        call = session.bash(f"echo ran >> {log}; sleep 60", timeout=1000, key="slow:v1")
        self._note_key("uncertain", call, "timed_out", log)

        self._run(session, "mkdir ~/notes && echo 'kept at home' > ~/notes/todo.txt")
        self.facts["home"] = {
            "session": "bypassing",
            "path": "notes/todo.txt",
            "text": "kept at home\n",
        }
        self._set_shell("bypassing", "data")

    def _delegate(self):
        self._open(
            "delegated", "ops", user="builder", workspace="delivery", mode="acceptEdits", name="ci"
        )
        self._set_shell("delegated", "out/site")

    def _grant(self, label, session, command, covers=None, **answer):
        call = self.gateway.approve(session.bash(command), **answer)
        assert call["result"]["exit_code"] == 0, call
        grants = self.gateway.admin.get("/v1/grants").json()["items"]
        (grant,) = (each for each in grants if each["approval_id"] == call["approval_id"])
        self.facts["grants"][label] = {
            "id": grant["id"],
            "scope": grant["scope"],
            "session": "asking",
            "workspace": grant["workspace"],
            "cwd": session.get()["cwd"],
            "command": covers or command,
        }

    def _grant_and_ask(self):
        session = self._open("asking", "agent", workspace="review")
        self._run(session, "mkdir app docs && echo draft > docs/plan.txt")
        self._grant("wider", session, "touch first", "touch second", scope="workspace", wider=True)
        # The session then moves on, so only the approval says where this one was given.
        self._run(session, "cd app")
        self._grant("exact-workspace", session, "mkdir -p build", scope="workspace")
        self._run(session, "cd ..")
        self._set_shell("asking", "docs")
        self._grant("exact-session", session, "mkdir -p drafts", scope="session")

        command = "echo approved | tee -a approved.txt"
        self._note_waiting(session.bash(command, key="held:v1"), "approved.txt", "approved\n")
        written = {"file_path": "/workspace/docs/final.txt", "content": "final\n"}
        self._note_waiting(session.call("Write", key="write:v1", **written), "final.txt", "final\n")

    def _note_waiting(self, call, name, text):
        assert call["status"] == "pending_approval", call
        waiting = {"call": call["id"], "path": f"/workspace/docs/{name}", "text": text}
        self.facts["waiting"][call["tool"]] = waiting

    def _share_a_workspace(self):
        for person in ("maker", "past-guest", "guest"):
            session = self._open(person, person, workspace="shared")
            self._run(session, f"echo {person} >> visits.log")
            self.facts["workspaces"][person] = {
                "workspace": "shared",
                "path": "/workspace/visits.log",
                "text": "maker\npast-guest\nguest\n",
            }
            if person != "guest":
                session.end()

    def _work_in_another_tenant(self):
        """Under a workspace's name and a key that the first tenant uses too."""
        session, log = self._open("paying", "payer", workspace="shared"), "/workspace/visits.log"
        call = self._run(session, f"echo ran >> {log}", key="report:v1")
        self._note_key("other-tenant", call, "completed", log)
        self.facts["workspaces"]["payer"] = {"workspace": "shared", "path": log, "text": "ran\n"}

    def _run_the_agent(self):
        task, reply, path = "Note the colour.", "It is noted.", "/workspace/colour.log"
        with scripted_model(use("Write", file_path=path, content="teal\n"), reply) as model:
            # A run holds the folder that it was started in, and every machine has this one.
            ran = self.gateway.cli(
                "agent", "--model", "scripted", "--base-url", model.url, task, cwd="/"
            )
        assert ran.returncode == 0, ran.stderr
        self.facts["run"] = {"started_in": "/", "said": [task, reply], "path": path, "text": "teal"}
