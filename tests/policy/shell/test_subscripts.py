"""Bash runs the subscript of a name like `a[$(…)]`, so a value that can become one is opaque."""

import shlex

import pytest

from gateway.core.sessions import ShellState
from gateway.policy.shell import read_script
from tests.policy.shell.test_against_bash import run_in_bash

NAME = "a[$(p0)]"
# Each of these does run `p0`.
RUNNING = r"""
    x='-v a[$(p0)]'; [ $x ]
    x='-v a[$(p0)]'; test $x
    x='-v a[$(p0)]'; command builtin test $x
    x='b -o -v a[$(p0)]'; [ -f $x ]
    x='-v a[$(p0)] -o b'; [ $x = b ]
    set -- -v 'a[$(p0)]'; [ "$1" "$2" ]
    set -- -v 'a[$(p0)]'; [ "$@" ]
    set -- -v 'a[$(p0)]'; [ ! "$1" "$2" ]
    set -- -v 'a[$(p0)]'; [ b -a "$1" "$2" ]
    set -- -v 'a[$(p0)]'; [ "$1" $! "$2" ]
    set -- -v 'a[$(p0)]'; shopt -s nullglob; [ "$1" *.none "$2" ]
    set -- v '$(p0)'; [ "-$1" "a[$2]" ]
    IFS=1; [ -v$((1))'a[$(p0)]' ]
    cd /tmp/w/d/d/d; : > ./-v; : > 'a[$(p0)]'; [ * ]
    : > 'b -o -v a[$(p0)] -o c.txt'; for f in *.txt; do [ -f $f ]; done
    x='-v a[$(p0)] b'; printf $x
    set -- '-va[$(p0)]'; printf "$1" b
    set -- '-va[$(p0)]'; printf -v c "$1" b
    set -- '-va[$(p0)]'; printf $! "$1" b
    set -- 'va[$(p0)]'; printf "-$1" b
    set -- -v 'a[$(p0)]'; printf "$1" "$2" b
    x='-n -p a[$(p0)]'; : & wait $x
    set -- '-npa[$(p0)]'; : & wait "$1"
    set -- '($(p0))'; a=(1); declare a="$1"
    set -- '($(p0))'; read -a a <<< 1; typeset a+="$1"
    set -- '($(p0))'; ((a[0] = 1)); declare a="$1"
    set -- '($(p0))'; declare DIRSTACK="$1"
    f() { local -a a; local a="$1"; }; f '($(p0))'
"""
EVERYDAY = r"""
    [ -f "$x" ] && [ ! -d "$x/y" ] && [ "$x" ] && test -z "$(ls)"
    [ "$a" = "$b" ] || [ "$a" != '[x]' -a -n "$b" ] || [ "$1" = -v ] || [ -v HOME ]
    n=5; [ $n -gt 3 ]; [ $? -eq 0 ]; [ $# -lt "$n" ]; [ $(wc -l < a) -gt $n ]
    for f in *; do [ -f "$f" ] && [ "$f" -nt "$g" ]; done; [ -e *.txt ]
    while IFS= read -r line; do [ "$line" = "x$?" ]; done
    printf '%s\n' $x "$@"; printf "$line"; printf -- "$format" a; printf "${red}%s\n" a
    printf -v out '%s' "$x"; printf "Found $x" a
    sleep 1 & pid=$!; wait $pid; wait "$pid" $!; wait; wait -n; wait %1; wait -- $pids
    f() { local a="$1"; local -a b=("$@"); }; f 1; f 2
    find . -exec test -e {} \; -print
"""
BUILTINS = """
    test printf wait read unset declare typeset local export readonly getopts mapfile readarray let
    shift return umask set shopt type hash history dirs pushd popd cd caller jobs disown compgen
"""
ARGUMENTS = [
    *([NAME], [f"{NAME}=1"], ["b", NAME], ["%n", NAME], ["%d", NAME], [f"-v{NAME}", "b"]),
    *([f"-np{NAME}"], ["-v", NAME], ["-v", NAME, "b"], ["-a", NAME], ["-n", "-p", NAME]),
]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def is_opaque(text):
    return bool(read_script(text, ShellState()).opaque)


@pytest.mark.parametrize("text", lines(RUNNING))
def test_a_value_that_can_become_a_subscript_is_opaque(text):
    assert is_opaque(text)


@pytest.mark.parametrize("text", lines(EVERYDAY))
def test_everyday_forms_stay_clear(text):
    assert not read_script(text, ShellState()).opaque


@pytest.mark.docker
def test_bash_runs_the_opaque_examples_and_no_clear_builtin():
    trials = [
        f"a=(1); set -- {shlex.join(values)}; : & {builtin} "
        + " ".join(f'"${number + 1}"' for number in range(len(values)))
        for builtin in BUILTINS.split()
        for values in ARGUMENTS
    ]
    texts = lines(RUNNING) + [text for text in trials if not is_opaque(text)]
    ran = [text for text, records in zip(texts, run_in_bash(texts), strict=True) if records]
    assert ran == lines(RUNNING)
