"""The linter reads Rego as OPA does, however the text is laid out."""

import pytest

from gateway.core.errors import ConfigError
from gateway.policy.opa.lint.linter import Linter

CUSTOM = "package callgate.custom\n"
RULE = 'deny contains "no" if input.tool == "Bash"\n'
LINTERS = {False: Linter(()), True: Linter((), remote_data=True)}


@pytest.fixture
def lint(tmp_path):
    async def run(files, *, remote=False):
        """A single text becomes p.rego, and starts on line 2, below `package callgate.custom`."""
        for name, text in ({"p.rego": CUSTOM + files} if isinstance(files, str) else files).items():
            (tmp_path / name).write_bytes(text.encode())
        return await LINTERS[remote].lint(tmp_path)

    return run


REFUSED = {
    "a deny in a test file that has a syntax error": (
        {"a_test.rego": CUSTOM + RULE + "test_old_syntax { true }"},
        "a_test.rego:2: `deny` in a test file never applies",
    ),
    "a wrong package that a computed key could name": (
        {
            "a.rego": CUSTOM + 'ask contains "x" if input.tool in data[input.session.tenant].tools',
            "b.rego": "package custom\n" + RULE,
        },
        "b.rego:2: .*never applies",
    ),
    "a misspelt verdict whose package is read whole": (
        {
            "a.rego": CUSTOM + 'denies contains "no"',
            "b.rego": "package lib\nimport data.callgate.custom\nx := custom",
        },
        "a.rego:2: .*did you mean `deny`",
    ),
    "a second rule on one line": ("x := 1 deny if input.opaque", "p.rego:2: .*must be a set"),
    "a rule on the line of the package": (
        {"p.rego": 'package custom deny contains "no"'},
        "p.rego:1: .*never applies",
    ),
    "a rule after a closing brace": (
        'x if {\ninput.opaque\n} denied contains "no"',
        "p.rego:4: .*did you mean `deny`",
    ),
    "an indented rule": ('\n \t denied contains "no"', "p.rego:3: .*did you mean `deny`"),
    "a head over several lines": (
        'denied\n# why\ncontains\n"no"\nif input.opaque',
        "p.rego:2: .*did you mean `deny`",
    ),
    "a set that only strings and comments name": (
        'denied contains "denied" # denied\nx := `\ndenied\n`',
        "p.rego:2: nothing reads `denied`",
    ),
    "a set whose name is also a local variable": (
        'denied contains "no"\nx if { denied := 1; denied > 0 }\nf(denied) := denied\n'
        "y if { some denied in [1]; denied }\nz if every denied in [1] { denied }",
        "p.rego:2: nothing reads `denied`",
    ),
    "a set whose name is also a field": (
        'denied contains "no"\nx := input.args.denied',
        "p.rego:2: nothing reads `denied`",
    ),
    "a set whose name another package uses for its own": (
        {
            "p.rego": CUSTOM + 'denied contains "no"',
            "l.rego": "package l\ndenied := 1\nx := denied",
        },
        "p.rego:2: nothing reads `denied`",
    ),
    "a package that only a field resembles": (
        {"p.rego": CUSTOM + "x := input.args.data.lib", "lib.rego": "package lib\n" + RULE},
        "lib.rego:2: .*never applies",
    ),
    "a reserved package in a raw string": (
        {"p.rego": "package callgate[`main`]\nx := 1"},
        "p.rego:1: package callgate.main is reserved",
    ),
    "a reserved package with a dot in its key": (
        {"p.rego": 'package callgate["custom.x"]\nx := 1'},
        "p.rego:1: .* is reserved",
    ),
    "a byte-order mark and CRLF": (
        {"p.rego": '\ufeffpackage callgate.custom\r\n\r\n# x\r\ndenied contains "no"\r\n'},
        "p.rego:4: .*did you mean `deny`",
    ),
    "a verdict after a test on one line": (
        {"p.rego": CUSTOM + RULE, "p_test.rego": CUSTOM + 'test_x if { true } ask contains "x"'},
        "p_test.rego:2: `ask` in a test file",
    ),
    "a wrong field in a package with a quoted name": (
        {"p.rego": 'package lib["my-rules"]\nx if input.tol'},
        "p.rego:2: .*input.tol",
    ),
    "a forbidden built-in inside an expression": (
        "x := count([\n1,\nopa.runtime().env,\n])",
        "p.rego:4: opa.runtime .*opa.allow_builtins",
    ),
    "a forbidden built-in as a replacement": (
        "f(x) := x\ny if f({}) with f as http.send",
        "p.rego:3: ",
    ),
    "a syntax error": ("\n\tx := )", r"p.rego:3: unexpected \) token\n    x := \)\n {9}\^"),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
async def test_a_mistake_is_refused_whatever_its_layout(lint, files, message):
    with pytest.raises(ConfigError, match=message):
        await lint(files)


# Each follows `allow contains "ok" if `, on line 3, and the imports go on line 2.
WARNED = {
    '"bash" == input.tool': ':3: no tool "bash"',
    'input["tool"] == `bash`': ':3: no tool "bash"',
    'call.tool == "bash"': ':3: no tool "bash"',
    '{\ninput.tool in {\n"Read", # }\n"bash",\n}\n}': ':4: no tool "bash"',
    'input.tool in ({"Read"} | {"bash"})': ':3: no tool "bash"',
    'input.tool in {t | some t in ["bash"]}': ':3: no tool "bash"',
    'input.args["comand"]': ":3: no field `comand`",
    'input.args.comand # "comand": 1': ":3: no field `comand`",
    '$"{input.args.comand}" == "x"': ":3: no field `comand`",
    "[c |\nsome c in input.args.all\n][0].progam": ":5: no field `progam`",
    "known.gone": ":3: no file here sets data.lists.gone",
    'data["no-file"].x': ':3: no file here sets data["no-file"].x',
    'true\nx := 1 unread contains "no"': ":4: nothing reads `unread`",
}


@pytest.mark.parametrize(("body", "message"), WARNED.items())
async def test_a_likely_mistake_gets_one_warning_however_it_is_spelt(lint, body, message):
    imports = "import input as call import data.lists as known\n"
    policy = f'{CUSTOM}{imports}allow contains "ok" if {body}'
    [warning] = (await lint({"p.rego": policy, "d.json": '{"lists": {"a": 1}}'})).warnings
    assert f"p.rego{message}" in warning


CORRECT = {
    "mistakes inside strings and comments": RULE
    + '# deny if data.gone.comand\nx := "input.tool == \\"bash\\""\n'
    + 'y := `\npackage system\ndeny if input.tool == "bash"\ndenied contains http.send(1)\n`',
    "a comment inside a set of tools": 'deny contains "no" if input.tool in {\n"Bash", # "read"\n}',
    "a value that continues on the next line": RULE + "blocked :=\ndeny",
    "a body that starts on the next line": RULE + 'ask contains "x" if\ndeny["no"]',
    "a comment inside a head": 'deny # why\n\tcontains "no"\n\tif input.opaque',
    "a set that is read inside a template": 'denied contains 1\ndeny contains $"{denied}"',
    "a set that is read outside the variable that shadows it": "denied contains 1\n"
    "deny contains x if { count([denied | some denied in [1]]) > 0; some x in denied }",
    "a set that only an else reads": RULE
    + "denied contains 1\nx := denied if { denied := input.port } else := denied",
    "a field called tool on another value": RULE + 'x if input.args.input.tool == "bash"',
    "an object key in a raw string": RULE + "x := {`hosts` : 1}\ny := x.hosts",
    "a rule with a dotted name": RULE + "lists.hosts := [1]\ny := lists.hosts",
    "a function named like a forbidden built-in": {
        "p.rego": CUSTOM + "import data.lib as http\ndeny contains http.send(1)\n",
        "lib.rego": "package lib\nsend(x) := x",
    },
    "a package that is read with brackets": {
        "p.rego": CUSTOM + 'deny contains data["lib"].deny[_]',
        "lib.rego": "package lib\n" + RULE,
    },
    "a set that is read through an alias": {
        "p.rego": CUSTOM + 'import data.hosts as h\ndeny contains h["found"][_]',
        "hosts.rego": 'package hosts\nfound contains "x"',
    },
    "a quoted annotation scope": {"p.rego": '# METADATA\n# scope: "subpackages"\n' + CUSTOM + RULE},
    "an annotation that looks like syntax": "deny contains x if some x in found\n"
    "# METADATA\n# custom: {type: string, body: 1}\nfound contains 1\nfound contains 2",
    "a verdict in a test's string or in a test's own package": {
        "p.rego": CUSTOM + RULE,
        "a_test.rego": CUSTOM + 'test_x if `\ndeny contains "x"`',
        "b_test.rego": "package b_test\n" + RULE,
    },
}


@pytest.mark.parametrize("files", CORRECT.values(), ids=CORRECT)
async def test_correct_rego_loads_without_a_warning(lint, files):
    linted = await lint(files)
    assert (linted.warnings, "deny" in linted.custom_rules) == ((), True)


async def test_every_verdict_on_one_line_is_found(lint):
    linted = await lint('x := 1 deny contains "a" ask contains "b" allow contains "c"')
    assert linted.custom_rules == {"deny", "ask", "allow"}


async def test_a_test_file_that_does_not_parse_is_only_a_warning(lint):
    linted = await lint({"p.rego": CUSTOM + RULE, "p_test.rego": "package t\ntest_x if {{"})
    [warning] = linted.warnings
    assert "p_test.rego:2: " in warning


async def test_each_file_with_a_syntax_error_is_named(lint):
    with pytest.raises(ConfigError, match=r"(?s)a\.rego:2: .*b\.rego:1: "):
        await lint({"a.rego": CUSTOM + "x := )", "b.rego": "x := 1"})


@pytest.mark.parametrize(
    ("rule", "fields"),
    [
        ('x := "input.args" # input.args', set()),
        ("x if { args := input.commands; args[0] }", {"commands"}),
        ('x := input["ar\\u0067s"]', {"args"}),
        ("import input.args as given\nx := given.content", {"args"}),
        ('x := $"{input.args.content}"', {"args"}),
        ("x[input.tool] := 1 if input.opaque", {"tool", "opaque"}),
        ("x := 1 if false else := data.lists[input.args.content]", {"args"}),
        ("x := json.marshal(input)", None),
        ("x := input[_]", None),
        ('x := input[concat("", ["ar", "gs"])]', None),
        ("import input as call\nx := call.tool", None),
        ("x := data.callgate_documents", None),
    ],
)
async def test_the_input_that_rego_can_read_is_never_underestimated(lint, rule, fields):
    assert (await lint(rule)).input_fields == fields


async def test_a_rule_on_a_remote_server_may_read_any_input(lint):
    assert (await lint(RULE, remote=True)).input_fields == {"tool"}
    assert (await lint("deny contains data.theirs.deny[_]", remote=True)).input_fields is None


@pytest.mark.extended
@pytest.mark.slow  # OPA itself takes seconds to compile it.
async def test_a_long_chain_of_else_is_not_too_deep(lint):
    branches = "".join(f"else := {n} if input.port == {n}\n" for n in range(1, 300))
    assert not (await lint(RULE + "x := 0 if input.port == 0\n" + branches)).warnings
