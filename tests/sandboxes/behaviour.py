"""What a sandbox does on any backend.

Subclass `SandboxBehaviour` as `Test...` in a module whose `gateway` fixture is given `OPTIONS`.
Files are touched only through calls, since they may be on another machine. A sandbox can take
seconds to start, so most tests share two.
"""

import random
import socket
import uuid

import pytest

from tests.support.archives import contents, member, tar
from tests.support.changes import changed, diff, undo, undone
from tests.support.gateway import eventually
from tests.support.labels import CUSTOMERS, POLICY, SECRET, labels_of
from tests.support.sandboxes import open_session, output, python, ran, refused, script, set_mode
from tests.support.staging import applied, staged_paths
from tests.support.trials import approval_of, refuse, writing

OPTIONS = {
    "bind": False,
    "policies": {"labels.rego": POLICY},
    "config": "profiles.sleepy.sandbox.idle_timeout_s = 2\n",
}
_RULES = {"deny": ["Read(notes)", "Edit(lock)"], "ask": ["Read(salaries)", "Edit(*.ask)"]}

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
    @pytest.fixture(scope="class")
    @classmethod
    def workspace(cls):
        """The name of the one that most tests share."""
        return _new_name()

    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, gateway, workspace):
        session = open_session(gateway, workspace=workspace, settings={"permissions": _RULES})
        yield session
        session.end()

    @pytest.fixture(scope="class")
    @classmethod
    def shared_peer(cls, gateway, shared):
        session = open_session(gateway, workspace=shared.get()["workspace"])
        session.bash("true", wait=0)  # Its sandbox starts beside the other.
        yield session
        session.end()

    @pytest.fixture
    def folder(self):
        return f"at-{uuid.uuid4().hex[:8]}"

    @pytest.fixture
    def session(self, shared, shared_peer, folder):
        """It has `_RULES`, and starts in a new folder of the workspace."""
        output(shared, f"mkdir /workspace/{folder} && cd /workspace/{folder}")
        yield shared
        set_mode(shared, "bypassPermissions")

    @pytest.fixture
    def peer(self, shared_peer, session, folder):
        """Another session in that folder. It has no rules, so it sees what has really landed."""
        output(shared_peer, f"cd /workspace/{folder}")
        return shared_peer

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
        assert "0" not in output(session, "id -u; id -G; ps -e -o uid=").split()

    def test_there_is_no_network_but_the_sandboxs_own_loopback(self, session):
        assert output(session, python(_INTERFACES_UP)) == "lo"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = listener.getsockname()
            socket.create_connection(address).close()
            attempt = python(f"import socket; socket.create_connection({address!r}, 30)")
            assert "ConnectionRefusedError" in ran(session.bash(attempt))["stderr"]

    def test_each_session_sees_what_the_other_has_landed(self, session, peer, folder):
        output(peer, "echo old > edited; echo old > removed")
        call = session.bash("echo new > edited; rm removed; ln -s edited link; chmod +x edited")
        kinds = {"edited": "modified", "removed": "deleted", "link": "added"}
        assert changed(call) == ("applied", {f"{folder}/{name}": kinds[name] for name in kinds})
        assert output(peer, "test -x edited && ls && cat link") == "edited\nlink\nnew"
        assert session.bash("cat edited")["effects"] is None

    def test_a_hidden_file_is_absent_for_any_program(self, session, peer, folder):
        output(peer, "echo hunter2 > notes; echo plain > open")
        assert session.call("Read", file_path="notes")["status"] == "denied"
        assert output(session, script("ls; grep -r hunter2 /workspace; true")) == "open"
        assert f"/workspace/{folder}/notes" in session.get()["boundary"]["masked"]
        assert refused(session, "echo guess > notes")
        assert output(peer, "cat notes") == "hunter2"

    def test_a_file_under_an_ask_rule_enters_once_it_is_approved(self, gateway, session, peer):
        output(peer, "echo 100 > salaries")
        assert ran(session.bash(script("cat salaries")))["stdout"] == ""
        assert ran(gateway.approve(session.bash("cat salaries")))["stdout"] == "100\n"
        output(peer, "rm salaries")

    def test_no_program_lands_a_denied_or_protected_change(self, session, peer, folder):
        output(peer, "echo pinned > lock")
        assert refused(session, "echo changed > lock; touch beside")
        assert refused(session, "mkdir /workspace/.claude; echo {} > ../.claude/settings.json")
        for each in (session, peer):
            assert output(each, "test ! -e ../.claude && ls && cat lock") == "lock\npinned"
        boundary = session.get()["boundary"]
        assert f"/workspace/{folder}/lock" in boundary["read_only"]
        assert "Edit(lock)" not in " ".join(boundary["unenforced"])

    def test_a_call_has_a_diff_and_can_be_undone(self, gateway, session, peer):
        output(peer, "echo old > a; echo gone > b")
        call = session.bash("echo new > a; rm b; touch c")
        lines = diff(gateway.approver, call).raise_for_status().json()["diff"].splitlines()
        assert {"-old", "+new", "-gone"} <= set(lines)
        reverted = undone(gateway.approver, call)
        for each in (session, peer):
            assert output(each, "ls; cat a b").split() == ["a", "b", "old", "gone"]

        output(peer, "echo since > a")
        assert undo(gateway.approver, reverted).status_code == 409
        assert output(session, "cat a b").split() == ["since", "gone"]

    def test_a_change_that_asks_shows_its_diff_and_waits(self, gateway, session, peer):
        call = session.bash(script("echo wanted > a.ask"))
        assert "+wanted" in approval_of(gateway, call)["diff"].splitlines()
        assert output(peer, "ls") == ""
        assert gateway.approve(call)["effects"]["state"] == "applied"

        unwanted = refuse(gateway, session.bash(script("echo unwanted > a.ask")))
        assert unwanted["effects"]["state"] == "discarded"
        assert output(peer, "cat a.ask") == output(session, "cat a.ask") == "wanted"

    def test_a_trial_asks_only_about_what_it_changed(self, gateway, session, peer):
        set_mode(session, "default")
        harmless = session.bash(python("print(6 * 7)"))
        assert (ran(harmless)["stdout"], harmless["decision"]["trial"]) == ("42\n", True)
        assert refuse(gateway, session.bash(writing("refused")))["status"] == "denied"

        held = session.bash(writing("made"))
        assert "+new" in approval_of(gateway, held)["diff"].splitlines()
        assert output(peer, "ls") == output(session, "ls") == ""
        assert ran(gateway.approve(held))["stdout"] == "output\n"
        assert output(peer, "ls; cat made") == "made\nnew"

    def test_a_commit_lands_and_can_be_undone(self, gateway, session, peer):
        output(session, "git init -q -b main && echo 1 > a && git add a && git commit -qm First")
        call = session.bash("echo 2 > a && git commit -qam Second")
        assert [ref["name"] for ref in call["effects"]["refs"]] == ["refs/heads/main"]
        state = "git fsck --no-dangling && git log --format=%s && git status --short && cat a"
        assert output(peer, state).split() == ["Second", "First", "2"]
        undone(gateway.approver, call)
        for each in (session, peer):
            assert output(each, state).split() == ["First", "1"]

    def test_a_background_jobs_changes_land_with_no_call(self, gateway, session, peer, folder):
        job = "until [ -e go ]; do sleep 0.05; done; echo late > made"
        call = peer.bash(script(job), run_in_background=True)
        output(session, "touch go")
        eventually(lambda: gateway.get(call)["effects"])
        assert changed(gateway.get(call)) == ("applied", {f"{folder}/made": "added"})
        assert output(session, "cat made") == "late"

    def test_plan_refuses_a_jobs_changes_and_keeps_the_sandbox(self, gateway, session, peer):
        assert "/workspace" not in session.get()["boundary"]["read_only"]
        job = "until [ -e go ]; do sleep 0.05; done; touch made /tmp/made"
        call = session.bash(script(job), run_in_background=True)
        set_mode(session, "plan")
        assert "/workspace" in session.get()["boundary"]["read_only"]
        output(peer, "touch go")
        assert eventually(lambda: gateway.get(call)["effects"])["state"] == "discarded"
        assert output(session, "ls /tmp/made .").split() == ["/tmp/made", ".:", "go"]
        assert output(peer, "ls") == "go"

    def test_staged_work_waits_until_it_is_applied(self, new_session, peer, folder):
        output(peer, "seq 30 > lines")
        staged = new_session(workspace=peer.get()["workspace"], staged=True)
        call = staged.bash(f"cd {folder} && sed -i 1s/1/first/ lines && touch new")
        assert call["effects"]["state"] == "staged"
        assert output(peer, "sed -i 30s/30/last/ lines; ls; head -1 lines") == "lines\n1"
        assert output(staged, "tail -1 lines") == "30"
        staged.end()

        assert staged_paths(staged) == {f"{folder}/lines": "modified", f"{folder}/new": "added"}
        applied(staged)
        assert output(peer, "ls; sed -n '1p;$p' lines").split() == ["lines", "new", "first", "last"]

    def test_a_workspace_outlasts_its_session_and_a_home_only_its_sandbox(
        self, gateway, new_session, session
    ):
        name = _new_name()
        first = new_session(workspace=name, profile="sleepy")
        output(first, "echo kept > note; echo private > ~/note; touch /tmp/note")
        eventually(lambda: gateway.events(event="sandbox.stopped", session_id=first.id))
        last = first.bash("test ! -e /tmp/note && cat ~/note && echo spoilt > note")
        assert ran(last)["stdout"] == "private\n"
        archive = tar(member(CUSTOMERS, SECRET.encode()))
        gateway.admin.put(f"{first.path}/files", content=archive).raise_for_status()
        first.end()

        assert "+spoilt" in diff(gateway.approver, last).json()["diff"].splitlines()
        undone(gateway.approver, last)
        second = new_session(workspace=name)
        assert output(second, "cat note; test ! -e ~/note") == "kept"
        output(session, "test ! -e /workspace/note")
        _check_that_a_labelled_file_stays_out_until_it_is_named(second)

    def test_a_result_is_collected_after_the_gateway_is_killed(self, gateway, session):
        waiting = "echo x >> tally; until [ -e go ]; do sleep 0.05; done; echo finished"
        call = session.start(waiting)
        eventually(lambda: ran(session.bash("test -e tally"))["exit_code"] == 0)
        gateway.kill()
        gateway.start()
        output(session, "touch go")
        assert ran(gateway.ended(call))["stdout"] == "finished\n"
        assert output(session, "cat tally") == "x"


def _check_that_a_labelled_file_stays_out_until_it_is_named(session):
    assert SECRET not in ran(session.bash(script(f"cat {CUSTOMERS}")))["stdout"]
    assert labels_of(session) == []
    assert output(session, f"cat {CUSTOMERS}") == SECRET
    assert labels_of(session) == ["pii"]
