import itertools
import json

import pytest

from tests.support.mcp_client import over_http, text_of
from tests.support.mcp_servers import listed_tools, serving_tools

VERBS = ("create", "delete", "list", "update", "archive", "export", "approve", "copy", "tag", "get")
THINGS = (
    *("invoice", "customer", "refund", "ticket", "contract", "shipment", "warehouse", "coupon"),
    *("employee", "meeting", "budget", "supplier", "campaign", "survey", "device", "licence"),
    *("policy", "branch", "dashboard", "webhook"),
)


def tool(verb, thing):
    fields = {
        "id": {"type": "string", "description": f"The identifier of the {thing}."},
        "dry_run": {"type": "boolean", "description": "Only say what would happen."},
    }
    return {
        "name": f"{verb}_{thing}",
        "description": f"{verb.title()} one {thing} in the company's books.",
        "inputSchema": {"type": "object", "properties": fields, "required": ["id"]},
    }


MANY = list(itertools.starmap(tool, itertools.product(VERBS, THINGS)))


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serving_tools(MANY) as many, serving_tools([tool("get", "forecast")]) as one:
        config = f"""
            mcp_servers.books.url = "{many}"
            mcp_servers.near = {{url = "{one}", deferred = false}}
            mcp_registry.weather = {{url = "{one}", description = "Forecasts of rain and wind"}}
        """
        settings = {"permissions": {"allow": ["mcp__books"], "deny": ["mcp__books__delete_*"]}}
        folder = tmp_path_factory.mktemp("tiers")
        with serve(folder, config=config, settings=settings) as gateway:
            for name in ("books__get_invoice", "near__get_forecast"):
                gateway.session().check(f"mcp__{name}", id="1")  # Waits for the server.
            yield gateway


def denying(gateway, *rules):
    return gateway.session(settings={"permissions": {"deny": list(rules)}})


def search(session, query):
    return session.call("ToolSearch", query=query)["result"]["content"]


def test_200_tools_add_at_most_a_tenth_of_their_size(gateway):
    without = listed_tools(denying(gateway, "mcp__books", "mcp__weather"))
    listed = listed_tools(denying(gateway, "mcp__weather"))
    assert set(listed) - set(without) == {"ToolSearch"}
    assert len(json.dumps(listed)) - len(json.dumps(without)) <= len(json.dumps(MANY)) / 10
    assert "approve_refund" in listed["ToolSearch"]["description"]


def test_a_direct_tool_is_listed_with_its_schema(gateway):
    listed = listed_tools(gateway.session())["mcp__near__get_forecast"]
    assert listed["input_schema"] == tool("get", "forecast")["inputSchema"]


def test_the_right_tool_is_found_listed_for_that_session_alone_and_called(gateway):
    session, name = gateway.session(), "mcp__books__approve_refund"
    before = list(listed_tools(session).items())
    assert json.loads(search(session, "approving refunds").split("\n")[1])["name"] == name
    after = listed_tools(session)
    assert name in after and list(after.items())[: len(before)] == before
    assert name not in listed_tools(gateway.session())
    assert session.call(name, id="7")["result"]["content"] == "ran approve_refund"


def test_a_denied_tool_is_neither_named_nor_found_nor_run(gateway):
    session = gateway.session()
    assert "delete_" not in json.dumps(listed_tools(session))
    assert "delete_" not in search(session, "select:mcp__books__delete_invoice")
    assert session.call("mcp__books__delete_invoice", id="1")["status"] == "denied"


def test_plan_mode_may_search_but_not_call(gateway):
    session = gateway.session(mode="plan")
    assert "mcp__books__get_budget" in search(session, "get_budget")
    assert session.call("mcp__books__get_budget", id="1")["status"] == "denied"


def test_without_tool_search_every_tool_is_direct(gateway):
    assert "mcp__books__get_budget" in listed_tools(denying(gateway, "ToolSearch"))


def test_the_list_keeps_only_the_latest_tools(gateway):
    session = gateway.session()
    names = [f"mcp__books__{each['name']}" for each in MANY[40:120]]
    for start in range(0, len(names), 20):
        search(session, "select:" + ",".join(names[start : start + 20]))
    assert [name for name in listed_tools(session) if name in names] == names[-64:]


def test_a_server_of_the_registry_is_found_and_connected_only_by_a_person(gateway):
    session, name = gateway.session(mode="bypassPermissions"), "mcp__weather__get_forecast"
    assert "- weather: Forecasts" in search(session, "will it rain")
    assert "ConnectServer" in session.post(name, id="1").json()["detail"]
    held = session.call("ConnectServer", name="weather", reason="To plan a picnic.")
    assert gateway.answer(held, scope="session").status_code == 422
    assert name in gateway.approve(held)["result"]["content"]
    assert session.call(name, id="1")["result"]["content"] == "ran get_forecast"
    assert gateway.session().post(name, id="1").status_code == 422


def test_nobody_is_asked_to_connect_an_unknown_or_denied_server(gateway):
    assert gateway.session().post("ConnectServer", name="nowhere").status_code == 422
    session = denying(gateway, "mcp__weather__*")
    assert "ConnectServer" not in listed_tools(session)
    assert session.post("ConnectServer", name="weather").status_code == 422


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_mcp_client_searches_lists_and_calls(gateway, mode):
    name, headers = "mcp__books__tag_ticket", {"Callgate-Session": gateway.session().id}
    async with over_http(gateway, headers=headers, mode=mode) as client:
        assert name not in [each.name for each in (await client.list_tools()).tools]
        assert name in text_of(await client.call_tool("ToolSearch", {"query": "tag a ticket"}))
        assert name in [each.name for each in (await client.list_tools()).tools]
        assert text_of(await client.call_tool(name, {"id": "1"})) == "ran tag_ticket"
        wrapped = {"tool": name, "input": {"id": "1"}}
        assert text_of(await client.call_tool("CallTool", wrapped)) == "ran tag_ticket"


def test_what_was_loaded_and_connected_outlives_a_restart(gateway):
    session = gateway.session()
    gateway.approve(session.call("ConnectServer", name="weather"))
    search(session, "select:mcp__weather__get_forecast")
    gateway.stop()
    gateway.start()
    assert session.check("mcp__weather__get_forecast", id="1")["verdict"] == "ask"
    assert "mcp__weather__get_forecast" in listed_tools(session)
