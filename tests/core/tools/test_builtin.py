"""These hold for every tool, so a new one is checked with no change here."""

import ast

import pytest

from gateway.core.bundled import SANDBOX_DIR
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.spec import Action, ToolInput, ToolSpec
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


class Touch(ToolInput):
    """Creates an empty file."""

    file_path: str


def spec_of_touch(**traits):
    return ToolSpec(input=Touch, action=Action.EDIT, implementation="a:b", **traits)


@pytest.mark.parametrize("main_field", [None, "path"])
def test_a_file_tool_must_name_the_field_that_holds_its_path(main_field):
    with pytest.raises(TypeError, match="main_field must be one of"):
        spec_of_touch(runs_in="sandbox", main_field=main_field, governed_by="Edit")


def test_a_file_tool_cannot_run_in_the_gateway():
    with pytest.raises(TypeError, match="must run in the sandbox"):
        spec_of_touch(runs_in="gateway", main_field="file_path", governed_by="Edit")


def test_a_new_file_tool_cannot_escape_the_rules_about_all_editing():
    with pytest.raises(TypeError, match="governed_by must be 'Edit'"):
        spec_of_touch(runs_in="sandbox", main_field="file_path")
