"""What a sandbox does on any backend.

Subclass `SandboxBehaviour` as `Test...` in a module that has a `gateway` fixture with no bound
workspace. Files are touched only through calls, since they may be on another machine.
"""

import random
import socket
import uuid

import pytest

from tests.support.archives import contents, member, tar
from tests.support.gateway import eventually
from tests.support.sandboxes import open_session, output, python, ran, script, set_mode

_INTERFACES_UP = """
import fcntl, socket, struct
for _, name in socket.if_nameindex():
    reply = fcntl.ioctl(socket.socket(), 0x8913, struct.pack("16s24x", name.encode()))
    if struct.unpack_from("16xH", reply)[0] & 1:
        print(name)
"""


def _new_name():
    return f"kept-{uuid.uuid4().hex[:12]}"


class SandboxBehaviour:
    # False where the sandbox mounts the workspace itself.
    has_copy = True

    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, gateway):
        session = open_session(gateway)
        yield session
        session.end()

    @pytest.fixture
    def session(self, shared):
        """One sandbox serves many tests, each in a folder of its own."""
        output(shared, 'cd "$(mktemp -d -p /workspace)"')
        return shared

    @pytest.fixture
    def new_session(self, gateway):
        opened = []

        def open_one(*deny, **body):
            opened.append(open_session(gateway, *deny, **body))
            return opened[-1]

        yield open_one
        for session in opened:
            session.client.delete(session.path)

    def test_the_directory_and_exported_variables_carry_over(self, session):
        output(session, "mkdir sub && cd sub && export KEPT=yes && PLAIN=no && f() { :; }")
        seen = output(session, 'echo "${PWD##*/} $KEPT ${PLAIN-unset} $(type -t f)"')
        assert seen == "sub yes unset"

    def test_a_failing_command_gives_its_code_and_the_next_one_runs(self, session):
        result = ran(session.bash("echo out; echo err >&2; exit 3"))
        assert (result["exit_code"], result["stdout"], result["stderr"]) == (3, "out\n", "err\n")
        assert result["is_error"]
        assert output(session, "echo alive") == "alive"

    def test_file_tools_and_the_shell_see_the_same_files(self, session):
        ran(session.call("Write", file_path="gen/a.txt", content="one\n"))
        output(session, "echo two >> gen/a.txt")
        ran(session.call("Edit", file_path="gen/a.txt", old_string="one", new_string="uno"))
        assert output(session, "cat gen/a.txt") == "uno\ntwo"
        assert "two" in ran(session.call("Read", file_path="gen/a.txt"))["content"]
        assert "gen/a.txt" in ran(session.call("Glob", pattern="**/*.txt"))["content"]
        assert "gen/a.txt" in ran(session.call("Grep", pattern="uno"))["content"]

    def test_a_large_file_crosses_the_channel_whole(self, session):
        ran(session.call("Write", file_path="large", content="0123456€\n" * 100_000))
        assert output(session, "uniq -c large").split() == ["100000", "0123456€"]

    def test_an_archive_goes_in_and_comes_out_whole(self, session):
        content, place = random.Random(1).randbytes(3_000_000), {"path": _new_name()}
        files = f"{session.path}/files"
        archive = tar(member("blob", content))
        session.client.put(files, content=archive, params=place).raise_for_status()
        output(session, f"test -w /workspace/{place['path']}/blob")
        fetched = session.client.get(files, params=place).raise_for_status()
        assert content in contents(fetched.content).values()

    def test_a_timeout_kills_every_descendant(self, session):
        # A loaded machine may not get as far as starting them within a short timeout.
        for timeout in (500, 5000, 30_000):
            call = session.bash("setsid sleep 4321 & echo begun; sleep 4321", timeout=timeout)
            if "begun" in call["result"]["stdout"]:
                break
        assert (call["status"], call["result"]["stdout"]) == ("timed_out", "begun\n")
        assert ran(session.bash("pgrep -fx 'sleep 4321'"))["exit_code"] == 1

    def test_a_background_job_outlives_its_call(self, session):
        pid = output(session, "sleep 400 & echo $!")
        assert output(session, f"kill {pid} && echo was there") == "was there"

    def test_only_the_workspace_the_home_and_tmp_are_writable(self, session):
        output(session, "touch here ~/here /tmp/here")
        for path in ("/here", "/usr/bin/here", "/etc/here", "/var/tmp/here"):
            assert "Read-only file system" in ran(session.bash(f"touch {path}"))["stderr"]

    def test_commands_have_no_privileges(self, session):
        status = output(session, "grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status")
        none = "0" * 16
        assert status.split() == ["CapEff:", none, "CapBnd:", none, "NoNewPrivs:", "1"]
        assert output(session, "id -u") != "0"

    def test_there_is_no_network_but_the_sandboxs_own_loopback(self, session):
        assert output(session, python(_INTERFACES_UP)) == "lo"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = listener.getsockname()
            socket.create_connection(address).close()
            attempt = python(f"import socket; socket.create_connection({address!r}, 30)")
            assert "ConnectionRefusedError" in ran(session.bash(attempt))["stderr"]

    def test_a_named_workspace_outlasts_its_session_and_a_home_does_not(self, new_session, session):
        name = _new_name()
        first = new_session(workspace=name)
        output(first, "echo kept > note; echo private > ~/note")
        first.end()
        assert output(new_session(workspace=name), "cat note; test ! -e ~/note") == "kept"
        output(session, "test ! -e /workspace/note")

    def test_plan_makes_the_workspace_read_only_and_keeps_the_state(self, new_session):
        session = new_session()
        output(session, "mkdir sub; cd sub; export KEPT=yes; echo home > ~/note; touch /tmp/note")
        output(session, "sleep 400 &")
        assert "/workspace" not in session.get()["boundary"]["read_only"]
        assert "rw" in _workspace_options(session)

        set_mode(session, "plan")
        assert "/workspace" in session.get()["boundary"]["read_only"]
        # A copy stays writable, and its changes are refused.
        restarted = "Background jobs ended" in ran(session.bash("pwd"))["content"]
        assert restarted != self.has_copy
        assert ("rw" if self.has_copy else "ro") in _workspace_options(session)

        set_mode(session, "bypassPermissions")
        seen = output(session, 'touch again; echo "$PWD $KEPT $(cat ~/note)"')
        assert seen == "/workspace/sub yes home"
        for probe in ("test -e /tmp/note", "pgrep -x sleep"):
            assert ran(session.bash(probe))["is_error"] == restarted

    def test_a_path_rule_holds_for_any_program_or_the_session_says_otherwise(self, new_session):
        name = _new_name()
        control = new_session(workspace=name)
        output(control, "echo hunter2 > notes; echo pinned > lock")
        read, write = script("cat notes"), script("echo changed >> lock")
        guarded = new_session("Read(notes)", "Edit(/lock)", workspace=name)
        boundary = guarded.get()["boundary"]
        admitted = "\n".join(boundary["unenforced"])

        assert guarded.call("Read", file_path="notes")["status"] == "denied"
        if "hunter2" in ran(guarded.bash(read))["stdout"]:
            assert "/workspace/notes" not in boundary["masked"]
            assert "Read(notes)" in admitted
        else:
            assert "/workspace/notes" in boundary["masked"]
        ran(guarded.bash(write))
        if "changed" in output(control, "cat lock"):
            assert "/workspace/lock" not in boundary["read_only"]
            assert "Edit(/lock)" in admitted
        else:
            assert "/workspace/lock" in boundary["read_only"]

        assert output(control, read) == "hunter2"
        output(control, write)

    def test_a_result_is_collected_after_the_gateway_is_killed(self, gateway, session):
        waiting = "echo x >> tally; until [ -e go ]; do sleep 0.05; done; echo finished"
        call = session.start(waiting)
        eventually(lambda: ran(session.bash("test -e tally"))["exit_code"] == 0)
        gateway.kill()
        gateway.start()
        output(session, "touch go")
        assert ran(gateway.ended(call))["stdout"] == "finished\n"
        assert output(session, "cat tally") == "x"


def _workspace_options(session):
    table = output(session, "cat /proc/self/mountinfo")
    rows = [line.split() for line in table.splitlines()]
    return [row[5] for row in rows if row[4] == "/workspace"][-1].split(",")
