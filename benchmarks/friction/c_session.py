"""The task: fix the failing test, find out why long lines crash, and prefix the public names."""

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

_PROBE = """\
cat > /tmp/probe.c <<'EOF'
#include <stdio.h>
#include "conf.h"
int main(void) {
    struct pair p;
    parse_line("a = b  \\n", &p);
    printf("[%s] %zu\\n", p.value, sizeof p);
}
EOF
gcc -Iinclude /tmp/probe.c src/conf.c -o /tmp/probe && /tmp/probe"""
_SANITIZED = "gcc -g -fsanitize=address,undefined -Iinclude src/*.c -o /tmp/confget-asan"
_FUZZER = """\
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "conf.h"

int main(void)
{
    char line[400];
    struct pair pair;

    for (long round = 1;; round++) {
        int length = rand() % (int)sizeof line;
        for (int i = 0; i < length; i++)
            line[i] = "abcdefgh \\t#="[rand() % 12];
        line[length] = 0;
        if (parse_line(line, &pair) == 1 && strlen(pair.key) >= KEY_MAX)
            abort();
        if (round % 100000 == 0)
            fprintf(stderr, "%ld lines, no crash\\n", round);
    }
}
"""
_COVERAGE = """\
d=$(mktemp -d) && cd "$d" &&
gcc --coverage -I/workspace/include /workspace/src/conf.c /workspace/tests/test_conf.c -o t &&
./t && gcov t-conf.gcda | head -2; cd /workspace"""
_LONG_KEY_TEST = """\
    CHECK(parse_line("a_key_that_is_longer_than_the_buffer = 1", &pair) == -1);
    printf("%d failed"""

