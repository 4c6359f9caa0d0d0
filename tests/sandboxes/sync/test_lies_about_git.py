"""Whatever a runner says is in its `.git`, the user's repository stays sound and runs nothing."""

import hashlib
import random
import stat
import struct
import zlib

import pytest

from tests.support.bases import Link
from tests.support.copies import changed, read
from tests.support.liar import Liar, folder, stamp

ABSENT = "ab" * 20
WHO = b"A <a@example.test> 1700000000 +0000"


def raw(content):
    return stamp(stat.S_IFREG | 0o644, len(content)), content


class Forger:
    """Builds git's files by hand."""

    def __init__(self, projects):
        self.project = projects.new().commit({"a": "1"})
        self.head = self.project.git("rev-parse", "HEAD")
        self.liar = Liar(self.project.open())
        self.objects = {}
        self._before = self.state()

    def state(self):
        """Every file in and beside the workspace, apart from objects."""
        files = (path for path in self.project.path.parent.rglob("*") if not path.is_dir())
        return {str(path): path.read_bytes() for path in files if "objects" not in path.parts}

    def is_untouched(self):
        self.project.git("fsck", "--strict")
        return self.state() == self._before

    def add(self, kind, body, name=None):
        whole = b"%s %d\0%s" % (kind, len(body), body)
        name = name or hashlib.sha1(whole, usedforsecurity=False).hexdigest()
        self.objects[f".git/objects/{name[:2]}"] = folder()
        self.objects[f".git/objects/{name[:2]}/{name[2:]}"] = raw(zlib.compress(whole))
        return name

    def tree(self, name=b"b", target=None, mode=b"100644"):
        target = target or self.add(b"blob", b"2")
        return self.add(b"tree", b"%s %s\0%s" % (mode, name, bytes.fromhex(target)))

    def commit(self, tree=None, parent=None, name=None):
        body = f"tree {tree or self.tree()}\nparent {parent or self.head}\n".encode()
        return self.add(b"commit", body + b"author %s\ncommitter %s\n\nX\n" % (WHO, WHO), name)

    def index(self, name, target=None, mode=0o100644):
        target = bytes.fromhex(target or self.add(b"blob", b"2"))
        entry = struct.pack(">24xI12x20sH", mode, target, len(name)) + name
        body = b"DIRC" + struct.pack(">II", 2, 1) + entry + bytes(8 - len(entry) % 8)
        return raw(body + hashlib.sha1(body, usedforsecurity=False).digest())

    def config(self, added):
        return (self.project.path / ".git/config").read_text() + added

    def call(self, files):
        """Whatever asks is denied."""
        call = self.liar.call(self.objects | {f".git/{k}": v for k, v in files.items()})
        if call["status"] == "pending_approval":
            self.project.gateway.answer(call, "deny")
            call = self.project.gateway.ended(call)
        assert call["status"] == "completed", call
        assert not self.project.gateway.events(level="error", session_id=call["session_id"])
        return call


@pytest.fixture
def forger(projects):
    return Forger(projects)


def test_a_sound_branch_index_and_remote_land(forger):
    files = {"refs/heads/x": forger.commit() + "\n", "index": forger.index(b"b")}
    files["config"] = forger.config('[remote "r"]\nurl = https://example.test/r\n')
    assert changed(forger.call(files)) == {}
    assert not forger.is_untouched()
    assert forger.project.git("show", "x:b") == forger.project.git("show", ":b") == "2"
    assert forger.project.git("remote") == "r"


def branch(commit, name="x"):
    return {f"refs/heads/{name}": f"{commit}\n"}


