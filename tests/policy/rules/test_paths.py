import posixpath
import re

import pytest

from gateway.policy.rules.paths import read_globs


def matches(specifier, path, restricts):
    globs = read_globs(specifier, restricts=restricts)
    patterns = [glob.and_below() if restricts else glob.allow_pattern() for glob in globs]
    return any(re.match(each.regex, posixpath.join("/workspace", path)) for each in patterns)


@pytest.mark.parametrize(
    ("specifier", "path", "denies", "allows"),
    [
        (".env", "api/.env", True, True),
        (".env", "/.env", False, False),
        (".env", ".env.example", False, False),
        ("./.env", "api/.env", True, False),
        ("/.env", "api/.env", False, False),
        ("//**/.env", "/srv/.env", True, True),
        ("~/.ssh/**", "/home/agent/.ssh/id", True, True),
        ("src/**", "vendor/src/a", True, False),
        ("/src/**", "vendor/src/a", False, False),
        ("**/src/**", "vendor/src/a", True, True),
        ("src/lib/**", "vendor/src/lib/a", False, False),
        ("src/**", "srcs/a", False, False),
        ("src/*", "src/a", True, True),
        ("src/*", "src/a/b", True, False),
        ("src/", "src/a/b", True, True),
        ("a/**/b", "a/b", True, True),
        ("*.pem", "a/new\nline.pem", True, True),
        ("*.{pem,key}", "a.key", True, True),
        ("v[0-9].txt", "v7.txt", True, True),
        ("v[!0-9].txt", "v7.txt", False, False),
        ("app/[id]/page.tsx", "app/[id]/page.tsx", True, True),
        (r"a\*", "ab", False, False),
        ("cafe\N{COMBINING ACUTE ACCENT}", "café", True, False),
        ("../etc/x", "/etc/x", True, True),
        ("/workspace/secrets/**", "secrets/a", True, False),
    ],
)
def test_matches_as_gitignore_does_and_doubt_favours_the_denial(specifier, path, denies, allows):
    assert (matches(specifier, path, True), matches(specifier, path, False)) == (denies, allows)


def test_tells_the_mounts_where_to_look():
    [glob] = read_globs("/config/prod/**", restricts=True)
    mask = glob.restricting("", ())
    assert (mask.root, mask.wildcard) == ("/workspace/config/prod", False)
    assert mask.matches(mask.root)
    assert read_globs("**/*.pem", restricts=True)[0].restricting("", ()).wildcard
