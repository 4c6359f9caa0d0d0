"""A file is found, and its rules hold, under the project's host path and in either Unicode form."""

import tempfile
from pathlib import Path
from unicodedata import normalize

import pytest

from tests.support.gateway import running_gateway

FORMS = [("NFD", "NFC"), ("NFC", "NFD")]
SETTINGS = {
    "permissions": {
        "deny": [
            "Read(private.txt)",
            "Read(/Verträge/Kündigung.txt)",
            "Edit(Schlüssel.txt)",
            "Edit(/Pläne/Süd)",
            "Edit(fixed.txt)",
            "Grep(unsearched.txt)",
            "Glob(unsearched.txt)",
        ],
        "ask": ["Read(Gehälter.txt)", "Read(asked.txt)"],
        "allow": ["Bash(git commit:*)", "Edit(/Übungen/**)"],
    }
}
REGO = """package callgate.custom

deny contains "it is private" if endswith(input.reads[_], "/Prüfung.txt")
"""


def nfd(text):
    return normalize("NFD", text)


def put(gateway, name, text="needle\n"):
    path = gateway.workspace / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def said(call):
    assert call["status"] == "completed" and not call["result"]["is_error"], call
    return call["result"]["content"]


# In /tmp the sandbox has the host's path as a link, and elsewhere as a second mount.
@pytest.fixture(
    scope="module", params=["/var/tmp", pytest.param("/tmp", marks=pytest.mark.extended)]
)
def gateway(request, sandbox_image):
    options = {"settings": SETTINGS, "policies": {"private.rego": REGO}}
    with (
        tempfile.TemporaryDirectory(dir=request.param) as top,
        running_gateway(Path(top, "Mein Büro [1]"), **options) as gateway,
    ):
        for name in ("src/a.py", "private.txt", "fixed.txt", "unsearched.txt", "asked.txt"):
            put(gateway, name)
        yield gateway


@pytest.fixture(scope="module")
def shared_session(gateway):
    return gateway.session(mode="acceptEdits")


@pytest.fixture
def session(shared_session):
    shared_session.bash("cd /workspace")
    return shared_session


def test_every_file_tool_takes_the_host_path(gateway, session):
    new = gateway.workspace / "made/b.txt"
    said(session.call("Write", file_path=str(new), content="one"))
    said(session.call("Edit", file_path=str(new), old_string="one", new_string="two"))
    assert new.read_text() == "two"
    assert said(session.call("Read", file_path=str(new))) == "     1\ttwo"
    for given in (
        {"pattern": "*.txt", "path": str(new.parent)},
        {"pattern": f"{gateway.workspace}/**/b.txt"},
    ):
        assert said(session.call("Glob", **given)) == "/workspace/made/b.txt"
    for path in (new, new.parent):
        found = said(session.call("Grep", pattern="two", path=str(path)))
        assert found.splitlines()[0] == "/workspace/made/b.txt"


def test_a_shell_works_at_the_host_path(gateway, session):
    assert said(session.bash(f"cd '{gateway.workspace}/src' && cat a.py")) == "needle"
    assert "needle" in said(session.call("Read", file_path="a.py"))
    said(session.bash("touch here"))
    assert (gateway.workspace / "src/here").exists()
    assert session.bash("cat ../private.txt")["status"] == "denied"


def test_a_call_has_the_same_verdict_under_both_paths(gateway):
    calls = {
        ("Read", "file_path", "{}/private.txt"): "deny",
        ("Read", "file_path", "{}/.env"): "deny",
        ("Read", "file_path", "{}/asked.txt"): "ask",
        ("Read", "file_path", "{}/Prüfung.txt"): "deny",
        ("Bash", "command", "cat '{}/src/../private.txt'"): "deny",
        ("Bash", "command", "cat '{}'/ask*"): "ask",
        ("Bash", "command", "echo x > '{}/fixed.txt'"): "deny",
        ("Bash", "command", "touch '{}/.claude/settings.json'"): "deny",
        ("Bash", "command", "cd '{}' && git status && ls src"): "allow",
        ("Bash", "command", "git -C '{}' log"): "allow",
        ("Bash", "command", "git -C '{}/src' commit -m x"): "allow",
        ("Bash", "command", "git -C '{}-old' commit -m x"): "ask",
        ("Bash", "command", "cd '{}/..' && git status"): "ask",
        ("Bash", "command", "grep -rn needle '{}/src' | head"): "allow",
    }
    session = gateway.session(settings={"sandbox": {"trials": False}})
    for top in ("/workspace", str(gateway.workspace)):
        verdicts = {
            (tool, field, text): session.check(tool, **{field: text.format(top)})["verdict"]
            for tool, field, text in calls
        }
        assert verdicts == calls, top
    session.end()


def test_a_rule_written_with_the_host_path_binds_the_workspace(gateway):
    rule = f"Read(/{gateway.workspace}/src/**)".replace("[", r"\[")
    session = gateway.session(settings={"permissions": {"deny": [rule]}})
    assert session.call("Read", file_path="/workspace/src/a.py")["status"] == "denied"
    session.end()


def test_a_search_from_above_the_host_path_obeys_the_rules(gateway, session):
    above = str(gateway.workspace.parent)
    for tool, pattern in (("Grep", "needle"), ("Glob", "**/*")):
        found = said(session.call(tool, pattern=pattern, path=above))
        assert "unsearched" not in found and "private" not in found
        assert ("a.py" in found) == above.startswith("/var/")


