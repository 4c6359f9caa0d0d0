"""These hold for every tool, so a new one is checked with no change here."""

import ast

import pytest

from gateway.core.bundled import SANDBOX_DIR
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.spec import Action, ToolInput, ToolSpec
from gateway.policy.rules.grammar import read_rule
from gateway.tools.builtin import gateway_tools

IN_SANDBOX = [name for name, spec in TOOLS.items() if spec.runs_in == "sandbox"]


@pytest.mark.parametrize("tool", IN_SANDBOX)
def test_the_runner_has_the_function_that_a_spec_names(tool):
    module, function = TOOLS[tool].implementation.split(":")
    tree = ast.parse((SANDBOX_DIR / "runner" / f"{module}.py").read_text())
    assert function in {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}


def test_every_other_tool_has_a_function_in_the_gateway():
    assert gateway_tools(None).keys() == TOOLS.keys() - IN_SANDBOX


@pytest.mark.parametrize("spec", TOOLS.values(), ids=TOOLS)
def test_a_spec_names_only_tools_and_fields_that_exist(spec):
    assert {spec.governed_by, spec.denied_with} <= {*TOOLS, None}
    assert spec.glob_field in {*spec.fields, None}
    assert spec.input.__doc__ != ToolInput.__doc__ and spec.input.__doc__


class Extra(ToolInput):
    """A tool that a contributor might add."""

    subject: str


@pytest.mark.parametrize(
    ("action", "traits", "problem"),
    [
        (Action.EDIT, {"main_field": None}, "main_field must be one of"),
        (Action.OTHER, {"main_field": "path"}, "main_field must be one of"),
        (Action.EDIT, {"runs_in": "gateway", "governed_by": "Edit"}, "must run in the sandbox"),
        (Action.EDIT, {}, "governed_by must be 'Edit'"),
        (Action.READ, {}, "governed_by must be 'Read'"),
        (Action.FETCH, {}, "governed_by must be 'WebFetch'"),
        (Action.SHELL, {"governed_by": "Bash"}, "translate it to Bash"),
        (Action.OPEN_HOST, {}, "needs_person must be set"),
        (Action.EXIT_PLAN, {}, "needs_person must be set"),
    ],
)
def test_a_spec_that_would_escape_rules_is_refused(action, traits, problem):
    traits = {"runs_in": "sandbox", "main_field": "subject"} | traits
    with pytest.raises(TypeError, match=problem):
        ToolSpec(input=Extra, action=action, implementation="a:b", **traits)


def test_a_rule_can_test_a_parameter_of_a_tool_that_also_takes_plain_text(monkeypatch):
    spec = ToolSpec(
        input=Extra,
        action=Action.OTHER,
        runs_in="gateway",
        implementation="a:b",
        main_field="subject",
    )
    monkeypatch.setitem(TOOLS, "Extra", spec)
    assert read_rule("Extra(subject:prod)", "test", restricts=True).parameter == "subject"
    assert read_rule("Extra(prod)", "test", restricts=True).parameter is None
