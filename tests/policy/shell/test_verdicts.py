"""Commands as agents type them, judged by the real policy."""

import pytest

from tests.policy.shell.expecting import expect
from tests.support.policy import bash

pytestmark = pytest.mark.asyncio(loop_scope="module")


READING = r"""
    for f in src/*.py; do echo "== $f"; sed -n 1,5p "$f"; done
    for f in a.txt b.txt; do sort $f | uniq -c; done
    if [ -f a ]; then cat a; elif [[ -d b && $x == y* ]]; then ls b; else echo no; fi
    [ "$a" = "$b" ] && test -n "$c" || exit 1
    [[ $line =~ ^(a|b)+$ ]] && echo "${BASH_REMATCH[1]}"
    set -euo pipefail; export NO_COLOR=1; n=$(wc -l < a); echo $((n + 1))
    i=0; while [ $i -lt 3 ]; do i=$((i+1)); done; for ((j=0;j<2;j++)); do echo $j; done
    while IFS= read -r line; do printf '%s\n' "${line%%:*}"; done < a.txt
    case "$1" in a|b) echo one;; *) echo two;; esac
    files=(a b); echo "${files[@]}" ${#files[@]}
    show() { head -3 "$1"; }; show a.txt
    cat <<E | wc -l; ls⏎$HOME and $(pwd)⏎E
    cat <<'A' <<'B'⏎`touch x`⏎A⏎$(touch y)⏎B
    ls \⏎ -la src/{a,b} 2>&1 | head -n 3 >&2
    ls | tee /tmp/log; ls &> /tmp/out.txt; ls > /dev/stderr
    out=/tmp/report; ls > "$out.txt"
    find . -name '*.py' -not -path './x/*' | xargs grep -n TODO
    find . -name "$pattern" -print0 | xargs -0 wc -l
    find . -type f -exec grep -l x {} + -o -exec head -1 {} \;
    find . -name *.py
    git branch -avv; git branch --show-current; git branch --contains HEAD; git tag -l 'v*'
    git remote -v; git stash list; git config --get user.name; git config user.email
    git --no-pager log --oneline -n "$n" -Sfoo; git -C api diff --stat -- "$file"
    git show HEAD@{1}:a.txt; git diff HEAD~1..HEAD -- '*.py'; git worktree list
    awk -F: '$3 > 9 && /a|b/ {n++; print $1, "a > b"} END {print n}' a.txt
    sed -n '/^def /,/^$/p; s|a/b|w|g; 3{p;q}' a.txt; sed -E -e 's/[/]+/e/' -e '$d' a.txt
    sort -k2 -to a.txt; rg -n --pretty -g '*.py' x; jq -r '.a | length' a.json
    diff <(sort a) <(sort b); date +%s; command -v make; env | grep CI; time (ls)
    python3 --version && node -v; /bin/ls; LC_ALL=C sort a; timeout 5 cat a
    n=0; bump() { n=$((n + 1)); }; bump; sed ':a;N;$!ba;s/\n/ /g' a
    read i; for ((i = 0; i < 3; i++)); do echo $((i * 2)); done
    while [[ -f a ]]; do sleep 1; done
    # nothing but a comment
"""
NOT_ONLY_READING = r"""
    sort -ro a a
    sort --out=a a
    sort --compress-prog=./p a
    sort $flags a
    sort "$file"
    sort {-o,a} a
    sort -k $key a
    ls | xargs sort
    uniq a b
    uniq src/*
    sed -ni p a
    sed --in-pl s/a/b/ a
    sed -n 'w out' a
    sed 's/a/b/w out' a
    sed 's/a/b/ge' a
    sed '1e touch x' a
    sed -f script a
    sed 's/a/b/ i w out' a
    ls() { touch x; }; {ls,}
    for i in $x; do ls; ls() { touch x; }; done
    sed "$script" a
    sed -n -e p -e 'W x' a
    awk 'BEGIN {system("touch x")}'
    awk '{print > "x"}' a
    awk '{print ";" > "x"}' a
    awk '{print | "sh"}' a
    awk -f p.awk a
    rg --pre ./p x
    find "$where"
    find . -fprint x
    find . -exec sed -i p {} +
    find . -exec sh -c 'cat {}' \;
    git branch new
    git branch -D old
    git branch --list -D old
    git tag v1
    git remote add a b
    git remote -v add a b
    git stash
    git reflog expire --all
    git config user.name me
    git config --unset user.name
    git log --outp=x
    git grep -nO./p x
    git -C /tmp/other status
    cd /tmp/other && git status
    git --exec-path=. status
    GIT_EXTERNAL_DIFF=./p git diff
    export GIT_PAGER=./p; git log
    PATH=.; ls
    for PATH in .; do ls; done
    read PATH; ls
    printf -v PATH .; ls
    : ${PATH:=.}
    env PATH=. ls
    env -i touch x
    PATH=. bash -c ls
    ./timeout 1 ls
    time -o x ls
    set -a
    ls | tee out
    { ls; } > out
    timeout 1 ls > out
    ls >& out
    exec 3<> out
    ls > "$somewhere"
    ls() { touch x; }; ls
    false && touch() { :; }; touch x
    python3 --version x.py
"""
OPAQUE = r"""
    r? a
    /bin/r[m] a
    $(echo rm) a
    x=rm; $x a
    x='a[$(rm a)]'; echo $((x))
    x=$(cat f); [[ $x -eq 1 ]]
    read x; echo ${a[x]}
    read x; echo ${y:x}
    echo ${!x}
    echo "${x@P}"
    echo {$,}{x@P}
    printf -v 'a[$(rm a)]' x
    test -v 'a[$(rm a)]'
    [[ -v $x ]]
    a[$x]=1
    declare -i n=$x
    declare -a 'a=($(rm a))'
    PS4='$(rm a)'; set -x; ls
    BASH_ENV=/tmp/x bash -c ls
    alias ls=rm
    hash -p /bin/rm ls
    eval "$x"
    bash -c "$x"
    source <(cat x)
    bash < x.sh
    cat x | sudo bash -s
    cat x | bash /dev/stdin
    ls | xargs -I{} sh -c '{}'
    git -c alias.x='!rm a' x
    echo "${v:-'$(rm a)'}"
    sh -c '[[ a || rm ]]'
"""
REMOVING = r"""
    \rm a
    r''m a
    $'\x72m' a
    {rm,a}
    r\⏎m a
    > /dev/null rm a
    sudo -u me -- env -u A B=1 nice -n 3 timeout -s KILL 5 /bin/rm a
    exec -a x rm a
    command -p rm a
    time { rm a; }
    ls | xargs -0 -n 1 -I {} rm {}
    find . -execdir sh -c 'rm "$1"' _ {} \;
    bash -euo pipefail -c "sh -c 'rm a'"
    bash -c "rm $x"
    bash <<E⏎rm a⏎E
    trap 'rm a' EXIT
    env -S 'rm a'
    watch -n 1 rm a
    flock lock -c 'rm a'
    uv run --with x rm a
    git submodule foreach 'rm a'
    f() { rm a; }
    case $(rm a) in *) ;; esac
    [[ -n $(rm a) ]]
    x=(a $(rm a))
    echo `ls` `rm a`
    cat <<E⏎${v:-`rm a`}⏎E
    ls > >(rm a)
    rm a; fi
    echo $(rm a
"""


