"""What the gateway loads on demand reaches the agent in the middle of a run."""

import pytest

from tests.support.gateway import running_gateway
from tests.support.mcp_servers import serving_tools
from tests.support.model import instructions_in, results_in, tools_in, use

pytestmark = pytest.mark.extended

SEARCH = "mcp__web__search"
# As loose as real servers' schemas are, and with a field that the framework might take for its own.
TOOL = {
    "name": "search",
    "description": "Searches the web.",
    "inputSchema": {
        "type": "object",
        "properties": {"name": {"$ref": "#/$defs/text"}, "_context": {}},
        "$defs": {"text": {"type": "string"}},
    },
}
SKILL = "---\nname: release\ndescription: Cuts a release.\n---\nTag it first.\n"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loading")
    (folder / "skills/release").mkdir(parents=True)
    (folder / "skills/release/SKILL.md").write_text(SKILL)
    settings = {"permissions": {"allow": [SEARCH]}}
    with serving_tools([TOOL]) as url:
        config = f'skills = "skills"\nmcp_servers.web.url = "{url}"\n'
        with running_gateway(folder, settings=settings, config=config, bind=False) as gateway:
            yield gateway


def test_a_found_tool_is_offered_and_called_and_a_skill_is_read(agent, model, gateway):
    model.turns = [
        [use("Skill", name="release"), use("ToolSearch", query="search the web")],
        use(SEARCH, name="callgate", _context="news"),
        "Found.",
    ]
    assert agent.run("Look it up.").exit_code == 0
    first, second, last = model.requests
    assert "Cuts a release." in instructions_in(first)
    assert tools_in(second) - tools_in(first) == {SEARCH}
    skill, _, found = results_in(last)
    assert "Tag it first." in skill
    assert found == "ran search"
    sent = gateway.admin.get("/v1/calls").json()["items"][-1]
    assert sent["input"] == {"name": "callgate", "_context": "news"}


def test_a_run_in_a_new_session_is_told_that_its_loaded_tools_are_gone(agent, model):
    model.turns = [use("ToolSearch", query="search"), "Loaded.", "Hello."]
    agent.run("Load it.")
    agent.run("--resume", "Hello.")
    assert SEARCH not in tools_in(model.requests[-1])
    assert "loaded tools are not" in str(model.requests[-1]["messages"])
