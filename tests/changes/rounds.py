"""The rounds of a story that is played through a real gateway.

Each starts with the base and its copies at rest. Its checks hold however its races turn out.
"""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import docker

from tests.changes import invariants
from tests.changes.edits import SCRATCH_NAME, differences, is_within, random_edit
from tests.changes.project import USERS_OWN, command_for, is_fair_game, tree_from
from tests.changes.repositories import COMMANDS
from tests.support.changes import undo, undone
from tests.support.gateway import PATIENCE_S, eventually

_PROTECTED = ".claude/settings.json"
_FORBIDDEN = ("locked/file", "locked/new", _PROTECTED, "x.deny", f"{USERS_OWN}/.env")
ROUNDS = (
    *("edit", "tools", "contest", "in_parallel", "job", "forbid", "ask", "git", "git_race"),
    *("undo", "undo_late", "undo_session", "second_session", "kill_gateway", "kill_sandbox"),
    *("kill_while_landing", "large_file"),
)


class Rounds:
    def __init__(self, project, chance, log):
        """`log` is told of each thing that is done."""
        self.project, self.gateway, self.chance, self.log = project, project.gateway, chance, log
        self.session = self.gateway.session()
        self._numbers = itertools.count(1)

    def play(self, name):
        self.log(f"round {name}")
        self._user_works()
        self.project.new_sets()
        getattr(self, name)()
        self.project.require_sound(self.session)

    def edit(self, during=lambda: None):
        """The user saves another file while the call runs, or just after."""
        before, call = self.project.state(), self._start(self._edits(), pause_s=0.03)
        time.sleep(self.chance.uniform(0, 0.3))
        own = self._save(f"{USERS_OWN}/notes")
        during()
        call = self.project.settled(call)
        self._require_kept(own)
        self.project.require_truthful(before, self.project.new_sets(), ignoring=[own[0]])
        if call["status"] == "completed":
            self._require_landed(call)
        return call

    def large_file(self):
        """It crosses the channel in pieces, in each direction."""
        path = self._free_path()
        self.project.edit(("fill", path, self._text("user")))
        edits = [("append", path, self._text("box"))]
        self._require_landed(self.project.settled(self._start(edits)))
        self.project.require_sound(self.session)
        self.project.edit(("remove", path, None))

    def tools(self):
        before, path, text = self.project.state(), self._free_path(), self._text("box")
        self.log(f"Write and Edit {path!r}")
        self.session.call("Write", file_path=path, content=text)
        self.session.call("Edit", file_path=path, old_string=text, new_string=f"{text}!")
        assert self.project.files()[path][2] == f"{text}!"
        self.project.require_truthful(before, self.project.new_sets())

    def contest(self):
        """The user saves a file that the call writes: before it does, or at any moment."""
        path, _ = self._save(self._free_path())
        before, text, enters = self.project.state(), self._text("user"), self.chance.random() < 0.5
        edits = [*self._edits(sparing=path), (self.chance.choice(["write", "save"]), path, "<box>")]
        call = self._start(edits, after=[path, text] if enters else None, pause_s=0.03)
        time.sleep(self.chance.uniform(0, 0.4))
        saved = self._save(path, text)
        call = self.project.settled(call)
        self._require_kept(saved)
        self.project.require_truthful(before, self.project.new_sets(), ignoring=[path])
        if enters:
            assert call["effects"]["state"] == "discarded" and call["result"]["is_error"], call

    def in_parallel(self):
        before, zones = self.project.state(), [self._free_path(), self._free_path()]
        calls = [self._start(self._edits(inside=zone), pause_s=0.03) for zone in zones]
        for zone, call in zip(zones, list(map(self.project.settled, calls)), strict=True):
            self._require_landed(call, zone)
        self.project.require_truthful(before, self.project.new_sets())

    def job(self):
        before, last = self.project.state(), ("write", self._free_path(), self._text("box"))
        edits = [*self._edits(), last]
        self.log(f"job {edits!a}")
        self.session.bash(f"(sleep 0.2; {command_for(edits, pause_s=0.05)} >/tmp/job) 2>&- >&- &")
        own = self._save(f"{USERS_OWN}/notes")
        eventually(lambda: self.project.files().get(last[1], "...")[2] == last[2])
        self._require_landed(self.session.bash("until [ -s /tmp/job ]; do :; done; cat /tmp/job"))
        self._require_kept(own)
        self.project.require_truthful(before, self.project.new_sets(), ignoring=[own[0]])

    def forbid(self):
        before, path = self.project.state(), self.chance.choice(_FORBIDDEN)
        edits = [*self._edits(), ("write", path, self._text("forbidden"))]
        call = self.project.settled(self._start(edits, then=(then := self._git_command())))
        if path == _PROTECTED and "commit" in then and call["status"] == "pending_approval":
            # It matches a commit, as it would after a pull.
            self._require_state(before)
            self.gateway.answer(call, "deny").raise_for_status()
            call = self.gateway.ended(call)
        assert call["effects"]["state"] == "discarded" and call["result"]["is_error"], call
        self._require_state(before)

    def ask(self):
        path = self.chance.choice([".mcp.json", "reviewed/file"])
        before, text = self.project.state(), self._text("box")
        call = self.project.settled(self._start([*self._edits(), ("write", path, text)]))
        assert (call["status"], call["effects"]["state"]) == ("pending_approval", "pending"), call
        self._require_state(before)
        saved = self._save(path) if self.chance.random() < 0.4 else None
        before, verdict = self.project.state(), self.chance.choice(["allow", "allow", "deny"])
        self.log(f"answer {verdict}")
        self.gateway.answer(call, verdict).raise_for_status()
        if self.chance.random() < 0.3:
            self._kill_gateway(within_s=0.03)
        call = self.gateway.ended(call)
        if verdict == "allow" and not saved:
            self._require_landed(call)
            self.project.require_truthful(before, self.project.new_sets())
        else:
            assert call["effects"]["state"] == "discarded", call
            self._require_state(before)

    def git(self):
        before = self.project.state()
        call = self.project.settled(self._start(self._edits(), then=self._git_command()))
        assert not call["effects"] or call["effects"]["state"] == "applied", call
        self.project.require_truthful(before, self.project.new_sets())
        return call

    def git_race(self):
        """Both commit to one branch. The user's commit must stay on it."""
        call = self._start(self._edits(), then="git add -A; git commit -qm box", pause_s=0.03)
        time.sleep(self.chance.uniform(0, 0.4))
        name = f"user-{next(self._numbers)}"
        self.log(f"user commits {name}")
        committed = self.project.shell(f"git commit --allow-empty -qm {name}").returncode == 0
        self.project.settled(call)
        assert not committed or name in self.project.shell("git log --format=%s").stdout.split()

    def undo(self):
        before, call = self.project.state(), self.git()
        after = self.project.state()
        for state in (
            (before, after, before)[: self.chance.randint(1, 3)] if call["effects"] else ()
        ):
            self.log("undo")
            call = undone(self.gateway.approver, call)
            self._require_state(state)

    def undo_late(self):
        """The user has saved one of the call's files since."""
        path, _ = self._save(self._free_path())
        before, edits = self.project.state(), [*self._edits(sparing=path), ("save", path, "<box>")]
        call = self.project.settled(self._start(edits))
        saved, after = self._save(path), self.project.state()
        assert undo(self.gateway.approver, call).status_code == 409
        self._require_state(after)
        assert undone(self.gateway.approver, call, skip_changed=True)["skipped"] == [path]
        self._require_kept(saved)
        self._require_state(before, but=path)

    def undo_session(self):
        """Of a session that inherited a copy, and has ended."""
        self.session.end()
        self.session, before = self.gateway.session(), self.project.state()
        for _ in range(3):
            self.git()
        self.session.end()
        undone(self.gateway.approver, self.session)
        self._require_state(before)
        self.session = self.gateway.session()

    def second_session(self):
        """Both write one file. The later one is refused, unless it began after the other landed."""
        other, before, path = self.gateway.session(), self.project.state(), self._free_path()
        plans = [[("write", path, f"<{n}>"), ("write", f"{path}-{n}", "")] for n in range(2)]
        calls = [self._start(plans[0], pause_s=0.1), self._start(plans[1], session=other)]
        landed = [self.project.settled(call)["effects"]["state"] == "applied" for call in calls]
        files = self.project.files()
        assert [f"{path}-{n}" in files for n in range(2)] == landed
        assert files[path][2] in [f"<{n}>" for n in range(2) if landed[n]]
        self.project.require_truthful(before, self.project.new_sets())
        self.project.require_sound(other)
        other.end()

    def kill_gateway(self):
        self.edit(during=lambda: self._kill_gateway(within_s=0.2))

    def kill_while_landing(self):
        """A commit of many files, or its undo, is cut short while it is being applied."""
        before, folder, in_undo = (
            self.project.state(),
            self._free_path(),
            self.chance.random() < 0.5,
        )
        then = (
            f"mkdir {folder}; seq -f {folder}/%g 60 | xargs touch; git add -A; git commit -qm many"
        )
        steps, call = self.chance.randint(1, 3), self._start([], then=then)
        if in_undo:
            call = self.project.settled(call)
            self.log("undo")
            after, sender = self.project.state(), ThreadPoolExecutor(1)
            sender.submit(undo, self.gateway.approver, call)
            sender.shutdown(wait=False)
        self._await_landing(folder, steps, going=in_undo)
        self._kill_gateway(within_s=0.01)
        if in_undo:
            self._require_state(before)
            assert self.gateway.get(call)["effects"]["state"] == "undone"
            undone(self.gateway.approver, self.project.new_sets()[0])
            self._require_state(after)
        else:
            assert self.project.settled(call)["effects"]["state"] == "applied"
            self.project.require_truthful(before, self.project.new_sets())
            assert self.project.shell("git log -1 --format=%s").stdout == "many\n"
        assert len(list((self.project.base / folder).iterdir())) == 60
        self.project.edit(("remove", folder, None))

    def _await_landing(self, folder, steps, *, going):
        """Until the folder's first, middle or last file has come or gone."""
        file = self.project.base / folder / ("1", "4", "9")[steps - 1]
        deadline = time.monotonic() + PATIENCE_S
        while file.exists() == going:
            assert time.monotonic() < deadline, "nothing landed"
            time.sleep(0.0005)

    def kill_sandbox(self):
        def kill():
            self.log("kill the sandbox")
            for container in self.gateway.containers():
                if container.attrs["Labels"]["callgate.session"] == self.session.id:
                    with suppress(docker.errors.APIError):  # It has stopped already.
                        container.kill()

        self.edit(during=kill)

    def _kill_gateway(self, within_s):
        time.sleep(self.chance.uniform(0, within_s))
        self.log("kill -9, and restart")
        self.gateway.kill()
        self.gateway.start()

    def _user_works(self):
        for _ in range(self.chance.randint(0, 3)):
            edit = self._random_edit("user", is_fair_game)
            if edit[0] != "pipe":
                self.log(f"user {edit!a}")
                self.project.edit(edit)
        if self.chance.random() < 0.3:
            folder, name = f"{USERS_OWN}/{next(self._numbers)}", self.chance.choice(["", "vault/"])
            secret = f"{folder}/{name}{'key' if name else '.env'}"
            self.log(f"user writes and links {secret}")
            self.project.edit(("write", secret, self._text("secret")))
            self.project.edit(("hard_link", f"{folder}-link", secret))
        if self.chance.random() < 0.3:
            self.log(f"user {(command := self._git_command())}")
            self.project.shell(command)

    def _text(self, author):
        return f"<{author} {next(self._numbers)}>"

    def _free_path(self):
        return f"file-{next(self._numbers)}"

    def _git_command(self):
        return self.chance.choice(COMMANDS).format(name=f"n{next(self._numbers)}")

    def _random_edit(self, author, may_touch, names=()):
        files, text = self.project.files(), self._text(author)
        return random_edit(self.chance, files, text, names=names, may_touch=may_touch)

    def _edits(self, *, sparing=None, inside=None):
        def may_touch(path):
            return is_fair_game(path) and path != sparing

        names = () if inside else (".env", SCRATCH_NAME)
        edits = [
            self._random_edit("box", may_touch, names) for _ in range(self.chance.randint(1, 5))
        ]
        if sparing:  # Another of its names would change with it.
            return [each for each in edits if each[0] != "hard_link"]
        if inside:
            edits = [each for each in edits if each[0] not in ("move", "hard_link", "link")]
            return [(action, f"{inside}/{path}", detail) for action, path, detail in edits]
        return edits

    def _start(self, edits, *, then="true", session=None, **plan):
        self.log(f"call {edits!a} {plan}, then {then}")
        return (session or self.session).start(f"{command_for(edits, **plan)}; {then}; true")

    def _save(self, path, text=None):
        edit = self.chance.choice(["write", "save"]), path, text or self._text("user")
        self.log(f"user {edit!a}")
        self.project.edit(edit)
        return edit[1:]

    def _require_kept(self, saved):
        """A save that was under way as its file was replaced is kept beside it."""
        path, text = saved
        found = [entry[2] for at, entry in self.project.files().items() if at.startswith(path)]
        assert text in found, f"the user's {text} is gone from {path}"

    def _require_landed(self, call, zone=None):
        assert not call["result"]["is_error"], call

        def part(tree):
            inside = (lambda path: is_within(path, zone)) if zone else (lambda path: True)
            return {p: e for p, e in tree.items() if inside(p) and not is_within(p, USERS_OWN)}

        made, project = part(tree_from(call["result"]["stdout"])), self.project
        invariants.require_converged(part(project.files()), made, project.hides(), project.stayed)

    def _require_state(self, wanted, but=None):
        found = self.project.state()
        apart = differences(*(invariants.without_set_id(each.files) for each in (wanted, found)))
        apart.pop(but, None)
        assert not apart, f"the base is not as it was: {apart}"
        assert found.git == wanted.git, "the repository is not as it was"