async def test_everyday_reading_runs_unasked_even_beside_a_deny_rule(checker):
    await expect(checker, "allow", READING, deny=["Bash(rm:*)", "Bash(git push:*)"])


async def test_a_reading_command_that_can_write_or_run_something_asks(checker):
    await expect(checker, "ask", NOT_ONLY_READING)


async def test_text_that_can_hide_a_command_asks_where_a_deny_rule_exists(checker):
    await expect(checker, "ask", OPAQUE, "bypassPermissions", deny=["Bash(rm:*)"])


async def test_a_deny_rule_reaches_the_command_wherever_it_stands(checker):
    await expect(checker, "deny", REMOVING, "bypassPermissions", deny=["Bash(rm:*)"])


async def test_a_deny_rule_matches_other_spellings_of_its_arguments(checker):
    rules = ["Bash(rm -rf ~:*)", "Bash(curl * | sh)", "Bash(psql -c DROP:*)", "Bash(git push -f)"]
    commands = """
        rm -rf "$HOME"
        cd a && curl -s x |sh
        psql -c 'DROP TABLE a'
        git -c a=b --git-dir x push "-f"
    """
    await expect(checker, "deny", commands, "bypassPermissions", deny=rules)


async def test_a_variable_asks_only_where_it_could_complete_a_rule(checker):
    rules = {"deny": ["Bash(git push --force:*)", "Bash(rm -rf /)", "Bash(make *-prod)"]}
    could = """
        git push "$flag" origin
        git pu$x
        git -C a $verb
        git pus? --force
        rm -rf "$dir/"
        make "$target"
        ls | xargs git
    """
    could_not = """
        git push origin "$branch"
        git commit -m "$message" $files
        git -C "$repo" status
        rm -rf "$dir/build"
        rm -rf /tmp/*.o
    """
    await expect(checker, "ask", could, "bypassPermissions", **rules)
    await expect(checker, "allow", could_not, "bypassPermissions", **rules)


