"""An approval is for the state that the approver saw."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.cli.approval_text import describe
from gateway.core.api_models import Approval
from gateway.core.values import new_id
from tests.support.policy import save
from tests.support.sandboxes import output

SETTINGS = {
    "permissions": {"allow": ["Bash(export:*)"]},
    "env": {"API_TOKEN": "hunter2"},
    "sandbox": {"trials": False},
}
FILES = ("a.txt", "build.py", "Makefile", "x/kept", "docs/a.txt", "src/a.txt", "tools/job.py")


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("binding"), settings=SETTINGS) as gateway:
        yield gateway


@pytest.fixture
def folder(gateway, session):
    """The session's directory, with files for this test alone."""
    folder = gateway.workspace / new_id("at")
    for name in FILES:
        save(folder / name, "")
    output(session, f"cd /workspace/{folder.name}")
    return folder


def approval_of(gateway, call):
    return Approval(**gateway.approver.get(f"/v1/approvals/{call['approval_id']}").json())


def assert_outdated(call, named):
    text = call["result"]["content"]
    assert call["status"] == "denied" and named in text and "send it again" in text


@pytest.mark.parametrize("name", ["a.txt", "new.txt"])
def test_the_users_save_outlives_a_waiting_write_and_the_same_key_asks_again(
    gateway, session, folder, name
):
    write = {"file_path": name, "content": "agent's\n", "key": new_id("key")}
    held = session.call("Write", **write)
    (folder / name).write_text("user's\n")
    assert_outdated(gateway.approve(held), name)
    assert (folder / name).read_text() == "user's\n"
    again = session.call("Write", **write)
    assert "-user's" in approval_of(gateway, again).diff
    assert gateway.approve(again)["status"] == "completed"


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("python3 build.py", "build.py"),
        ("./build.py", "build.py"),
        ("python3 < build.py", "build.py"),
        ("cd tools && timeout 9 python3 job.py", "tools/job.py"),
        ("bash -c 'python3 tools/*.py'", "tools/first.py"),
        ("python3 -m tools.job", "tools/job.py"),
        ("python3 absent.py", "absent.py"),
        ("tool --config=a.txt", "a.txt"),
        ("make", "Makefile"),
        ("python3 $SCRIPT", "build.py"),
        ("echo x > a.txt", "a.txt"),
        ("cp a.txt docs", "docs/a.txt"),
        ("rm -r docs", "docs/deep/new.txt"),
        ("rm -r $MANY", "docs/deep/new.txt"),
        ("rm $GLOB", "src/a.txt"),
        ("cp -rT src docs", "docs/deep/new.txt"),
        ("git checkout -- docs", "docs/deep/new.txt"),
        ("find docs -name '*.txt' -exec rm {} +", "docs/deep/new.txt"),
        ("make -C docs", "docs/Makefile"),
        ("python3 tools", "tools/__main__.py"),
    ],
)
def test_a_command_does_not_run_on_a_file_that_changed(gateway, session, folder, command, changed):
    output(session, "export SCRIPT=build.py MANY='docs x' GLOB='src/*.txt'")
    held = session.bash(f"{command}; touch ran")
    save(folder / changed, "print('changed')")
    assert_outdated(gateway.approve(held), changed.split("/deep")[0])
    assert not list(folder.rglob("ran")) and (folder / changed).exists()


@pytest.mark.parametrize("command", ["rm docs/a.txt", "cd docs"])
def test_a_command_does_not_run_where_its_path_now_leads(gateway, session, folder, command):
    if command == "cd docs":
        output(session, command)
        command = "rm a.txt"
    held = session.bash(command)
    shutil.rmtree(folder / "docs")
    (folder / "docs").symlink_to("src")
    assert_outdated(gateway.approve(held), "docs")
    assert (folder / "src/a.txt").exists()


@pytest.mark.docker
def test_changes_elsewhere_and_a_save_of_the_same_bytes_void_nothing(gateway, session, folder):
    held = session.bash("python3 build.py docs . build >> app.log 2>&1")
    for name in ("build.py", "docs/b.txt", "other.txt", "build/out"):
        save(folder / name, "")
    save(folder / "app.log", "a line")
    assert gateway.approve(held)["status"] == "completed"


