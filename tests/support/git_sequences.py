"""Everyday uses of git. Each starts from `HISTORY`, and each step is one call."""

# A repository beside the others, which serves as a remote or a submodule.
_LIBRARY = "git init -q lib; cd lib; echo 1 > l; git add l; git commit -qm lib"
_IGNORE = "echo /lib >> .git/info/exclude"
_SUBMODULE = [_IGNORE, _LIBRARY, "git submodule -q add ./lib sub", "git commit -qm sub"]
_REMOTE = [_IGNORE, "git clone -q . lib; git -C lib remote remove origin", "git remote add up lib"]
_LFS = ["git lfs track '*.bin'", "seq 5000 > art.bin; git add ."]


def _fails(command):
    return f"if {command}; then exit 1; fi"


def _interactive(edit, start="HEAD~2"):
    return f"GIT_SEQUENCE_EDITOR=\"sed -i -e '/^#/d' -e '{edit}'\" git rebase -qi {start}"


SEQUENCES = {
    "status": ["git status", "touch a; git status", "git log --oneline; git diff"],
    "add": ["echo new > n", "git add n"],
    "commit": ["echo 3 > a", "git add a", "git commit -qm third"],
    "commit all": ["echo 3 > a; rm b; git commit -qam third"],
    "amend": ["echo 3 > a", "git commit -qa --amend -m amended"],
    "intent to add": ["echo new > n; git add -N n", "git diff"],
    "rm and mv": ["git rm -q b", "git mv src lib", "git commit -qm moved"],
    "file becomes folder": ["git rm -q b; mkdir b; echo 1 > b/x; git add b", "git commit -qm b"],
    "modes and links": ["chmod +x a; ln -s a link; git add .", "git commit -qm modes"],
    "odd names": ["echo 1 > 'é x'; echo 1 > $'\\xff'; git add .", "git commit -qm odd"],
    "restore": ["echo 3 > a; git add a", "git restore --staged a", "git restore a"],
    "branch": ["git branch topic", "git branch -m topic work/topic", "git branch -D side"],
    "branch becomes folder": ["git branch -m side side/one", "git branch -m side/one side"],
    "switch": ["git switch -q side", "git switch -q -", "git switch -q -", "git switch -q -"],
    "detach": ["git switch -q --detach HEAD~", "echo 3 > b; git commit -qam loose"],
    "orphan": ["git switch -q --orphan pages", "echo 1 > p; git add p", "git commit -qm pages"],
    "tags": ["git tag light", "git tag -am note v1 HEAD~", "git tag -d light"],
    "notes": ["git notes add -m seen", "git notes append -m again"],
    "reset": ["git reset -q --soft HEAD~", "git reset -q", "git reset -q --hard 'HEAD@{2}'"],
    "clean": ["mkdir out; echo 1 > out/x", "git clean -qfd"],
    "stash": ["echo 3 > a", "git stash -q", "git stash pop -q"],
    "stashes": [
        "echo 3 > a; git stash -q",
        "echo new > n; git stash -qu",
        "echo 4 > b; git stash -q",
        "git stash drop -q 'stash@{1}'",
    ],
    "stash conflict": [
        "echo 3 > a; git stash -q; git switch -q clash",
        _fails("git stash pop -q"),
    ],
    "merge": ["git merge -q side"],
    "fast-forward": ["git switch -qc old HEAD~", "git merge -q --ff-only side"],
    "squash": ["git merge -q --squash side", "git commit -qm squashed"],
    "merge left in conflict": [_fails("git merge -q clash")],
    "merge resolved": [_fails("git merge -q clash"), "echo both > a; git add a", "git commit -q"],
    "merge aborted": [_fails("git merge -q clash"), "git merge --abort"],
    "rebase": ["git switch -q side", "git rebase -q main"],
    "rebase resolved": [
        "git switch -q clash",
        _fails("git rebase -q main"),
        "echo both > a; git add a",
        "git rebase --continue",
    ],
    "rebase aborted": ["git switch -q clash", _fails("git rebase -q main"), "git rebase --abort"],
    "rebase skipped": [
        "git switch -q clash; echo 3 > b",
        _fails("git rebase -q --autostash main"),
        "git rebase --skip",
    ],
    "rebase edit": [
        "git switch -q clash",
        _interactive("1s/pick/edit/"),
        "echo 3 > b; git commit -qa --amend",
        "git rebase --continue",
    ],
    "rebase fixup": ["git switch -q clash", _interactive("2s/pick/fixup/")],
    "cherry-pick": ["git cherry-pick side"],
    "cherry-picks resolved": [
        _fails("git cherry-pick main..clash"),
        "git checkout -q --theirs a; git add a",
        "git cherry-pick --continue",
    ],
    "revert": [
        "git merge -q side",
        "git revert side",
        "git revert -n HEAD~2",
        "git revert --continue",
    ],
    "am": [
        _fails("git format-patch --stdout main..clash | git am -q3"),
        "echo both > a; git add a",
        "git am -q --continue",
    ],
    "bisect": [
        "git switch -q clash; git bisect start HEAD HEAD~2",
        "git bisect good",
        "git bisect reset",
    ],
    "gc": [
        "echo 3 > a; git commit -qam third;"
        "git -c gc.reflogExpire=never -c gc.reflogExpireUnreachable=never gc -q --prune=now",
        "git branch -D side",
    ],
    "pack refs": ["git pack-refs --all", "git branch -f side HEAD", "git branch -D clash"],
    "plumbing": [
        "echo 1 | git hash-object -w --stdin > id",
        "git commit-tree -m alone HEAD^{tree} > id",
        "git update-ref refs/heads/alone $(cat id)",
    ],
    "many objects": ["for n in $(seq 150); do echo $n > src/$n; done; git add .; git commit -qm n"],
    "hook": [
        "printf '#!/bin/sh\\necho ran >> ran\\n' > check",
        "printf 'hooks:\\n\\tinstall -D check .git/hooks/pre-commit\\n' > Makefile; make -s",
        "git commit -q --allow-empty -m one",
        "git commit -q --allow-empty -m two",
    ],
    "fetch and pull": [
        *_REMOTE,
        "cd lib; echo 3 > a; git commit -qam third",
        "git fetch -q up; git branch -qu up/main",
        "git pull -q --ff-only",
    ],
    "push": [
        *_REMOTE,
        "git switch -qc topic; git commit -q --allow-empty -m t",
        "git push -qu up topic",
    ],
    "rename a remote": [
        *_REMOTE,
        "git fetch -q up",
        "git remote rename up down",
        "git remote rm down",
    ],
    "init": [_LIBRARY, "cd lib; echo 2 > l; git commit -qam again"],
    "shallow clone": [
        "git clone -q --depth 1 file://$PWD lib; git -C lib remote set-url origin ..",
        "git -C lib fetch -q --unshallow",
    ],
    "remove a clone": [_LIBRARY, "rm -rf lib"],
    "replace a clone": [_LIBRARY, f"rm -rf lib; {_LIBRARY}; git commit -q --amend -m other"],
    "move a clone": [_LIBRARY, "mv lib other"],
    "vendor a clone": [_LIBRARY, "rm -rf lib/.git", "git add lib; git commit -qm vendored"],
    "submodule": [*_SUBMODULE, "cd sub; echo 2 > l; git commit -qam two", "git commit -qam bump"],
    "submodule deinit": [
        *_SUBMODULE,
        "git submodule -q deinit sub",
        "git submodule -q update --init",
    ],
    "submodule moved": [*_SUBMODULE, "git mv sub src/sub", "git commit -qm moved"],
    "submodule removed": [*_SUBMODULE, "git rm -q sub", "rm -rf .git/modules/sub"],
    "submodule absorbed": [
        _LIBRARY,
        "git submodule -q add ./lib lib",
        "git submodule -q absorbgitdirs",
    ],
    "worktree": ["git worktree add -q w side", "cd w; echo 3 > a; git commit -qam third"],
    "worktree moved": ["git worktree add -q w", "git worktree move w src/w"],
    "worktree removed": ["git worktree add -q w", "git worktree remove w"],
    "worktree pruned": ["git worktree add -q w", "rm -rf w", "git worktree prune"],
    "lfs": [*_LFS, "git commit -qm art", "touch art.bin; echo 3 > a; git commit -qam third"],
    "lfs switch": [*_LFS, "git commit -qm art", "git switch -q side", "git switch -q main"],
}
