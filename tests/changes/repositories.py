"""Git commands for either side, and what a repository holds."""

import os
import subprocess

COMMANDS = (
    "git add -A && git commit -qm {name}",
    "git add -A && git commit -qm {name}",
    "git add -A",
    "git status",
    "git switch -qc {name} && git add -A && git commit -qm {name}",
    "git add -A && git commit -q --amend -m {name}",
    "git stash -q",
    "git stash pop -q",
    "git reset -q --hard",
    "git reset -q HEAD~",
    "git switch -qf main",
    "git branch -qf side",
    "git branch -qD side",
    "git merge -q side",
    "git tag -am {name} {name}",
    "git gc -q --prune=now",
)
CREATE = (
    "git init -q -b main --template= && git config user.name U && git config user.email u@x.test"
    " && git add -A && git commit -q --allow-empty -m first"
)
DESCRIBE = "git for-each-ref; cat .git/HEAD; git ls-files --stage"


def shell(folder, command):
    own = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    # Or a repository that has lost its files would send git to one further up.
    own["GIT_CEILING_DIRECTORIES"] = str(folder.parent)
    options = {"capture_output": True, "text": True, "errors": "replace", "cwd": folder}
    return subprocess.run(["sh", "-c", command], env={**os.environ, **own}, **options)


def parse(description):
    """Each ref, HEAD, and each entry of the index."""
    found = {}
    for line in description.strip().splitlines():
        value, _, name = line.partition("\t")
        if not name:
            found["HEAD"] = value
        elif name.startswith("refs/"):
            found[name] = value.split()[0]
        else:
            found[f"index {value[-1]} {name}"] = value
    return found


def read_repository(folder):
    return parse(shell(folder, DESCRIBE).stdout)


def require_intact(folder):
    fsck = shell(folder, "git fsck --no-dangling")
    assert fsck.returncode == 0, f"git fsck failed: {fsck.stdout}{fsck.stderr}"
    inside = [path.name for path in (folder / ".git").rglob("*")]
    left = [name for name in inside if name.endswith(".lock") or name.startswith(".callgate-")]
    assert not left, f"temporary files remain: {left}"
