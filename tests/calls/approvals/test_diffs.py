"""What an approver is shown for a Write or an Edit."""

import pytest

SETTINGS = {"permissions": {"deny": ["Read(./masked.txt)"], "ask": ["Read(./guarded.txt)"]}}
POLICY = """package callgate.custom

deny contains "not for agents" if {
	input.tool == "Read"
	"/workspace/payroll.txt" in input.reads
}
"""


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffs")
    (folder / "workspace").mkdir()
    for name in ("masked", "guarded", "payroll"):
        (folder / "workspace" / f"{name}.txt").write_text("first\nconfidential\n")
    with serve(folder, settings=SETTINGS, policies={"hide.rego": POLICY}) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()


def diff_for(session, tool, **given):
    call = session.call(tool, **given)
    assert call["status"] == "pending_approval", call
    return session.gateway.approver.get(f"/v1/approvals/{call['approval_id']}").json()["diff"]


def test_a_write_is_compared_with_the_file_and_changes_nothing(gateway, session):
    file = gateway.workspace / "notes.txt"
    file.write_text("one\ntwo\nthree\n")
    assert diff_for(session, "Write", file_path="notes.txt", content="one\n2\nthree") == (
        "--- /workspace/notes.txt\n+++ /workspace/notes.txt\n@@ -1,3 +1,3 @@\n"
        " one\n-two\n-three\n+2\n+three\n\\ No newline at end of file\n"
    )
    assert file.read_text() == "one\ntwo\nthree\n"


def test_a_new_file_is_all_additions_and_its_folder_is_not_made(gateway, session):
    diff = diff_for(session, "Write", file_path="new/a.txt", content="hello\n")
    assert diff == "--- /dev/null\n+++ /workspace/new/a.txt\n@@ -0,0 +1 @@\n+hello\n"
    assert not (gateway.workspace / "new").exists()


def test_an_edit_shows_every_place_with_the_line_endings_that_it_will_keep(gateway, session):
    (gateway.workspace / "dos.txt").write_bytes(b"a = 1\r\ncaf\xe9\r\na = 1\r\n")
    edit = {"old_string": "1", "new_string": "2\nb = 3", "replace_all": True}
    assert diff_for(session, "Edit", file_path="dos.txt", **edit).split("\n")[3:] == [
        *("-a = 1\r", "+a = 2\r", "+b = 3\r", " caf\\xe9\r"),
        *("-a = 1\r", "+a = 2\r", "+b = 3\r", ""),
    ]


@pytest.mark.docker
def test_the_file_is_the_sandboxs_and_never_the_hosts(session, tmp_path):
    on_host = tmp_path / "host.txt"
    on_host.write_text("only on the host\n")
    diff = diff_for(session, "Write", file_path=str(on_host), content="x\n")
    assert diff == f"--- /dev/null\n+++ {on_host}\n@@ -0,0 +1 @@\n+x\n"


@pytest.mark.parametrize("name", ["guarded.txt", "payroll.txt", "link-to-payroll"])
@pytest.mark.parametrize("tool", ["Write", "Edit"])
def test_a_file_that_may_not_be_read_is_not_shown(gateway, session, tool, name):
    if not (link := gateway.workspace / "link-to-payroll").is_symlink():
        link.symlink_to("payroll.txt")
    edit = {"old_string": "first", "new_string": "changed"}
    given = edit if tool == "Edit" else {"content": "changed"}
    diff = diff_for(session, tool, file_path=name, **given)
    assert diff.startswith("\\ Not compared with the file. The rules do not allow reading it.")
    assert "+changed\n" in diff
    assert "confidential" not in diff


def test_a_write_to_a_masked_file_is_denied_so_nothing_is_shown(session):
    call = session.call("Write", file_path="masked.txt", content="changed")
    assert (call["status"], call["approval_id"]) == ("denied", None)


@pytest.mark.parametrize(
    ("content", "why"),
    [(b"\0\1", "binary file"), (b"x" * 3_000_000, "over 2 MB"), (b"other", "was not found")],
    ids=["binary", "large", "no match"],
)
def test_what_cannot_be_compared_says_why_and_shows_the_input(gateway, session, content, why):
    (gateway.workspace / "odd").write_bytes(content)
    diff = diff_for(session, "Edit", file_path="odd", old_string="old", new_string="new")
    assert why in diff.partition("\n")[0]
    assert diff.endswith("@@ -1,1 +1,1 @@\n-old\n+new\n")


def test_a_huge_diff_is_cut_and_says_so(session):
    diff = diff_for(session, "Write", file_path="huge.txt", content="a line\n" * 50_000)
    assert len(diff) < 201_000
    assert diff.endswith("\\ The diff is cut here. The call's input holds the whole change.\n")


def test_no_name_or_content_can_forge_a_line_of_the_diff(session):
    diff = diff_for(session, "Write", file_path="a\n+b", content="x\r-y\u2028-z\n")
    assert diff == "--- /dev/null\n+++ /workspace/a\\n+b\n@@ -0,0 +1 @@\n+x\r-y\u2028-z\n"


def test_a_command_has_no_diff(session):
    assert diff_for(session, "Bash", command="touch x") is None
