from importlib import import_module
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
