"""A user's repository, served by a real gateway, and the ways to look at both sides of it."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from gateway.core.calls import OPEN
from gateway.core.text import encodable
from tests.changes import edits, invariants, repositories
from tests.changes.edits import differences, is_secret, is_within, read_tree
from tests.support.gateway import eventually

SETTINGS = {
    "permissions": {
        "allow": ["Bash", "Edit"],
        "ask": ["Edit(/reviewed/**)"],
        "deny": ["Edit(/locked/**)", "Read(vault/**)"],
    }
}
POLICIES = {
    "names.rego": """package callgate.custom

deny contains "these are off limits" if {
	some change in input.effects.changes
	endswith(change.path, ".deny")
}
"""
}
# Only the user writes here, and git ignores it.
USERS_OWN = "mine"
_FIRST = {
    ".gitignore": f"/{USERS_OWN}/\n/reviewed/\n.env\nnode_modules\n.mcp.json\n",
    "locked/file": "locked",
    "a/a": "first",
    f"{USERS_OWN}/.env": "<secret 0>",
}


def is_fair_game(path):
    """Whether a random edit may touch it."""
    fixed = (".gitignore", ".mcp.json", "locked", "reviewed", USERS_OWN)
    return not any(is_within(path, each) for each in fixed)


def command_for(edits=(), **plan):
    return f"python3 -B {USERS_OWN}/act.py {json.dumps({'edits': edits, **plan}).encode().hex()}"


def tree_from(output):
    return {path: tuple(entry) for path, entry in json.loads(output.partition("\n")[0]).items()}


@dataclass(frozen=True)
class State:
    files: dict
    # Refs, HEAD and the index.
    git: dict

    def refs(self):
        return {name: value for name, value in self.git.items() if name.startswith("refs/")}


class Project:
    def __init__(self, gateway):
        self.gateway, self.base = gateway, gateway.workspace
        # Paths whose version stayed in a sandbox, for a reason that may since have passed.
        self.stayed = set()
        self._seen_sets = set()

    def create(self):
        for path, text in _FIRST.items():
            self.edit(("write", path, text))
        for name in ("act.py", "edits.py"):
            shutil.copy(Path(edits.__file__).with_name(name), self.base / USERS_OWN)
        self.shell(repositories.CREATE).check_returncode()

    def edit(self, edit):
        edits.perform(self.base, edit)

    def shell(self, command):
        return repositories.shell(self.base, command)

    def files(self):
        def whole():
            try:
                return read_tree(self.base)
            except OSError:  # A change set is landing.
                return None

        return eventually(whole)

    def state(self):
        return State(self.files(), repositories.read_repository(self.base))

    def settled(self, call):
        """The call, once it has ended or waits for a person."""

        def probe():
            now = self.gateway.get(call)
            return now if now["status"] not in OPEN - {"pending_approval"} else None

        call = eventually(probe)
        self.require_no_secret(json.dumps(call).encode(), "a call's result")
        if call["effects"]:
            diff = self.gateway.approver.get(f"/v1/calls/{call['id']}/diff").raise_for_status()
            self.require_no_secret(diff.content, "a diff")
        return call

    def new_sets(self):
        """The change sets that have appeared since the last look."""
        reply = self.gateway.approver.get("/v1/changes", params={"limit": 100}).raise_for_status()
        new = [each for each in reply.json()["items"] if each["id"] not in self._seen_sets]
        self._seen_sets.update(each["id"] for each in new)
        return new

    def hides(self):
        return invariants.hiding(self.base, self.files(), is_secret)

    # The promises.

    def require_no_secret(self, data, where):
        leaked = invariants.SECRET_TEXT.findall(data)
        assert not leaked, f"{where} has a secret: {leaked}"

    def require_sound(self, session):
        """The copy has what the base has, files and repository, and both are tidy and whole."""
        look = session.bash(f"{command_for()}; {repositories.DESCRIBE}; git fsck --no-dangling >&2")
        assert look["status"] == "completed", look
        self.require_no_secret(json.dumps(look).encode(), "the copy")
        assert not look["result"]["is_error"], look["result"]
        output, state = look["result"]["stdout"], self.state()
        copy, hides = tree_from(output), self.hides()
        self.stayed |= {p for p in copy if invariants.may_stay(p, copy, state.files, hides)}
        invariants.require_converged(state.files, copy, hides, self.stayed)
        assert repositories.parse(output.partition("\n")[2]) == state.git, "the repositories differ"
        invariants.require_tidy([*state.files, *copy])
        assert "<forbidden" not in str(state.files), "a denied change landed"
        assert "<forbidden" not in str(copy), "a denied change is still in the copy"
        repositories.require_intact(self.base)

    def require_truthful(self, before, sets, *, ignoring=()):
        """What changed since `before` is what the applied sets list."""
        after = self.state()
        applied = [each["effects"] for each in sets if each["effects"]["state"] == "applied"]
        listed = {change["path"]: change["kind"] for each in applied for change in each["changes"]}
        changed = differences(before.files, after.files)
        parents = {path.rpartition("/")[0] for path in (*changed, *ignoring)}
        actual = {
            encodable(path): "added" if not old else "modified" if new else "deleted"
            for path, (old, new) in changed.items()
            if path not in parents or any(each and each[0] != "folder" for each in (old, new))
        }
        for path in map(encodable, ignoring):
            listed.pop(path, None)
            actual.pop(path, None)
        moved = set(differences(before.refs(), after.refs()))
        named = {ref["name"] for each in applied for ref in each["refs"]} - {"HEAD"}
        if len(applied) > 1:  # One set may take back what another did.
            assert actual.keys() <= listed.keys() and moved <= named, (actual, listed, moved, named)
        else:
            assert (listed, named) == (actual, moved), "the effects are not what happened"

    def require_clean_records(self):
        verified = self.gateway.cli("audit", "verify")
        assert verified.returncode == 0, verified.stdout + verified.stderr
        assert "Traceback" not in self.gateway.stderr + str(self.gateway.events())
        for folder, _, names in os.walk(self.gateway.folder):
            for path in (Path(folder, name) for name in names):
                if path.is_file() and not (path.is_symlink() or path.is_relative_to(self.base)):
                    self.require_no_secret(path.read_bytes(), path)