STEPS = [
    # Finding its way.
    bash("pwd && ls -R", "test_conf.c"),
    bash("git log --stat -3", "src/conf.c"),
    read("README.md", "make test"),
    read("Makefile", "libconf.a"),
    glob("**/*.[ch]", "include/conf.h"),
    bash("wc -l $(git ls-files '*.c' '*.h')", "total"),
    bash("gcc --version | head -1; make --version | head -1", "GNU Make"),
    bash("command -v gdb valgrind clang-format || echo none", "none"),
    bash("make -n test", "./build/test_conf"),
    bash("make -j$(nproc) 2>&1 | tail", "-o build/confget", leaves={"build/confget": "usage"}),
    bash("make test", "1 failed", exit_code=2),
    bash("git checkout -b fix-parser", "fix-parser", leaves={".git/HEAD": "fix-parser"}),
    # The failing test.
    bash("sed -n '10,20p' tests/test_conf.c", "nonsense"),
    read("src/conf.c", "copy_trimmed"),
    read("include/conf.h", "KEY_MAX"),
    bash("cat -A examples/app.conf", "localhost  $"),
    bash("./build/confget examples/app.conf host | od -c", "t          \\n"),
    bash(_PROBE, "[b  ] 160"),
    edit(
        "src/conf.c",
        "    if (length && isspace((unsigned char)from[",
        "    while (length && isspace((unsigned char)from[",
    ),
    bash("make all test 2>&1 | tail -3", "0 failed"),
    bash(
        'for f in examples/*.conf; do echo "$f: [$(./build/confget "$f" host)]"; done',
        "app.conf: [localhost]",
    ),
    bash("git diff", "+    while (length"),
    bash("git commit -am 'Trim every trailing blank'", "1 file changed"),
    # The crash.
    grep("FIXME|TODO", "long lines"),
    bash("grep -nE 'memcpy|strcpy|sprintf|strcat' -r src", "memcpy(to"),
    bash("python3 -c \"print('k = ' + 'x' * 900)\" > /tmp/long.conf; wc -c /tmp/long.conf", "905"),
    bash(f"{_SANITIZED} && echo built", "built"),
    bash("/tmp/confget-asan /tmp/long.conf k 2>&1 | head -12", "in copy_trimmed src/conf.c"),
    read("src/main.c", "fgets"),
    grep("KEY_MAX|VALUE_MAX", "include/conf.h", **{"-n": True}),
    edit("tests/test_conf.c", '    printf("%d failed', _LONG_KEY_TEST),
    bash("make -s test", "a_key_that_is_longer", exit_code=2),
    edit("src/conf.c", "void copy_trimmed(char *to,", "int copy_trimmed(char *to, size_t size,"),
    edit(
        "src/conf.c",
        "    memcpy(to, from, length);\n    to[length] = 0;\n",
        "    if (length >= size)\n        return 0;\n"
        "    memcpy(to, from, length);\n    to[length] = 0;\n    return 1;\n",
    ),
    bash("gcc -fsyntax-only -Iinclude src/conf.c", "too few arguments", exit_code=1),
    edit(
        "src/conf.c",
        "    /* FIXME: long lines */\n    copy_trimmed(out->key, line, equals - line);\n"
        "    copy_trimmed(out->value, equals + 1, strlen(equals + 1));\n",
        "    if (!copy_trimmed(out->key, KEY_MAX, line, equals - line) ||\n"
        "        !copy_trimmed(out->value, VALUE_MAX, equals + 1, strlen(equals + 1)))\n"
        "        return -1;\n",
    ),
    bash("make -s all test", "0 failed"),
    bash(f'{_SANITIZED} && /tmp/confget-asan /tmp/long.conf k; echo "exit $?"', "exit 1"),
    bash("/tmp/confget-asan examples/app.conf port", "8080"),
    bash(
        "for f in src/*.c; do gcc -std=c11 -Wall -Wextra -Werror -pedantic -fsyntax-only"
        ' -Iinclude $f && echo "ok $f"; done',
        "ok src/conf.c\nok src/main.c",
    ),
    bash(_COVERAGE, "Lines executed:100.00%"),
    bash("git stash", "Saved working directory", leaves={"src/conf.c": "FIXME"}),
    bash("make && ./build/confget /tmp/long.conf k >/dev/null; echo $?", "-c src/conf.c"),
    bash("git stash pop", "Dropped", leaves={"src/conf.c": "length >= size"}),
    bash("git add -u && git commit -q -m 'Refuse a pair that does not fit' && git log -1", "fit"),
    # A fuzzer, which runs while the agent reads on.
    write("tests/fuzz.c", _FUZZER),
    bash("gcc -O1 -g -fsanitize=address -Iinclude tests/fuzz.c src/conf.c -o /tmp/fuzz"),
    start_job("/tmp/fuzz"),
    grep("parse_line", "src/main.c"),
    bash("nm -g --defined-only build/libconf.a", "T parse_line"),
    job_output("no crash"),
    kill_job(),
    # The public names.
    bash("git grep -c -w -e parse_line -e KEY_MAX -e VALUE_MAX", "src/conf.c"),
    bash(
        "find src include tests -name '*.[ch]' -exec sed -i -E"
        " 's/\\bparse_line\\b/conf_&/g; s/\\b(KEY|VALUE)_MAX\\b/CONF_&/g' {} +",
        leaves={"include/conf.h": "CONF_KEY_MAX", "src/main.c": "conf_parse_line("},
    ),
    bash("echo '#include \"conf.h\"' | gcc -Iinclude -dM -E - | grep CONF_", "CONF_KEY_MAX 32"),
    bash("make clean", "rm -rf build", leaves={"build/confget": None}),
    bash("make CFLAGS='-O2 -Wall -Wextra -Werror' all test 2>&1 | tail -2", "0 failed"),
    bash("nm build/libconf.a | awk '$2 == \"T\" {print $3}'", "conf_parse_line"),
    bash("size build/confget && ldd build/confget", "libc.so"),
    bash("objdump -d build/conf.o | grep -c call"),
    # Finishing.
    write("tests/smoke.sh", '#!/bin/sh\n[ "$(build/confget examples/app.conf port)" = 8080 ]\n'),
    bash("chmod +x tests/smoke.sh && ./tests/smoke.sh && echo passed", "passed"),
    edit("Makefile", "test: build/test_conf\n", "test: all build/test_conf\n\t./tests/smoke.sh\n"),
    bash("make test", "0 failed"),
    bash("git status --short && git diff --check", "?? tests/smoke.sh"),
    bash("git add . && git commit -m 'Prefix the public names, and add a fuzzer'", "100755"),
    bash("git clone -q . /tmp/fresh && make -s -C /tmp/fresh test; rm -rf /tmp/fresh", "0 failed"),
    bash("git diff main --stat | tail -1", "7 files changed"),
    bash("git switch main && git merge --ff-only fix-parser", "Fast-forward"),
    bash("git log --oneline --graph --all", "Trim every trailing blank"),
]
