"""The tests' in-memory sandbox gives the same answers as a real one, case for case."""

import pytest

from gateway.core.values import new_id
from tests.support.archives import tar
from tests.support.memory.unsupported import fail_if_anything_was_unsupported
from tests.support.sandboxes import open_session, output, ran

ABSENT = "No such file or directory"
COMMANDS = [
    ("true", "", "", 0),
    ("false || echo or && echo and; false && echo never", "or\nand\n", "", 1),
    ("echo out; echo err >&2\nexit 3; echo never", "out\n", "err\n", 3),
    ("echo 'a  $B' \"c  d\"e $UNSET '' f", "a  $B c  de  f\n", "", 0),
    ("export A='x y'; echo \"[$A]\" $PWD $HOME", "[x y] /workspace /home/agent\n", "", 0),
    ("printf a > f; printf b >> f; sleep 0.01; cat f f", "abab", "", 0),
    ("echo a | tee f | tee g; echo b | tee -a f; cat f", "a\nb\na\nb\n", "", 0),
    ("cd /tmp | cat; exit 4 | cat; sh -c 'cd /tmp; exit 5' || pwd", "/workspace\n", "", 0),
    ("mkdir d && touch d/b d/a d/.c && cd d && pwd && ls", "/workspace/d\na\nb\n", "", 0),
    ("mkdir d; touch d/a f g; rm f; rm -f f; rm -r d; ls; ls g", "g\ng\n", "", 0),
    ("cat absent", "", f"cat: absent: {ABSENT}\n", 1),
    ("ls absent", "", f"ls: cannot access 'absent': {ABSENT}\n", 2),
    ("rm absent", "", f"rm: cannot remove 'absent': {ABSENT}\n", 1),
    ("mkdir a/b", "", f"mkdir: cannot create directory \u2018a/b\u2019: {ABSENT}\n", 1),
    ("touch /f", "", "touch: cannot touch '/f': Read-only file system\n", 1),
]


class Contract:
    @pytest.fixture
    def session(self, gateway):
        """In an empty workspace of its own."""
        session = open_session(gateway, workspace=new_id("w"))
        yield session
        session.end()

    @pytest.fixture
    def bound(self, gateway):
        """A new folder in the bound workspace."""
        folder = gateway.workspace / new_id("at")
        folder.mkdir()
        return folder

    @pytest.mark.parametrize(("command", "stdout", "stderr", "code"), COMMANDS)
    def test_a_command_gives_its_output_and_its_code(self, session, command, stdout, stderr, code):
        result = ran(session.bash(command))
        assert (result["stdout"], result["stderr"], result["exit_code"]) == (stdout, stderr, code)

    def test_the_directory_and_the_variables_carry_over_but_not_the_key(self, session):
        show = 'echo "$PWD $A [$CALLGATE_IDEMPOTENCY_KEY]"'
        assert output(session, f"cd /tmp; export A=1; {show}", key="k") == "/tmp 1 [k]"
        assert output(session, show) == "/tmp 1 []"

    def test_a_timeout_keeps_the_output_and_drops_the_change_of_directory(self, session):
        call = session.bash("cd /tmp; echo so far; sleep 600", timeout=1500)
        assert (call["status"], call["result"]["stdout"]) == ("timed_out", "so far\n")
        assert output(session, "pwd") == "/workspace"

    def test_a_cancelled_command_is_interrupted(self, gateway, session):
        call = session.start("sleep 600")
        gateway.agent.post(f"/v1/calls/{call['id']}/cancel").raise_for_status()
        assert gateway.ended(call)["status"] == "interrupted"

    def test_file_tools_and_uploads_share_the_commands_files(self, session):
        session.client.put(f"{session.path}/files", content=tar("sent")).raise_for_status()
        texts = [
            ran(session.call(tool, **given))["content"]
            for tool, given in (
                ("Write", {"file_path": "d/a", "content": "old\n"}),
                ("Edit", {"file_path": "d/a", "old_string": "old", "new_string": "new"}),
                ("Read", {"file_path": "d/a"}),
                ("Glob", {"pattern": "d/*"}),
            )
        ]
        assert texts == [
            "Created /workspace/d/a (4 bytes).",
            "Edited /workspace/d/a at line 1.",
            "     1\tnew",
            "/workspace/d/a",
        ]
        assert output(session, "ls; cat d/a") == "d\nsent\nnew"

    @pytest.mark.parametrize("command", ["cat {}/link", "cat {}/up/*/li?k"])
    def test_links_and_wildcards_lead_to_the_file_that_is_judged(self, gateway, bound, command):
        (bound / "secret").touch()
        (bound / "link").symlink_to(f"/workspace/{bound.name}/secret")
        (bound / "up").symlink_to("..")
        session = open_session(gateway, f"Read(/{bound.name}/secret)")
        decision = session.check("Bash", command=command.format(bound.name))
        assert f"/workspace/{bound.name}/secret is denied" in decision["reason"]

    def test_a_link_to_a_file_of_the_host_leads_nowhere(self, gateway, bound, tmp_path):
        (tmp_path / "private").write_text("of the host")
        (bound / "link").symlink_to(tmp_path / "private")
        session, link = open_session(gateway), f"{bound.name}/link"
        assert ran(session.bash(f"cat {link}"))["stderr"] == f"cat: {link}: {ABSENT}\n"
        assert ran(session.bash(f"echo changed > {link}"))["exit_code"] == 1
        assert "does not exist" in ran(session.call("Read", file_path=link))["content"]
        assert (tmp_path / "private").read_text() == "of the host"


class TestInMemory(Contract):
    def test_a_scripted_command_gives_the_tests_answer(self, gateway, session):
        gateway.script("make check", stdout="1 failed\n", exit_code=2)
        assert output(session, "make check || echo sorry") == "1 failed\nsorry"

    @pytest.mark.parametrize(
        "command", ["python3 -V", "ls -l", "cat *", "echo $(pwd)", "A=1 true", "true &", "true 2>f"]
    )
    def test_what_it_does_not_know_fails_the_test(self, session, command):
        assert session.bash(command)["status"] == "needs_review"
        with pytest.raises(pytest.fail.Exception, match=r"(?s)does not support.*mark\.docker"):
            fail_if_anything_was_unsupported()


@pytest.mark.docker
@pytest.mark.extended
class TestOnDocker(Contract):
    pass
