import re
from importlib import import_module, resources
from types import SimpleNamespace

import pytest


@pytest.mark.parametrize(
    ("command", "folder"),
    [
        ("rm -rf build", "/workspace/app"),
        ("cd web && rm -rf build", "/workspace/app/web"),
        ("cd .. && make", "/workspace"),
        ("ls; cd web; rm -rf build", "an unknown folder"),
        ('cd "$X" && rm -rf build', "an unknown folder"),
    ],
)
def test_an_older_exact_grant_is_placed_where_its_command_ran(command, folder):
    migration = import_module("gateway.store.migrations.versions.0002_owners")
    asked = {"question": {"input": {"command": command}}, "shell": {"cwd": "/workspace/app"}}
    assert migration._folder(SimpleNamespace(**asked)) == folder


def test_no_migration_depends_on_code_that_a_later_release_may_change():
    folder = resources.files("gateway.store.migrations") / "versions"
    sources = {each.name: each.read_text() for each in folder.iterdir() if each.is_file()}
    assert "0015_large_values.py" in sources
    assert not [name for name in sources if re.search(r"(from|import) gateway\b", sources[name])]