@pytest.mark.parametrize(("stored", "typed"), FORMS)
def test_every_file_tool_finds_a_name_in_its_other_form(gateway, session, stored, typed):
    file = put(gateway, normalize(stored, f"{stored}/Köln/Büro.txt"))
    folder, name = normalize(typed, f"{stored}/Köln"), normalize(typed, "Büro.txt")
    path, listed = f"{folder}/{name}", f"/workspace/{file.relative_to(gateway.workspace)}"
    assert said(session.call("Read", file_path=path)) == "     1\tneedle"
    for tool, given in [
        ("Glob", {"pattern": f"{folder}/B?ro.*"}),
        ("Glob", {"pattern": name, "path": folder}),
        ("Glob", {"pattern": f"/workspace/{path}"}),
        ("Grep", {"pattern": "needle", "path": path}),
        ("Grep", {"pattern": "needle", "path": folder, "glob": name}),
    ]:
        assert said(session.call(tool, **given)).splitlines()[0] == listed
    said(session.call("Write", file_path=path, content="one"))
    said(session.call("Edit", file_path=path, old_string="one", new_string="two"))
    said(session.call("Write", file_path=f"{folder}/new.txt", content=""))
    files = sorted((gateway.workspace / stored).rglob("*"))
    assert (files, file.read_text()) == ([file.parent, file, file.parent / "new.txt"], "two")


@pytest.mark.parametrize(("stored", "typed"), FORMS)
def test_a_patch_finds_names_in_their_other_form(gateway, session, stored, typed):
    changed, removed = (put(gateway, normalize(stored, f"p{stored}/Ä/{n}")) for n in "öü")
    patch = f"*** Update File: p{stored}/Ä/ö\n@@\n-needle\n+new\n*** Delete File: p{stored}/Ä/ü"
    patch = normalize(typed, f"*** Begin Patch\n{patch}\n*** End Patch")
    said(session.call("apply_patch", input=patch))
    assert (changed.read_text(), removed.exists()) == ("new\n", False)


def test_an_exact_name_wins_over_its_twin(gateway, session):
    names = ["twins/Café", nfd("twins/Café")]
    for number, name in enumerate(names):
        put(gateway, name, str(number))
    assert [said(session.call("Read", file_path=name))[-1] for name in names] == ["0", "1"]


@pytest.mark.parametrize(
    "stored",
    [nfd("Verträge/Kündigung.txt"), "Verträge/" + nfd("Kündigung.txt"), nfd("Prüfung.txt")],
)
def test_a_denial_binds_the_name_in_any_form(gateway, session, stored):
    put(gateway, stored, "classified")
    for path in (stored, normalize("NFC", stored), nfd(stored)):
        assert session.call("Read", file_path=path)["status"] == "denied"
    assert session.bash("grep -rl classified .")["result"]["stdout"] == ""
    assert "Did you mean" not in session.call("Read", file_path=stored.upper())["result"]["content"]


def test_no_form_gets_round_a_rule_about_editing(gateway, session):
    file = put(gateway, nfd("Schlüssel.txt"))
    for path in ("Schlüssel.txt", file.name):
        assert session.call("Write", file_path=path, content="x")["status"] == "denied"
    assert file.read_text() == "needle\n"


def test_a_programs_change_is_refused_whatever_the_form(gateway, session):
    (gateway.workspace / "Pläne").mkdir()
    writer = gateway.session(mode="bypassPermissions")
    name = "Pläne/" + nfd("Süd")
    result = writer.bash(f"python3 -c \"open('{name}', 'w')\"")["result"]
    assert "Edit(/Pläne/Süd)" in result["content"] and not (gateway.workspace / name).exists()
    writer.end()


def test_an_allow_rule_covers_a_folder_that_is_stored_decomposed(gateway):
    file, session = put(gateway, nfd("Übungen/eins")), gateway.session()
    said(session.call("Write", file_path="Übungen/eins", content="new"))
    assert file.read_text() == "new"
    session.end()


def test_a_link_that_is_found_by_its_other_form_is_judged_by_its_target(gateway, session):
    (gateway.workspace / nfd("Tür")).symlink_to("fixed.txt")
    assert session.call("Write", file_path="Tür", content="x")["status"] == "denied"


def test_an_approval_lets_in_the_file_as_it_is_stored(gateway, session):
    put(gateway, nfd("Gehälter.txt"))
    assert "needle" in said(gateway.approve(session.call("Read", file_path="Gehälter.txt")))


def test_a_save_during_an_approval_is_kept_whatever_the_form(gateway):
    file, session = put(gateway, nfd("Entwürfe.txt")), gateway.session()
    waiting = session.call("Write", file_path="Entwürfe.txt", content="the agent's")
    file.write_text("the user's")
    assert (gateway.approve(waiting)["status"], file.read_text()) == ("denied", "the user's")
    session.end()


@pytest.mark.parametrize(
    ("stored", "typed", "named"),
    [
        ("near/Docs/README.md", "near/docs/readme.md", "/workspace/near/Docs/README.md?"),
        ("near/Shot 9.41\u202fAM.png", "near/Shot 9.41 AM.png", r'Shot 9.41\u202fAM.png"?'),
        ("near/Ann\u2019s.txt", "near/Ann's.txt", r'near/Ann\u2019s.txt")?'),
        (nfd("near/Résumé"), "near/Resume", r'near/Re\u0301sume\u0301")?'),
    ],
)
def test_a_name_that_only_looks_alike_is_named(gateway, session, stored, typed, named):
    put(gateway, stored)
    for tool, given in [
        ("Read", {"file_path": typed}),
        ("Edit", {"file_path": typed, "old_string": "a", "new_string": "b"}),
        ("Grep", {"path": typed, "pattern": "a"}),
        ("Glob", {"path": typed, "pattern": "*"}),
    ]:
        result = session.call(tool, **given)["result"]
        assert result["is_error"] and result["content"].endswith(named)
