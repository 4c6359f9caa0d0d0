# The commands that need no allow rule. docs/shell.md explains each key, and how to add to these
# lists from your own policies folder.

read_only_commands:
  # Shell builtins. What they assign is checked against the variables below.
  ":": {}
  "[": {}
  "break": {}
  "cd": {}
  "command": {}
  "continue": {}
  "declare": {}
  "dirs": {}
  "echo": {}
  "exec": {}
  "exit": {}
  "export": {}
  "false": {}
  "getopts": {}
  "hash": {}
  "jobs": {}
  "let": {}
  "local": {}
  "mapfile": {}
  "popd": {}
  "printf": {}
  "pushd": {}
  "pwd": {}
  "read": {}
  "readarray": {}
  "readonly": {}
  "return": {}
  "set": {}
  "shift": {}
  "shopt": {}
  "test": {}
  "true": {}
  "type": {}
  "typeset": {}
  "unset": {}
  "wait": {}

  # No flag makes these write or run anything. What `tee` writes is judged as a redirect, and the
  # program of `awk` or `sed` is checked before this table is consulted.
  arch: {}
  awk: {}
  b2sum: {}
  base32: {}
  base64: {}
  basename: {}
  bzcat: {}
  cal: {}
  cat: {}
  cksum: {}
  cmp: {}
  column: {}
  comm: {}
  cut: {}
  df: {}
  diff: {}
  dirname: {}
  du: {}
  egrep: {}
  env: {}
  expand: {}
  expr: {}
  factor: {}
  fgrep: {}
  fmt: {}
  fold: {}
  free: {}
  gawk: {}
  getconf: {}
  grep: {}
  groups: {}
  head: {}
  hexdump: {}
  id: {}
  join: {}
  jq: {}
  locale: {}
  ls: {}
  lscpu: {}
  mawk: {}
  md5sum: {}
  nl: {}
  nproc: {}
  numfmt: {}
  od: {}
  paste: {}
  pgrep: {}
  printenv: {}
  ps: {}
  readlink: {}
  realpath: {}
  rev: {}
  seq: {}
  sha1sum: {}
  sha224sum: {}
  sha256sum: {}
  sha384sum: {}
  sha512sum: {}
  sleep: {}
  stat: {}
  strings: {}
  sum: {}
  tac: {}
  tail: {}
  tee: {}
  tr: {}
  tsort: {}
  tty: {}
  uname: {}
  unexpand: {}
  uptime: {}
  wc: {}
  whereis: {}
  which: {}
  whoami: {}
  xzcat: {}
  "yes": {}
  zcat: {}

  date:
    unsafe_flags: [-s, --set]
    value_flags: [-d, --date, -r, -f, -I]
  file:
    unsafe_flags: [-C, --compile]
    value_flags: [-m, -F, -e, -f]
  find:
    unsafe_words: [-delete, -exec, -execdir, -ok, -okdir, -fls, -fprint, -fprint0, -fprintf]
    value_flags: [
      -name, -iname, -path, -ipath, -wholename, -regex, -iregex, -lname, -type, -newer, -newermt,
      -mtime, -mmin, -atime, -ctime, -size, -user, -group, -perm, -maxdepth, -mindepth, -printf,
    ]
  fd: &fd
    unsafe_flags: [-x, -X, -l, --exec, --exec-batch, --list-details]
    value_flags: [-e, -t, -d, -E]
  fdfind: *fd
  hostname:
    only_flags: [-f, -s, -i, -I, -d]
    max_operands: 0
  rg:
    unsafe_flags: [--pre, --hostname-bin]
    value_flags: [-e, --regexp, -g, --glob, -t, --type, -T, -A, -B, -C, -m, -r]
  sed:
    unsafe_flags: [-i, --in-place, -f, --file]
    value_flags: [-e, --expression, -l]
  sort:
    unsafe_flags: [-o, --output, -T, --temporary-directory, --compress-program]
    value_flags: [-k, --key, -t, --field-separator, -S]
  tree:
    unsafe_flags: [-o, -R]
  uniq:
    value_flags: [-f, -s, -w]
    max_operands: 1
  xxd:
    value_flags: [-c, -g, -l, -o, -s]
    max_operands: 1

  git blame: &history
    unsafe_flags: [--output, --ext-diff]
    value_flags: [-n, -S, -G, -L, --grep, --author, --since, --until, --after, --before]
  git diff: *history
  git diff-files: *history
  git diff-index: *history
  git diff-tree: *history
  git log: *history
  git range-diff: *history
  git reflog show: *history
  git rev-list: *history
  git shortlog: *history
  git show: *history
  git stash list: *history
  git stash show: *history
  git whatchanged: *history
  git cat-file: {}
  git check-attr: {}
  git check-ignore: {}
  git cherry: {}
  git count-objects: {}
  git describe: {}
  git for-each-ref: {}
  git ls-files: {}
  git ls-tree: {}
  git merge-base: {}
  git name-rev: {}
  git remote get-url: {}
  git rev-parse: {}
  git show-branch: {}
  git show-ref: {}
  git status: {}
  git submodule status: {}
  git version: {}
  git worktree list: {}
  git branch:
    only_flags: [-a, -r, -v, -i, --all, --remotes, --verbose, --show-current, --color, --no-color]
    value_flags: [--sort, --format]
    listing_flags: [-l, --list, --contains, --no-contains, --merged, --no-merged, --points-at]
    max_operands: 0
  git config:
    only_flags: [--global, --local, --system, --show-origin, --show-scope, --name-only, --bool, -z]
    unsafe_words: [edit]
    listing_flags: [-l, --list, --get, --get-all, --get-regexp]
    max_operands: 1
  git config get: {}
  git grep:
    unsafe_flags: [-O, --open-files-in-pager]
    value_flags: [-e, -A, -B, -C]
  git reflog:
    unsafe_flags: [--output, --ext-diff]
    value_flags: [-n]
    max_operands: 0
  git remote:
    only_flags: [-v, --verbose]
    max_operands: 0
  git symbolic-ref:
    only_flags: [-q, --quiet, --short]
    max_operands: 1
  git tag:
    only_flags: [-i]
    value_flags: [--sort, --format]
    listing_flags: [-l, -n, --list, --contains, --no-contains, --merged, --no-merged, --points-at]
    max_operands: 0

