"""Bound workspaces that share a gateway, and ways to act on a session's copy."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from tests.support.bases import Link
from tests.support.memory.commands import COMMANDS
from tests.support.sandboxes import ran

ORDINARY_USER = 1234
# Where the base is watched as on macOS, one may come and go at any moment.
_COOKIE = ".callgate-staged-cookie-"
_HOST = {"NAME": "Host", "EMAIL": "host@example.test"}


def write(folder, files):
    """None removes a file or a link, and a name that ends in a slash is a folder's."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir(exist_ok=True)
        elif content is None or isinstance(content, Link):
            path.unlink(missing_ok=content is not None)
            if content:
                path.symlink_to(content.target)
        else:
            path.write_text(content)


def read(folder):
    """Every file and link, outside any `.git`."""
    found = {}
    for above, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(above, name) for name in folders + files):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = Link(os.readlink(path))
            elif path.is_file() and not path.name.startswith(_COOKIE):
                found[str(path.relative_to(folder))] = path.read_text(errors="replace")
    return found


def hand_over(folder):
    """Gives it to an ordinary user, unless the tests already run as one."""
    if os.geteuid() == 0:
        for above, folders, files in os.walk(folder):
            for path in (os.path.join(above, name) for name in ("", *folders, *files)):
                if os.lstat(path).st_uid == 0:
                    os.lchown(path, ORDINARY_USER, ORDINARY_USER)


def git(folder, *arguments):
    """The user's own git, with none of this machine's settings."""
    options = ["safe.directory=*", "protocol.file.allow=always", "init.defaultBranch=main"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    env |= {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in _HOST.items()}
    command = ["git", *(word for each in options for word in ("-c", each)), *map(str, arguments)]
    # Git refuses to open some repositories of another user's, whatever the options say.
    env["SUDO_UID"] = str(ORDINARY_USER)
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def rules(**permissions):
    return {"settings": {"permissions": permissions}}


@dataclass
class Project:
    gateway: object
    name: str
    path: Path
    _sessions: list

    def write(self, files):
        write(self.path, files)

    def read(self):
        return read(self.path)

    def git(self, *arguments):
        printed = git(self.path, *arguments)
        hand_over(self.path)
        return printed

    def commit(self, files=None):
        """Makes it a repository, if it is not one yet."""
        self.write(files or {})
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "By the user")
        return self

    def open(self, **body):
        """By default it asks only what no mode allows unasked."""
        body = {"workspace": self.name, "mode": "bypassPermissions", **body}
        self._sessions.append(self.gateway.session(**{k: v for k, v in body.items() if v}))
        return self._sessions[-1]


class Projects:
    def __init__(self, gateway, folders):
        self.gateway = gateway
        self._folders = iter(folders)
        self._sessions = []

    def new(self, files=None):
        folder = next(self._folders)
        write(folder, files or {})
        return Project(self.gateway, folder.parent.name, folder, self._sessions)

    def end_sessions(self):
        while self._sessions:
            self.gateway.admin.delete(self._sessions.pop().path)


@contextmanager
def serving_projects(serve, top, count=120, *, config="", **options):
    """Each project is alone in a folder of its own, so that a write beside it shows."""
    folders = [top / f"p{number}" / "work" for number in range(count)]
    for folder in folders:
        folder.mkdir(parents=True)
        config += f"\n[workspaces.{folder.parent.name}]\npath = {json.dumps(str(folder))}\n"
    with serve(top / "gateway", config=config, bind=False, **options) as gateway:
        yield Projects(gateway, folders)


def changed(call):
    """The kind of each change that a call applied, by path."""
    effects = call["effects"] or {"state": "applied", "changes": []}
    assert effects["state"] == "applied", call
    return {each["path"]: each["kind"] for each in effects["changes"]}


def refusal(call):
    """What the model is told of a call whose changes did not land."""
    result = ran(call)
    assert result["is_error"], call
    assert call["effects"] is None or call["effects"]["state"] == "discarded", call
    return result["content"]


# The rest is for in-memory sandboxes.


def runner_of(session):
    """Starts the sandbox, and brings the user's edits in."""
    ran(session.bash("true"))
    ours = (each for each in session.gateway.containers() if session.id in each.labels.values())
    return next(ours).runner


def copy_of(session, top="/workspace"):
    """The folder that holds the session's copy, as a call would find it."""
    return runner_of(session).locate(top)


def program(session, act, then=None, **options):
    """Runs a command that no rule can see into. `act` is files to write, or is given the copy."""

    async def run(shell):
        copy = shell.files.target("/workspace")
        await (asyncio.to_thread(act, copy) if callable(act) else _written(copy, act))

    with patch.dict(COMMANDS, program=run):
        return session.bash(f"program; {then}" if then else "program", **options)


async def _written(copy, files):
    write(copy, files)