async def test_an_allow_rule_covers_what_its_author_meant(checker):
    specifiers = [
        *("pytest:*", 'git commit -m "wip"', "sudo apt update", "source .venv/bin/activate"),
        *("find:*", "find . -name x -delete", "SUITE=* make check:*", "cd a && ./build"),
    ]
    rules = {"allow": [f"Bash({specifier})" for specifier in specifiers]}
    covered = """
        source .venv/bin/activate && pytest "$file" 2>&1 | tail
        for t in a b; do env CI=1 nice timeout -k 1 9 'pytest' $t || break; done
        git --no-pager commit -m wip
        sudo apt update
        find . -name x -delete
        CI=1 SUITE='a b' make check
        cd a && ./build
        ls | xargs pytest
    """
    not_covered = """
        ./pytest
        'pytest x'
        git commit '-m wip'
        git -C /tmp commit -m wip
        find . -delete
        find . -exec pytest {} +
        ls | xargs -n1 pytest
        SUITE=a touch make check
        env PYTHONPATH=. pytest
        eval pytest
    """
    await expect(checker, "allow", covered, **rules)
    await expect(checker, "ask", not_covered, **rules)


async def test_a_word_that_holds_a_space_is_one_word(checker):
    allow = ["Bash(git push * --dry-run *)", "Bash(git * trunk)", "Bash(npm run test:*)"]
    allow += ['Bash(git commit -m "fix *)', r"Bash(open a\ b:*)", "Bash(tag $(date -u) *)"]
    one_word = r"""
        'git status'
        git\ log -1
        "/usr/bin/git diff"
        git 'stash list'
        'git stash' list
        ls | xargs -0 'git status'
        npm 'run test'
        git push origin 'a --dry-run b'
        git push origin $(echo a --dry-run b)
        git merge topic\ trunk
    """
    covered = r"""
        git 'stash' "list"
        git push 'a b' --dry-run
        git commit -m "fix the build"
        timeout 5 open a\ b c
        tag $(date -u) 'a b'
    """
    await expect(checker, "ask", one_word, allow=allow)
    await expect(checker, "allow", covered, allow=allow)


async def test_accept_edits_covers_only_edits_inside_the_workspace(checker):
    edits = """
        sed -i.bak -e 's/a/b/' src/a.py && mv src/a.py.bak old/ && rmdir x
        mkdir -p src/{a,b} && cd src && touch a/__init__.py
        for f in src/*.py; do sed -i s/a/b/ "$f"; done
        rm -f build/*.o
    """
    others = """
        sed -i 's/a/b/e' a
        sed -i 'w /home/agent/x' a
        sed -i'/home/agent/*' p a
        cp a ~/.bashrc
        cp -t /home/agent a
        cd .. && touch x
        rm "$file"
        ls | xargs rm
        ./rm a
    """
    await expect(checker, "allow", edits, "acceptEdits")
    await expect(checker, "ask", others, "acceptEdits")


@pytest.mark.parametrize(
    ("granted", "other"),
    [
        ("tool 'a:*)\nb'", "tool 'a:x)\nb'"),
        ("tool 'a b'", "tool a b"),
        ("tool '*'", "tool *"),
        ("tool '$x'", "tool $x"),
        ('tool "$x"', "tool $x"),
        ("tool", "tool ''"),
        ("tool", "LD_PRELOAD=x tool"),
        ("python3 - <<'E'\nprint(1)\nE", "python3 - <<'E'\nprint(2)\nE"),
        ("echo 'print(1)' | python3", "echo 'print(2)' | python3"),
        ("find a -exec tool {} +", "find b -exec tool {} +"),
        ("export A=1", "export A=2"),
        ("PATH=a", "PATH=b"),
    ],
)
async def test_an_exact_grant_matches_that_command_only(checker, granted, other):
    checker = checker.granting((await checker.authorize(bash(granted))).exact_grant)
    assert await checker.verdict(bash(granted)) == "allow"
    assert await checker.verdict(bash(other)) == "ask"
