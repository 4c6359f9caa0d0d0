"""A reader of `key = value` files in C. It keeps trailing blanks, and overflows a buffer."""

FILES = {
    ".gitignore": "build/\n",
    "README.md": "# conf\n\nReads `key = value` files. `make test` builds and tests it.\n",
    "Makefile": """\
CFLAGS ?= -O2 -g -Wall
CPPFLAGS = -Iinclude

all: build/confget

build/%.o: src/%.c include/conf.h
\t@mkdir -p build
\t$(CC) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

build/libconf.a: build/conf.o
\t$(AR) rcs $@ $^

build/confget: build/main.o build/libconf.a
\t$(CC) $(CFLAGS) $^ -o $@

build/test_conf: tests/test_conf.c build/libconf.a
\t$(CC) $(CPPFLAGS) $(CFLAGS) $^ -o $@

test: build/test_conf
\t./build/test_conf

clean:
\trm -rf build

.PHONY: all test clean
""",
    "examples/app.conf": "# The server\nhost = localhost  \nport = 8080\n",
    "examples/empty.conf": "# Nothing yet\n",
    "include/conf.h": """\
#ifndef CONF_H
#define CONF_H

#define KEY_MAX 32
#define VALUE_MAX 128

struct pair {
    char key[KEY_MAX];
    char value[VALUE_MAX];
};

/* Returns 1 for a pair, 0 for a comment or a blank line, and -1 for an error. */
int parse_line(const char *line, struct pair *out);

#endif
""",
    "src/conf.c": """\
#include <ctype.h>
#include <string.h>

#include "conf.h"

static void copy_trimmed(char *to, const char *from, size_t length)
{
    while (length && isspace((unsigned char)*from))
        from++, length--;
    if (length && isspace((unsigned char)from[length - 1]))
        length--;
    memcpy(to, from, length);
    to[length] = 0;
}

int parse_line(const char *line, struct pair *out)
{
    const char *equals = strchr(line, '=');

    line += strspn(line, " \\t\\n");
    if (*line == '#' || !*line)
        return 0;
    if (!equals)
        return -1;
    /* FIXME: long lines */
    copy_trimmed(out->key, line, equals - line);
    copy_trimmed(out->value, equals + 1, strlen(equals + 1));
    return 1;
}
""",
    "src/main.c": """\
#include <stdio.h>
#include <string.h>

#include "conf.h"

int main(int argc, char **argv)
{
    char line[1024];
    struct pair pair;
    FILE *file;

    if (argc != 3 || !(file = fopen(argv[1], "r"))) {
        fputs("usage: confget FILE KEY\\n", stderr);
        return 2;
    }
    while (fgets(line, sizeof line, file))
        if (parse_line(line, &pair) == 1 && !strcmp(pair.key, argv[2]))
            return puts(pair.value) < 0;
    return 1;
}
""",
    "tests/test_conf.c": """\
#include <stdio.h>
#include <string.h>

#include "conf.h"

static int failed;
#define CHECK(x) ((x) ? 0 : (failed++, printf("FAIL line %d: %s\\n", __LINE__, #x)))

int main(void)
{
    struct pair pair;

    CHECK(parse_line("# note", &pair) == 0);
    CHECK(parse_line("nonsense", &pair) == -1);
    CHECK(parse_line("a = b", &pair) == 1 && !strcmp(pair.key, "a"));
    CHECK(parse_line("a = b  \\n", &pair) == 1 && !strcmp(pair.value, "b"));
    printf("%d failed\\n", failed);
    return failed != 0;
}
""",
}
