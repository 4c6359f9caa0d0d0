"""Rules reach the files that a call finds without naming them."""

import pytest

from tests.support.gateway import running_gateway

RULES = {
    "deny": ["Grep(/tree/nogrep/**)", "Glob(**/noglob/**)"],
    "ask": ["Read(/tree/asked/**)", "Read(*.note)", "Glob(shy)"],
}
FILES = ("open/a", "nogrep/a", "noglob/a", "asked/a", "shy/a", "open/b.note")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searches")
    for name in FILES:
        file = folder / "workspace" / "tree" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("needle\n")
    with running_gateway(folder, settings={"permissions": RULES}) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()


def found(call):
    assert call["status"] == "completed", call
    return {name for name in FILES if f"/tree/{name}" in call["result"]["content"]}


@pytest.mark.parametrize("mode", ["content", "count", "files_with_matches"])
def test_grep_of_a_parent_folder_leaves_out_what_is_denied_or_asks(session, mode):
    call = session.call("Grep", pattern="needle", output_mode=mode)
    assert found(call) == {"open/a", "noglob/a", "shy/a"}


def test_glob_of_a_parent_folder_leaves_out_only_what_its_own_rules_name(session):
    call = session.call("Glob", pattern="tree/**")
    assert found(call) == set(FILES) - {"noglob/a", "shy/a"}


def test_glob_finds_a_file_under_an_ask_rule_only_where_the_pattern_matches(session):
    assert found(session.call("Glob", pattern="*/*.note", path="tree")) == {"open/b.note"}
    assert found(session.call("Glob", pattern="*.note", path="tree")) == set()


def test_the_model_learns_of_ask_rules_but_not_whether_their_files_match(session):
    hit, miss = (
        session.call("Grep", pattern=word, glob="*.note")["result"] for word in ("needle", "hay")
    )
    assert hit == miss and "Read(*.note)" in hit["content"]


@pytest.mark.parametrize(
    ("tool", "given", "name"),
    [
        ("Grep", {"pattern": "needle", "path": "tree/asked"}, "asked/a"),
        ("Grep", {"pattern": "needle", "path": "tree/open/b.note"}, "open/b.note"),
        ("Glob", {"pattern": "*", "path": "tree/shy"}, "shy/a"),
    ],
)
def test_an_approved_search_sees_what_it_asked_for(gateway, session, tool, given, name):
    assert found(gateway.approve(session.call(tool, **given))) == {name}


def test_an_approval_is_bound_to_a_file_that_an_ask_rule_keeps_out(gateway):
    note, session = gateway.workspace / "bound.note", gateway.session()
    note.write_text("old")
    stale = session.bash("cat bound.note")
    note.write_text("new")
    assert "bound.note changed" in gateway.approve(stale)["result"]["content"]
    for call in [session.bash("cat bound.note") for _ in range(2)]:
        assert gateway.approve(call)["result"]["stdout"] == "new"


def test_every_match_of_a_commands_glob_is_judged_up_to_the_limit(gateway, session):
    crowd = gateway.workspace / "crowd"
    crowd.mkdir()
    for number in range(9_999):
        (crowd / str(number)).touch()
    assert session.check("Bash", command="cat crowd/*")["verdict"] == "allow"
    (crowd / "last.note").touch()
    assert session.check("Bash", command="cat crowd/*")["verdict"] == "ask"
    (crowd / "too-many").touch()
    refused = session.post("Bash", command="cat crowd/*")
    assert refused.status_code == 422 and "more than 10,000 paths" in refused.text