def test_the_approver_sees_the_folder_the_variables_and_the_files(gateway, session, folder):
    output(session, "export D=x PYTHONPATH=lib UNRELATED=private")
    held = session.bash('rm -r ./$D; echo "$API_TOKEN" \u3164')
    approval, place = approval_of(gateway, held), f"/workspace/{folder.name}"
    facts = [f"{fact.label}: {fact.text}" for fact in approval.facts]
    assert facts[:4] == [
        f"Runs in: {place}",
        "Variable: D=x",
        "Variable: PYTHONPATH=lib",
        "Variable: $API_TOKEN, as the settings give it",
    ]
    assert "UNRELATED" in facts[4] and "private" not in facts[4]
    assert facts[5:] == [f"Removes: {place}/x (a folder of 1 file)"]
    shown = describe(approval, 200).plain
    assert all(fact in shown for fact in facts) and "\\u3164" in shown

    output(session, "export D=docs; cd src")
    assert gateway.approve(held)["status"] == "completed"
    assert sorted(each.name for each in folder.glob("*/")) == ["docs", "src", "tools"]


def test_an_exact_grant_holds_in_its_own_folder_alone(gateway, session, folder):
    gateway.approve(session.bash("cd docs && rm a.txt"), scope="workspace")
    assert session.bash("rm a.txt")["status"] == "completed"
    for command in ("cd ../src && rm a.txt", "cd .. && rm a.txt", 'cd "$OTHER" && rm a.txt'):
        assert session.check("Bash", command=command)["verdict"] == "ask"
    (folder / "docs").rmdir()
    (folder / "docs").symlink_to("src")
    assert session.check("Bash", command="rm a.txt")["verdict"] == "ask"


def test_an_exact_grant_holds_for_the_values_that_its_variables_had(gateway, session, folder):
    output(session, "export D=x")
    gateway.approve(session.bash("rm -rf ./$D"), scope="session")
    assert session.check("Bash", command="rm -rf ./$D")["verdict"] == "allow"
    assert session.check("Bash", command="export D=$(ls); rm -rf ./$D")["verdict"] == "ask"
    output(session, "export D=src")
    assert session.check("Bash", command="rm -rf ./$D")["verdict"] == "ask"


@pytest.mark.parametrize("removal", ["xargs rm -rf", "xargs -n1 rm -rf"])
def test_an_exact_grant_does_not_cover_other_input(gateway, session, folder, removal):
    gateway.script(removal)
    gateway.approve(session.bash(f"echo x | {removal}"), scope="session")
    assert session.check("Bash", command=f"echo x | {removal}")["verdict"] == "allow"
    assert session.check("Bash", command=f"echo src | {removal}")["verdict"] == "ask"


def test_an_outdated_answer_leaves_no_standing_approval(gateway, session, folder):
    held = session.call("Write", file_path="a.txt", content="agent's")
    save(folder / "a.txt", "user's")
    assert_outdated(gateway.approve(held, scope="workspace"), "a.txt")
    assert session.check("Write", file_path="a.txt", content="agent's")["verdict"] == "ask"


def test_of_two_writes_approved_at_once_only_one_lands(gateway, session, folder):
    for name in FILES:
        held = [session.call("Write", file_path=name, content=text) for text in "ab"]
        with ThreadPoolExecutor() as threads:
            ended = threads.map(gateway.approve, held)
        assert sorted(call["status"] for call in ended) == ["completed", "denied"]


def test_a_removal_leads_and_what_cannot_be_checked_is_said(gateway, session, folder):
    for number in range(20):
        (folder / f"link{number}").symlink_to("a.txt")
    output(session, f"export BIG='a {'b' * 70_000}'")
    held = session.bash('cat link*; tool $BIG; rm -r x "$(ls)"')
    facts = {fact.label: fact.text for fact in approval_of(gateway, held).facts}
    assert facts["Removes"].endswith("/x (a folder of 1 file)")
    assert facts["Reads"] == "9 more" and "Not checked" in facts
    output(session, "export BIG=")
