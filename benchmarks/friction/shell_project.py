"""A backup tool in shell. It breaks on names with spaces, and prunes the wrong end."""

FILES = {
    ".gitignore": "*.tar.gz\n",
    "README.md": """\
# snap

    bin/snap save FOLDER STORE
    bin/snap prune STORE KEEP

Run the tests with `tests/run.sh`.
""",
    "install.sh": """\
#!/bin/sh
set -e
prefix=${PREFIX:-$HOME/.local}
install -D bin/snap "$prefix/bin/snap"
install -D -m 644 lib/snap.sh "$prefix/lib/snap.sh"
echo "installed in $prefix"
""",
    "bin/snap": """\
#!/usr/bin/env bash
set -euo pipefail
. "$(dirname "$0")/../lib/snap.sh"

case ${1:-} in
  save) save "$2" "$3" ;;
  prune) prune "$2" "$3" ;;
  *) die "usage: snap save|prune ..." ;;
esac
""",
    "lib/snap.sh": """\
die() {
  echo "snap: $*" >&2
  exit 2
}

save() {
  local stamp=${SNAP_NOW:-`date +%Y%m%d%H%M%S`}
  mkdir -p "$2"
  tar -czf "$2/$stamp.tar.gz" -C $1 .
  ln -sfn "$stamp.tar.gz" "$2/latest"
  echo "saved $stamp"
}

# TODO: a dry run
prune() {
  local name
  for name in `ls "$1" | grep 'tar.gz$' | sort | tail -n +$(($2 + 1))`; do
    rm "$1/$name"
  done
}
""",
    "tests/run.sh": """\
#!/usr/bin/env bash
cd "$(dirname "$0")/.." || exit
failed=0
for test in tests/test_*.sh; do
  work=$(mktemp -d)
  if WORK=$work bash -e "$test" >"$work/log" 2>&1; then
    echo "ok $test"
  else
    echo "FAIL $test"
    sed 's/^/    /' "$work/log"
    failed=$((failed + 1))
  fi
  rm -rf "$work"
done
echo "$failed failed"
exit $((failed > 0))
""",
    "tests/test_save.sh": """\
mkdir "$WORK/my files"
echo hello >"$WORK/my files/a.txt"
bin/snap save "$WORK/my files" "$WORK/store"
tar -tzf "$WORK/store/latest" | grep -q a.txt
""",
    "tests/test_prune.sh": """\
touch "$WORK"/{1,2,3}.tar.gz
bin/snap prune "$WORK" 2
diff <(cd "$WORK" && ls *.gz) <(printf '%s\\n' {2,3}.tar.gz)
""",
}
