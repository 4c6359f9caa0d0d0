import pytest

from gateway.core.errors import InvalidInput
from gateway.core.globs import PathGlob

PATHS = ["a.py", "src/a.py", "src/deep/b.py", "lib/src/c.txt", "app/[id].tsx", "/data/é.csv"]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("src/**", ["src/a.py", "src/deep/b.py"]),
        ("src/*.py", ["src/a.py"]),
        ("src/**/*.py", ["src/a.py", "src/deep/b.py"]),
        ("*.py", ["a.py", "src/a.py", "src/deep/b.py"]),
        ("a.py", ["a.py", "src/a.py"]),
        ("./a.py", ["a.py"]),
        ("/workspace/src/a.py", ["src/a.py"]),
        ("src", ["src/a.py", "src/deep/b.py", "lib/src/c.txt"]),
        ("./src/", ["src/a.py", "src/deep/b.py"]),
        ("[ab].p?", ["a.py", "src/a.py", "src/deep/b.py"]),
        ("app/[id].tsx", ["app/[id].tsx"]),
        ("/data", ["/data/é.csv"]),
        ("é.csv", ["/data/é.csv"]),
        ("sr", []),
        ("A.PY", []),
        (".", PATHS),
        ("/workspace", PATHS),
        ("**", PATHS),
    ],
)
def test_a_glob_means_what_its_writer_expects(glob, expected):
    assert list(filter(PathGlob(glob).matches, PATHS)) == expected
    assert all(PathGlob(glob).literal in path for path in expected)


def test_a_very_long_glob_is_refused_before_it_is_compiled():
    with pytest.raises(InvalidInput, match="at most 1,024"):
        PathGlob("[" * 1_000_000)
