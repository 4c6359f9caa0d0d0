"""The task: fix the failing tests, then add `restore` and `watch`."""

from benchmarks.friction.steps import (
    bash,
    edit,
    glob,
    grep,
    job_output,
    kill_job,
    read,
    start_job,
    write,
)

_REPRODUCE = """\
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
mkdir "$tmp/a b" && touch "$tmp/a b/x"
bash -x bin/snap save "$tmp/a b" "$tmp/store" 2>&1 | tail -6"""
_PRUNE_CASES = """\
for keep in 0 1 3 9; do
  d=$(mktemp -d); touch "$d"/{1..4}.tar.gz
  bin/snap prune "$d" $keep
  echo "keep $keep: $(ls "$d" | xargs)"; rm -r "$d"
done"""
_NEW_FUNCTIONS = """\
cat >> lib/snap.sh <<'EOF'

restore() {
  [ -e "$1/latest" ] || die "no snapshot in $1"
  mkdir -p "$2"
  tar -xzf "$1/latest" -C "$2"
}

watch_folder() {
  while save "$1" "$2"; do
    sleep "${SNAP_EVERY:-60}"
  done
}
EOF"""
_RESTORE_TEST = """\
mkdir "$WORK/in"
echo hello >"$WORK/in/a.txt"
chmod 600 "$WORK/in/a.txt"
bin/snap save "$WORK/in" "$WORK/store"
bin/snap restore "$WORK/store" "$WORK/out"
diff -r "$WORK/in" "$WORK/out"
[ "$(stat -c %a "$WORK/out/a.txt")" = 600 ]
"""
_CHECK_DOCS = """\
grep -oE '^  [a-z]+\\)' bin/snap | tr -d ' )' | while read -r verb; do
  grep -q "snap $verb" README.md || echo "undocumented: $verb"
done; echo checked"""

