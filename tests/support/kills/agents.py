"""Agents that work while their gateway is killed, each in a workspace of its own.

Each knows what its folder must hold after every step, and reads the folder itself. A command
draws a random number, which it prints, writes in its files and adds to a tally in `$HOME`. So a
second run, or a result that is not of the run that landed, cannot go unseen.
"""

import random
import time
from contextlib import suppress

from tests.support.archives import member, tar
from tests.support.labels import CUSTOMERS, LABELS, SECRET
from tests.support.repositories import run

POLICY = f"""{LABELS}
labels contains command.argv[2] if {{
	some command in input.commands
	command.argv[1] == "label"
}}

ask contains "a person looks at these" if {{
	some change in input.effects.changes
	endswith(change.path, ".ask")
}}
"""
_FILES = [f"src/{number}" for number in range(8)]
_JOB_WAITS = 10
_WAIT = {"wait": 30}


class Agent:
    settings = {"permissions": {"allow": ["Bash", "Edit"], "ask": ["Bash(sleep 0)"]}}
    opening = {}
    steps = ()
    longest_session = 40

    def __init__(self, line, folder, reports, seed):
        self.line, self.folder, self.reports = line, folder, reports
        self.workspace = type(self).__name__.lower()
        self.random = random.Random(f"{seed} {self.workspace}")
        self.files = {}
        # By key: each call as it was when it had ended.
        self.acknowledged = {}
        self.done = []
        self.name = None

    def prepare(self):
        self.folder.mkdir(parents=True)

    def work(self, finished):
        while not finished.is_set():
            self.open_session()
            for _ in range(self.random.randint(1, self.longest_session)):
                step = self.random.choice(self.steps)
                self.name = f"{self.workspace}-{len(self.done)}"
                getattr(self, step)()
                self.require_files(self.files)
                self.done.append(step)
                if finished.is_set():
                    break
            self.end_session()

    def open_session(self):
        name = f"{self.workspace}-{len(self.done)}"
        body = {"name": name, "workspace": self.workspace, "settings": self.settings}
        opened = self.line.send("admin", "POST", "/v1/sessions", json=body | self.opening)
        self.session = f"/v1/sessions/{opened.json()['id']}"
        self.tally, self.labels, self.calls = [], set(), 0

    def end_session(self):
        tally = self.bash("cat ~/tally", key=f"{self.name}-tally")["result"]["stdout"].splitlines()
        assert tally == self.tally, f"a duplicate or a lost run: {set(tally) ^ set(self.tally)}"
        session = self.line.get(self.session)
        assert (set(session["labels"]), session["totals"]["calls"]) == (self.labels, self.calls)
        self.line.send("agent", "DELETE", self.session, also=[404])
        self.require_files(self.files)

    def on_disk(self):
        paths = (path for path in self.folder.glob("*") if path.name != ".git")
        found = (each for path in paths for each in (path, *path.rglob("*")))
        return {str(each.relative_to(self.folder)): _text(each) for each in found}

    def require_files(self, *states):
        """Which of them the folder is in."""
        found = self.on_disk()
        wanted = [_with_folders(each) for each in states]
        odd = sorted(found.items() ^ wanted[-1].items(), key=str)
        assert found in wanted, f"half-applied or repeated changes after {self.name}: {odd}"
        return wanted.index(found)

    def call(self, tool, tool_input, *, key=None, on_ask=None):
        """Resends it until it has ended. It must have run, and have its result."""
        key, body = key or self.name, {"tool": tool, "input": tool_input}
        sending = {"key": key, "json": body, "params": _WAIT}
        while True:
            call = self.line.send("agent", "POST", f"{self.session}/calls", **sending).json()
            if call["status"] == "pending_approval":
                self._answer(call, on_ask)
            elif call["status"] not in ("queued", "running", "failed"):
                break
        assert call["status"] == "completed" and call["result"], f"a lost result: {call}"
        self.acknowledged[key] = call
        self.calls += 1
        return call

    def bash(self, command, **options):
        return self.call("Bash", {"command": command}, **options)

    def take_changes(self):
        """A call that may write lands whatever is in the copy."""
        self.bash("touch /tmp/a", key=f"{self.name}-{self.calls}")

    def _answer(self, call, on_ask):
        assert on_ask, call
        path = f"/v1/approvals/{call['approval_id']}"
        if self.line.get(path)["status"] == "pending":
            self.require_files(self.files)
            answer = {"verdict": on_ask(call)}
            self.line.send("approver", "POST", path, json=answer, also=[409])
        time.sleep(0.02)

    def diff_of(self, call):
        return self.line.send("approver", "GET", f"/v1/calls/{call['id']}/diff").json()["diff"]

    def marking(self, *, tallied=True):
        """Shell text that draws the mark `$m`."""
        return f'm="{self.name} $SRANDOM"; echo $m{"; echo $m >> ~/tally" * tallied}'

    def mark_of(self, call, *, tallied=True):
        mark = call["result"]["stdout"].partition("\n")[0]
        assert mark.startswith(f"{self.name} "), f"a lost result: {call}"
        self.tally += [mark] * tallied
        return mark

    def changing(self, *more):
        """Shell text that modifies, appends to, adds and deletes files."""
        written = " ".join([*_FILES, *more, f"new/{self.name}/a"])
        return (
            f"rm -rf new; mkdir -p src new/{self.name}; "
            f"for f in {written}; do echo $m > $f; done; echo $m >> log"
        )

    def changed(self, files, mark, *more):
        """What `changing` makes of these files."""
        kept = {path: text for path, text in files.items() if not path.startswith("new/")}
        written = dict.fromkeys([*_FILES, *more, f"new/{self.name}/a"], f"{mark}\n")
        return kept | written | {"log": f"{files.get('log', '')}{mark}\n"}

    def change(self):
        call = self.bash(f"{self.marking()}; {self.changing()}")
        self.files = self.changed(self.files, self.mark_of(call))
        return call

    def once(self, path, after):
        """For a request that has no key. After a lost reply, the folder says whether it acted."""
        while (reply := self.line.send_once("approver", "POST", path, json={})) is None:
            self.line.get(self.session)
            if self.require_files(self.files, after):
                again = self.line.send("approver", "POST", path, json={}, also=[409])
                assert again.status_code == 409, f"a duplicate: {again.text}"
                break
        else:
            assert reply.status_code == 200, reply.text
        self.files = after

    def undo_of(self, step):
        before = self.files
        call = step()
        self.require_files(self.files)
        self.once(f"/v1/calls/{call['id']}/undo", before)


