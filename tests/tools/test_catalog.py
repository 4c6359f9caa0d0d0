import json
import random

import pytest

from gateway.core.tools.call import ToolDefinition
from gateway.tools.catalog import Catalog, ServerEntry
from gateway.tools.search import best_matches

TOOLS = [
    ToolDefinition(f"mcp__hub__{name}", description, {})
    for name, description in {
        "create_issue": "Open a new issue in a repository.",
        "list_issues": "List the issues of a repository.",
        "mergePullRequest": "Merge a pull request.",
        "search_repositories": "Find repositories by name or topic.",
        "send": "Envoie un courriel à l'équipe.",
    }.items()
]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("create an issue", "create_issue"),
        ("listing issues", "list_issues"),
        ("merge", "mergePullRequest"),
        ("search repository", "search_repositories"),
        ("équipe", "send"),
        ("select:send", "send"),
        ("mcp__hub__list_issues", "list_issues"),
    ],
)
def test_the_best_match_comes_first(query, best):
    assert best_matches(query, TOOLS, 5)[0].name == f"mcp__hub__{best}"


@pytest.mark.parametrize("query", ["weather", " ", "(.*", "the"])
def test_a_query_about_nothing_on_offer_loads_nothing(query):
    assert best_matches(query, TOOLS, 5) == []


@pytest.mark.parametrize("seed", range(20))
def test_200_tools_of_any_size_take_a_tenth_at_most(seed):
    generator = random.Random(seed)
    name, words = "n" * generator.randint(1, 40), "word " * generator.randint(5, 100)
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    tools = [ToolDefinition(f"mcp__hub__{name}{number}", words, schema) for number in range(200)]
    catalog = Catalog(["ToolSearch"], [ServerEntry("hub", "", True, False, tools)], {}, [])

    def size(definitions):
        return len(json.dumps([[each.name, each.description, each.schema] for each in definitions]))

    assert size(catalog.definitions([])) <= size(tools) / 10