# One of these programs is also read-only when its only argument is one of those listed for it.
version_flags:
  bash: &long [--version]
  cargo: &capital [--version, -V]
  clang: *long
  cmake: *long
  curl: *capital
  docker: *long
  g++: *long
  gcc: *long
  git: *long
  go: [version]
  java: [--version, -version]
  make: *long
  node: &small [--version, -v]
  npm: *small
  perl: *small
  php: *small
  pip: *capital
  pip3: *capital
  python: *capital
  python3: *capital
  ruby: *small
  ruff: *capital
  rustc: *capital
  uv: *capital

# The commands that `acceptEdits` allows, if every file that they change is in the workspace.
editing_commands:
  cp:
    unsafe_flags: [-l, -s, -S, --link, --symbolic-link, --suffix, --parents]
    value_flags: [-t]
  mkdir: {}
  mv:
    unsafe_flags: [-S, --suffix]
    value_flags: [-t]
  rm: {}
  rmdir: {}
  sed: {}
  touch: {}

# Setting one of these for a command, or exporting it, does not change which rules allow it.
harmless_variables: [
  CARGO_TERM_COLOR, CGO_ENABLED, CI, CLICOLOR, CLICOLOR_FORCE, COLORTERM, COLUMNS, DEBIAN_FRONTEND,
  DEBUG, FORCE_COLOR, GIT_OPTIONAL_LOCKS, GIT_TERMINAL_PROMPT, GO111MODULE, GOARCH, GOMAXPROCS, GOOS,
  LANG, LANGUAGE, LC_ALL, LC_COLLATE, LC_CTYPE, LC_MESSAGES, LC_NUMERIC, LC_TIME, LINES, LOG_LEVEL,
  NODE_ENV, NODE_NO_WARNINGS, NO_COLOR, OMP_NUM_THREADS, PYTHONDONTWRITEBYTECODE, PYTHONFAULTHANDLER,
  PYTHONHASHSEED, PYTHONIOENCODING, PYTHONUNBUFFERED, PYTHONUTF8, RUST_BACKTRACE, RUST_LOG, TERM, TZ,
  VERBOSE,
]

# A plain `name=value` is harmless, except for these: the shell reads them, or they are likely to be
# exported already.
sensitive_variables:
  names: [
    ALL_PROXY, BASHOPTS, CDPATH, EDITOR, ENV, EXECIGNORE, GLOBIGNORE, HOME, HTTPS_PROXY, HTTP_PROXY,
    IFS, NO_PROXY, PAGER, PATH, POSIXLY_CORRECT, PS4, SHELL, SHELLOPTS, TMPDIR, VIRTUAL_ENV, VISUAL,
    all_proxy, http_proxy, https_proxy, no_proxy,
  ]
  prefixes: [
    BASH_, CARGO_, CURL_, GIT_, JAVA_, LD_, NODE_, NPM_CONFIG_, PERL5, PIP_, PYTHON, RIPGREP_, SSL_, UV_,
    XDG_,
  ]
