import re
import subprocess
import sys

import pytest

from gateway.core.errors import ConfigError
from gateway.server.config import load_config
from gateway.tools.upstream.config import ServerConfig
from gateway.tools.upstream.tools import read_tools, server_of


def listed(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def test_any_names_become_distinct_ones_that_providers_take():
    names = ["a.b", "a_b", "a/b", "x" * 100, "x" * 101, "é(*)", "__y"]
    tools = read_tools("hub", "", [listed(name) for name in names])
    assert [tool.upstream_name for tool in tools.values()] == names
    assert tools["mcp__hub__a_b"].upstream_name == "a_b"
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in tools)
    assert set(map(server_of, tools)) == {"hub"}


def test_the_digest_follows_the_description_schema_annotations_and_origin():
    variants = [
        ("here", listed("t")),
        ("there", listed("t")),
        ("here", listed("t", description="new")),
        ("here", listed("t", annotations={"destructiveHint": True})),
        ("here", listed("t", inputSchema={"required": ["x"]})),
    ]
    digests = {read_tools("s", origin, [each])["mcp__s__t"].digest for origin, each in variants}
    assert len(digests) == len(variants)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("mcp_servers.a = {}", "either url or command"),
        ('mcp_servers.a.url = "ftp://a.test"', "http or https"),
        ('mcp_servers.a = {url = "http://a.test", hosts = ["b.test"]}', "hosts does not go with"),
        ('mcp_servers.a__b.url = "http://a.test"', "a__b"),
        ('mcp_servers.a = {command = "x", hosts = ["https://b.test"]}', "no scheme"),
        ('mcp_servers.a = {command = "x", sandbox.memory = 1}', "no such key"),
        ('mcp_servers.a.command = "x"\nmcp_registry.a.command = "x"', "in both"),
        ('workspace = "."\nskills = "."', "is in a workspace"),
    ],
)
def test_a_wrong_config_is_explained(tmp_path, config, complaint):
    (tmp_path / "callgate.toml").write_text(config)
    with pytest.raises(ConfigError, match=complaint):
        load_config(tmp_path / "callgate.toml")


def test_a_missing_secret_is_named(monkeypatch):
    monkeypatch.delenv("ABSENT", raising=False)
    with pytest.raises(ConfigError, match="ABSENT is not set"):
        ServerConfig(url="http://a.test", token_from_env="ABSENT").read_secrets("a")


@pytest.mark.slow
def test_the_gateway_starts_without_importing_the_sdk():
    code = "import sys, gateway.server.process; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