class Editor(Agent):
    steps = ("plain", "post", "change", "edit", "undo", "label", "read_labelled")

    def prepare(self):
        self.files = {CUSTOMERS: SECRET, "notes": "end\n"}
        (self.folder / CUSTOMERS).parent.mkdir(parents=True)
        for path, text in self.files.items():
            (self.folder / path).write_text(text)

    def plain(self):
        self.mark_of(self.bash(f"{self.marking()}; sleep {self.random.uniform(0.01, 0.2):.2f}"))

    def post(self):
        call = self.bash(f"{self.marking()}; {self.reports.command(self.name)}")
        self.mark_of(call)
        # The proxy dies with the gateway, so the report may not have arrived.
        has_receipt = f"receipt {self.name}" in call["result"]["stdout"]
        assert has_receipt <= self.reports.counts[self.name] <= 1, f"a duplicate: {self.name}"

    def edit(self):
        self.call("Read", {"file_path": "notes"}, key=f"{self.name}-read")
        edit = {"file_path": "notes", "old_string": "end", "new_string": f"{self.name} end"}
        self.call("Edit", edit)
        self.files = self.files | {"notes": self.files["notes"].replace("end", edit["new_string"])}

    def undo(self):
        self.undo_of(self.change)

    def label(self):
        self.mark_of(self.bash(f"{self.marking()}; echo label {self.name}"))
        self.labels.add(self.name)

    def read_labelled(self):
        unnamed = self.bash("cat $(echo atad | rev)/*", key=f"{self.name}-unnamed")
        assert "pii" in self.labels or SECRET not in unnamed["result"]["stdout"]
        assert SECRET in self.call("Read", {"file_path": CUSTOMERS})["result"]["content"]
        self.labels.add("pii")


class Committer(Agent):
    steps = ("commit", "commit", "undo")

    def prepare(self):
        super().prepare()
        run(self.folder, "git init -q; git commit -q --allow-empty -m first")
        self.subjects = ["first"]

    def commit(self):
        call = self.bash(f'{self.marking()}; {self.changing()}; git add -A; git commit -qm "$m"')
        self.subjects.append(self.mark_of(call))
        self.files = self.changed(self.files, self.subjects[-1])
        return call

    def undo(self):
        self.undo_of(self.commit)
        self.subjects.pop()

    def require_files(self, *states):
        """The index and the branch must have moved with the files."""
        index = super().require_files(*states)
        said = run(self.folder, "git --no-optional-locks status --porcelain; git log --format=%s")
        marks = states[index].get("log", "").splitlines()
        assert said.splitlines() == [*marks[::-1], "first"], f"half-applied in git: {self.name}"
        return index

    def end_session(self):
        super().end_session()
        left = "find .git -name '*.lock' -o -name '.callgate-staged-*'"
        assert run(self.folder, f"git fsck --no-dangling --no-progress 2>&1; {left}") == ""


