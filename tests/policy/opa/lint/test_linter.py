import pytest

from gateway.core.bundled import POLICIES_DIR
from gateway.core.errors import ConfigError
from gateway.policy.opa.lint.linter import Linter

CUSTOM = "package callgate.custom\n\n"
RULE = 'deny contains "no" if input.tool == "Bash"\n'
SENDS = CUSTOM + 'deny contains "no" if http.send({"method": "GET", "url": input.host})'
LINTER = Linter(())


@pytest.fixture
def lint(tmp_path):
    async def run(files, linter=LINTER):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return await linter.lint(tmp_path)

    return run


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.rego", "package callgate.costum\n" + RULE, "p.rego:1: .* is reserved"),
        ("p.rego", 'package callgate["main"]\nx := 1', "p.rego:1: .* is reserved"),
        ("p.rego", "package system.authz\nallow := true", "p.rego:1: .* is reserved"),
        ("p.rego", "package custom\n" + RULE, "p.rego:2: .*write `package callgate.custom`"),
        ("p.rego", "package callgate.custom.git\n" + RULE, "p.rego:2: .*never applies"),
        ("p.rego", CUSTOM + 'deny if input.tool == "Bash"', "p.rego:3: .*must be a set"),
        ("p.rego", CUSTOM + 'deny["no"] if input.opaque', "p.rego:3: .*must be a set"),
        ("p.rego", CUSTOM + RULE.replace("deny", "denied"), "p.rego:3: .*did you mean `deny`"),
        ("p_test.rego", CUSTOM + RULE, "p_test.rego:3: .*test file"),
        ("p.rego", CUSTOM + 'labels := ["pii"]', "p.rego:3: .*must be a set of labels"),
        ("p.rego", CUSTOM + RULE.replace("deny", "label"), "p.rego:3: .*did you mean `labels`"),
        ("p.rego", CUSTOM + 'labels contains "a" if input.tool == "read"', "switches `labels` off"),
        ("p.rego", CUSTOM + 'deny contains "a" if input.session.totals.call > 1', "totals.call"),
        ("p.rego", CUSTOM + RULE.replace("tool", "tol"), "p.rego:3: .*input.tol.*tool"),
        ("p.rego", "package lib\nx if input.sesion.mode", "p.rego:2: .*input.sesion"),
        (
            "p.rego",
            CUSTOM + 'deny contains "no" if {\nsome c in input.commands\nc.progam == "rm"\n}',
            "p.rego:5: .*progam",
        ),
        ("p.rego", SENDS, "p.rego:3: http.send .*opa.allow_builtins"),
        ("p.rego", "", "p.rego"),
        ("p.rego", (CUSTOM + RULE).encode("utf-16"), "p.rego:1: not UTF-8"),
        ("d.json", '{\n"a": 1,\nb}', "d.json:3"),
        ("d.json", '{"a": [1], "a": []}', "d.json: .*twice"),
        ("d.yaml", "a: [1]\na: []", "d.yaml:2: .*twice"),
        ("d.json", "[1]", "d.json: .*must hold an object"),
        ("callgate/custom/d.json", '{"allow": ["x"]}', "d.json: data.callgate is reserved"),
        ("callgate/d.json", '{"main": 1}', "d.json: data.callgate is reserved"),
    ],
)
async def test_a_mistake_is_refused_with_its_place(lint, tmp_path, name, content, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        await lint({name: content})
    assert refusal.value.detail.startswith(str(tmp_path))


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ('allow contains "ok" if input.args.comand == "x"', "did you mean `command`"),
        ('allow contains "ok" if f(input.commands[0])\nf(c) if c.progam', "did you mean `program`"),
        ('allow contains "ok" if input.tool in {"Read", "bash"}', 'did you mean "Bash"'),
        ("allow contains data.lists.fine[_]", "no file here sets data.lists.fine"),
        (RULE + 'violation contains "no"', "nothing reads `violation`"),
    ],
)
async def test_a_typo_that_lifts_no_restriction_is_a_warning(lint, rule, advice):
    [warning] = (await lint({"p.rego": CUSTOM + rule})).warnings
    assert advice in warning


async def test_a_bom_and_crlf_give_the_same_revision(lint):
    clean = await lint({"p.rego": CUSTOM + RULE, "d.yaml": "a: 1\n"})
    windows = "\ufeff" + (CUSTOM + RULE).replace("\n", "\r\n")
    saved = await lint({"p.rego": windows, "d.yaml": "\ufeffa: 1\r\n", ".#p.rego": "a lock"})
    assert saved.bundle.revision == clean.bundle.revision


async def test_helpers_annotations_and_data_load(lint):
    linted = await lint(
        {
            "p.rego": "# METADATA\n# title: Ours\n" + CUSTOM + "deny contains data.lib.deny[_]",
            "lib/lib.rego": "# METADATA\n# scope: subpackages\npackage lib\n" + RULE,
            "lists/hosts.yaml": "until: 2030-01-01",
        }
    )
    assert linted.warnings == ()
    assert linted.bundle.data["lists"] == {"until": "2030-01-01"}


async def test_the_operator_may_allow_an_outward_builtin(lint):
    assert (await lint({"p.rego": SENDS}, Linter(["http.send"]))).custom_rules == {"deny"}


async def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ConfigError, match="absent: cannot read"):
        await LINTER.lint(tmp_path / "absent")


async def test_the_examples_load_together_without_a_warning(lint):
    linted = await lint({path.name: path.read_text() for path in POLICIES_DIR.glob("examples/*/*")})
    assert (linted.custom_rules, linted.warnings) == ({"deny", "ask", "allow", "labels"}, ())


async def test_data_may_be_added_to_but_not_replaced(lint):
    linted = await lint({"a.json": '{"lists": {"a": [1]}}', "lists/b.json": '{"b": [2]}'})
    assert linted.bundle.data["lists"] == {"a": [1], "b": [2]}
    with pytest.raises(ConfigError, match=r"c\.json: data\.lists\.a is already set"):
        await lint({"lists/c.json": '{"a": []}'})


async def test_data_may_not_shadow_a_rule(lint):
    with pytest.raises(ConfigError, match=r"lib\.rego:2: conflicting rule"):
        await lint({"lib.rego": "package lib\nx := 1", "d.json": '{"lib": {"x": 2}}'})