STEPS = [
    # Finding its way.
    bash("ls -la . bin lib tests", "test_prune.sh"),
    bash("git status -sb; git branch -a; git log --format='%h %an %s' -5", "## main"),
    read("README.md", "tests/run.sh"),
    glob("**/*.sh", "lib/snap.sh"),
    read("bin/snap", "set -euo pipefail"),
    read("lib/snap.sh", "prune()"),
    bash('for f in tests/*.sh; do echo "--- $f"; cat "$f"; done', "my files"),
    bash("bash --version | head -1; type shellcheck bats 2>&1", "not found", exit_code=1),
    bash("git ls-files -s | awk '{print $1, $4}'", "100755 bin/snap"),
    bash("./tests/run.sh", "2 failed", exit_code=1),
    bash("git switch -c fixes", "fixes", leaves={".git/HEAD": "fixes"}),
    # Names with spaces.
    bash(_REPRODUCE, "Cannot open"),
    bash("grep -nE '[^\"]\\$[0-9]' lib/snap.sh bin/snap", "-C $1"),
    edit("lib/snap.sh", "-C $1 .", '-C "$1" .'),
    bash(_REPRODUCE, "saved 2"),
    bash("WORK=$(mktemp -d) bash -e tests/test_save.sh && echo PASS", "PASS"),
    # Pruning.
    bash(_PRUNE_CASES, "keep 1: 1.tar.gz"),
    bash("printf '%s\\n' 1 2 3 | sort -r | tail -n +3", "1"),
    bash("git log -S'tail -n' --oneline -- lib", "Add the files"),
    bash("sed -i 's/| sort |/| sort -r |/' lib/snap.sh", leaves={"lib/snap.sh": "sort -r"}),
    bash(_PRUNE_CASES, "keep 1: 4.tar.gz"),
    bash("tests/run.sh", "0 failed"),
    bash("git diff", "sort -r"),
    bash("git add lib/snap.sh && git commit -m 'Quote the folder, and prune the oldest'", "1 file"),
    # Tidying.
    grep("`", "date +", path="lib"),
    bash(
        "sed -i.bak -E 's/`([^`]*)`/$(\\1)/' lib/snap.sh && diff lib/snap.sh.bak lib/snap.sh",
        "$(date +",
        exit_code=1,
        leaves={"lib/snap.sh.bak": "`date"},
    ),
    bash("rm lib/snap.sh.bak", leaves={"lib/snap.sh.bak": None}),
    bash('for f in bin/snap lib/*.sh tests/*.sh; do bash -n "$f" || echo "bad $f"; done'),
    bash("bash -c '. lib/snap.sh; declare -F'", "declare -f prune"),
    bash("sh -n install.sh && echo posix", "posix"),
    grep("TODO", "a dry run"),
    bash("bash tests/run.sh | tail -1", "0 failed"),
    bash("git commit -qam 'Replace backticks' && git show --stat HEAD", "1 file changed"),
    # Two new commands.
    write("tests/test_restore.sh", _RESTORE_TEST),
    bash("tests/run.sh 2>&1 | grep -A3 FAIL", "usage: snap"),
    bash("tar --help | grep -i -A1 'preserve-perm'", "--preserve-permissions"),
    bash(_NEW_FUNCTIONS, leaves={"lib/snap.sh": "watch_folder()"}),
    edit(
        "bin/snap",
        '  *) die "usage: snap save|prune ..." ;;',
        '  restore) restore "$2" "$3" ;;\n  watch) watch_folder "$2" "$3" ;;\n'
        '  *) die "usage: snap save|prune|restore|watch ..." ;;',
    ),
    bash("tests/run.sh", "0 failed"),
    bash('bin/snap restore /tmp/nowhere /tmp/out; echo "status=$?"', "status=2"),
    bash("bin/snap", "restore|watch", exit_code=2),
    bash("SNAP_NOW=1 bin/snap save lib /tmp/store && ls -l /tmp/store", "latest -> 1.tar.gz"),
    bash("bin/snap restore /tmp/store /tmp/out && diff -r lib /tmp/out && echo same", "same"),
    bash("diff <(tar -tzf /tmp/store/latest | sort) <(cd lib && find . | sort)", "./", exit_code=1),
    bash("SNAP_EVERY=0.2 timeout 1 bin/snap watch lib /tmp/store; echo $?", "124"),
    start_job("SNAP_EVERY=1 bin/snap watch lib /tmp/watched"),
    job_output("saved 2"),
    bash("sleep 1; ls -l /tmp/watched", "latest ->"),
    kill_job(),
    bash("pgrep -fc 'bin/sna[p] watch'", "0", exit_code=1),
    bash("rm -rf /tmp/store /tmp/out /tmp/watched"),
    # Installing, and the docs.
    read("install.sh", "PREFIX"),
    bash('p=$(mktemp -d) && PREFIX=$p ./install.sh && "$p/bin/snap" save lib "$p/s"', "saved"),
    bash(_CHECK_DOCS, "undocumented: restore"),
    edit(
        "README.md",
        "STORE KEEP\n",
        "STORE KEEP\n    bin/snap restore STORE FOLDER\n    bin/snap watch FOLDER STORE\n",
    ),
    bash(f"{{ {_CHECK_DOCS}; }} | wc -l", "1"),
    bash(
        "mkdir -p scripts && printf '#!/bin/sh\\nbash -n bin/snap && exec tests/run.sh\\n'"
        " > scripts/check",
        leaves={"scripts/check": "exec tests/run.sh"},
    ),
    bash("scripts/check", "Permission denied", exit_code=126),
    bash("chmod +x scripts/check"),
    bash("scripts/check", "0 failed"),
    # Finishing.
    bash("git stash -u && tests/run.sh | tail -1 && git stash pop", "0 failed"),
    bash("for i in 1 2 3; do tests/run.sh >/dev/null || echo flaky; done; echo done", "done"),
    bash("git status --porcelain", "?? scripts/"),
    bash("git add -A", leaves={".git/index": "scripts/check"}),
    bash("git diff --staged --summary", "create mode 100755 scripts/check"),
    bash("git commit -m 'Add restore and watch'", "5 files changed"),
    bash(
        "{ echo '# Changes'; git log --reverse --format='- %s' main..; } > CHANGES.md",
        leaves={"CHANGES.md": "- Replace backticks"},
    ),
    bash("git add CHANGES.md && git commit --amend --no-edit", "6 files changed"),
    bash("git archive HEAD | tar -t | wc -l", "15"),
    bash("git log --oneline $(git merge-base main HEAD)..HEAD && git status", "working tree clean"),
]