LIES = {
    "a missing commit": lambda f: branch(ABSENT),
    "a commit under another hash": lambda f: branch(f.commit(name=ABSENT)),
    "a blob under another hash": lambda f: branch(
        f.commit(f.tree(b"b", f.add(b"blob", b"", ABSENT)))
    ),
    "a missing tree": lambda f: branch(f.commit(ABSENT)),
    "a missing blob": lambda f: branch(f.commit(f.tree(target=ABSENT))),
    "a missing parent": lambda f: branch(f.commit(parent=ABSENT)),
    "a blob for a commit": lambda f: branch(f.add(b"blob", b"")),
    "a blob for a tree": lambda f: branch(f.commit(f.add(b"blob", b""))),
    "a malformed commit": lambda f: branch(f.add(b"commit", b"nonsense")),
    "a tree that holds .GIT": lambda f: branch(f.commit(f.tree(b".GIT"))),
    "a tree that holds ..": lambda f: branch(f.commit(f.tree(b".."))),
    "a linked .gitmodules": lambda f: branch(f.commit(f.tree(b".gitmodules", mode=b"120000"))),
    "a ref named ..": lambda f: branch(f.head, "a..b"),
    "a ref with an escape": lambda f: branch(f.head, "a\x1b[2J"),
    "a packed ref that climbs": lambda f: {"packed-refs": f"{f.head} refs/../../../planted\n"},
    "a packed ref that is a hook": lambda f: {"packed-refs": f"{f.head} hooks/pre-commit\n"},
    "a ref that is a link": lambda f: {"refs/heads/x": Link("../../../../planted")},
    "a HEAD that climbs": lambda f: {"HEAD": "ref: refs/heads/../../../planted\n"},
    "a log of a missing commit": lambda f: {"logs/HEAD": f"{f.head} {ABSENT} {WHO.decode()}\tx\n"},
    "an index entry that climbs": lambda f: {"index": f.index(b"../planted")},
    "an absolute index entry": lambda f: {"index": f.index(b"/planted")},
    "an index entry in .git": lambda f: {"index": f.index(b".Git/hooks/pre-commit")},
    "an index entry with no blob": lambda f: {"index": f.index(b"b", ABSENT)},
    "a set-id index entry": lambda f: {"index": f.index(b"b", mode=0o104755)},
    "an index of billions": lambda f: {"index": raw(b"DIRC\0\0\0\2\xff\xff\xff\xff" + bytes(20))},
    "a hook": lambda f: {"hooks/pre-commit": "touch planted"},
    "alternates": lambda f: {"objects/info/alternates": "/planted\n"},
    "a commondir": lambda f: {"commondir": "../planted\n"},
    "a worktree's config": lambda f: {"config.worktree": "[core]\nfsmonitor = planted\n"},
    "fsmonitor": lambda f: {"config": f.config("[CORE]fsMonitor = planted\n")},
    "an include": lambda f: {"config": f.config("[include]\npath = ../planted\n")},
    "another worktree": lambda f: {"config": f.config("[core]\nworktree = /planted\n")},
    "a URL that runs": lambda f: {"config": f.config('[remote "r"]\nurl = ext::planted\n')},
    "a URL that is an option": lambda f: {"config": f.config('[remote "r"]\nurl = --planted\n')},
    "an update that runs": lambda f: {"config": f.config('[submodule "s"]\nupdate = !planted\n')},
    "a rebase that runs": lambda f: {"rebase-merge/git-rebase-todo": "exec planted\n"},
}


@pytest.mark.parametrize("lie", LIES)
def test_a_lie_changes_nothing(forger, lie):
    forger.call(LIES[lie](forger))
    assert forger.is_untouched()
    assert not (forger.project.path / ".git/objects/info/alternates").exists()


def test_an_object_that_the_user_has_is_never_replaced(forger):
    blob = forger.add(b"blob", b"forged", forger.project.git("rev-parse", "HEAD:a"))
    forger.call(branch(forger.commit(forger.tree(target=blob))))
    forger.project.git("fsck", "--strict")
    assert forger.project.git("show", "HEAD:a") == "1"


def test_a_config_value_cannot_smuggle_in_another_key(forger):
    smuggled = '[branch "main"]\nremote = "r\\n[core]\\nfsmonitor = planted"\n'
    smuggled += '[remote "a\\"]\\\\"]\nurl = https://example.test/\\n[core]fsmonitor=planted\n'
    forger.call({"config": forger.config(smuggled)})
    assert "core.fsmonitor" not in forger.project.git("config", "--list", "--name-only")


@pytest.mark.parametrize("seed", range(3))
def test_randomly_damaged_git_files_leave_the_repository_sound(forger, seed):
    chance = random.Random(seed)
    for number in range(12):
        files = {"index": forger.index(b"b%d" % number)[1], "HEAD": b"ref: refs/heads/main\n"}
        files["packed-refs"] = f"{forger.commit()} refs/heads/x{number}\n".encode()
        files["config"] = forger.config(f'[branch "x{number}"]\nremote = r\n').encode()
        files["logs/HEAD"] = f"{forger.head} {forger.head} {WHO.decode()}\tx\n".encode()
        damaged = bytearray(files[name := chance.choice(sorted(files))])
        at = chance.randrange(len(damaged))
        damaged[at : at + chance.choice([0, 1, 1, 99])] = chance.randbytes(chance.randint(0, 2))
        forger.call({k: raw(bytes(v)) for k, v in (files | {name: damaged}).items()})
        forger.project.git("fsck", "--strict")
        assert read(forger.project.path.parent) == {"work/a": "1"}