class Asker(Agent):
    steps = ("approve_text", "approve_changes", "refuse_changes")

    def approve_text(self):
        call = self.bash(f"sleep 0; {self.marking()}; {self.changing()}", on_ask=lambda _: "allow")
        self.files = self.changed(self.files, self.mark_of(call))

    def approve_changes(self):
        self.files = self.changed(self.files, self._held("allow"), "a.ask")

    def refuse_changes(self):
        self._held("deny")

    def _held(self, verdict):
        diffs = []
        command = f"{self.marking()}; {self.changing('a.ask')}"
        call = self.bash(command, on_ask=lambda call: diffs.append(self.diff_of(call)) or verdict)
        mark = self.mark_of(call)
        assert len(diffs) == 1 and mark in diffs[0], f"{mark} is not what was shown: {diffs}"
        return mark


class Trier(Agent):
    """No rule allows its commands. A trial may be taken back and run again, but lands once."""

    settings = {"permissions": {"allow": ["Bash(cat:*)"]}}
    steps = ("attempt",)

    def attempt(self):
        pause = f"sleep {self.random.uniform(0, 0.1):.2f}"
        asks = []
        command = f"{self.marking(tallied=False)}; {self.changing()}; {pause}"
        call = self.bash(command, on_ask=lambda call: asks.append(call) or "allow")
        assert asks, f"it landed unasked: {call}"
        self.files = self.changed(self.files, self.mark_of(call, tallied=False))


class Launcher(Agent):
    steps = ("job", "change")

    def job(self):
        """Its changes land by themselves if a gateway lives long enough, or else with a call."""
        command = f"m={self.name}; echo $m >> ~/tally; sleep 0.1; {self.changing()}"
        call = self.call("Bash", {"command": command, "run_in_background": True})
        assert call["result"]["background_id"], f"a lost result: {call}"
        self.tally.append(self.name)
        self.files = self.changed(self.files, self.name)
        for _ in range(_JOB_WAITS):
            time.sleep(self.random.uniform(0.5, 4))
            with suppress(FileNotFoundError):  # They are landing just now.
                if self.on_disk() == _with_folders(self.files):
                    return
            self.take_changes()


class Stager(Agent):
    opening = {"staged": True}
    steps = ("apply", "apply", "discard")
    # Its workspace is cloned only when a session begins.
    longest_session = 8

    def apply(self):
        self.once(f"{self.session}/apply", self._stage())

    def discard(self):
        self._stage()
        self.line.send("approver", "POST", f"{self.session}/discard", json={}, also=[409])
        assert self.line.get(f"{self.session}/diff")["changes"] == []

    def _stage(self):
        call = self.bash(f"{self.marking()}; {self.changing()}")
        self.require_files(self.files)
        return self.changed(self.files, self.mark_of(call))


class Uploader(Agent):
    """Only a kept workspace takes uploads. `folder` holds the gateway's kept workspaces."""

    steps = ("upload", "upload", "change")

    def prepare(self):
        pass

    def open_session(self):
        super().open_session()
        if not self.done:
            self.bash("true", key="first")
            [self.folder] = self.folder.glob("sandboxes/*/workspaces/*")

    def upload(self):
        sent = {f"sent/{number}": self.name for number in range(20)}
        archive = tar(*(member(path, text.encode()) for path, text in sent.items()))
        path = f"{self.session}/files"
        while (reply := self.line.send_once("admin", "PUT", path, content=archive)) is None:
            self.take_changes()
            self.require_files(self.files, self.files | sent)
        assert reply.status_code == 200, reply.text
        self.files = self.files | sent


AGENTS = (Editor, Committer, Asker, Trier, Launcher, Stager, Uploader)


def _text(path):
    return None if path.is_dir() else path.read_text()


def _with_folders(files):
    folders = (path[:end] for path in files for end, char in enumerate(path) if char == "/")
    return dict.fromkeys(folders) | files
