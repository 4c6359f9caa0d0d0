"""An agent mends a failing unit test over HTTP, and the log tells the story."""

import subprocess

from tests.support.gateway import eventually, running_gateway

SETTINGS = {"permissions": {"allow": ["Bash(python3 -m unittest:*)"], "deny": ["Bash(rm -rf:*)"]}}
SOURCE = "def total(prices):\n    return sum(prices[1:])\n"
TEST = """import unittest
from src.cart import total

class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([2, 3]), 5)
"""
RUN_TESTS = "python3 -m unittest test_cart"


def make_repository(folder):
    (folder / "src").mkdir(parents=True)
    (folder / "src/cart.py").write_text(SOURCE)
    (folder / "test_cart.py").write_text(TEST)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Add a cart"]):
        subprocess.run(["git", *command], cwd=folder, check=True)


def test_an_agent_finds_and_fixes_a_bug_and_is_kept_from_deleting_the_source(tmp_path):
    make_repository(tmp_path / "workspace")
    with running_gateway(tmp_path, settings=SETTINGS) as gateway:
        agent = gateway.session()
        source = gateway.workspace / "src/cart.py"

        assert "src/cart.py" in agent.call("Grep", pattern="def total")["result"]["content"]
        assert "prices[1:]" in agent.call("Read", file_path="src/cart.py")["result"]["content"]
        failing = agent.bash(RUN_TESTS)["result"]
        assert (failing["exit_code"], failing["is_error"]) == (1, True)
        assert "3 != 5" in failing["content"]

        edit = agent.call("Edit", file_path="src/cart.py", old_string="[1:]", new_string="")
        assert (edit["status"], source.read_text()) == ("pending_approval", SOURCE)
        assert gateway.approve(edit)["status"] == "completed"
        assert agent.bash(RUN_TESTS)["result"]["exit_code"] == 0
        assert "+    return sum(prices)" in agent.bash("git diff")["result"]["stdout"]

        removal = agent.bash("rm -rf src")
        assert removal["status"] == "denied"
        assert "Bash(rm -rf:*)" in removal["result"]["content"]
        assert source.read_text() == "def total(prices):\n    return sum(prices)\n"

        eventually(lambda: gateway.events(event="call.ended", call_id=removal["id"]))
        decided = gateway.events(event="call.decided")
        details = [each["details"] for each in decided]
        assert [(each["tool"], each["verdict"], each["stage"]) for each in details] == [
            ("Grep", "allow", "mode"),
            ("Read", "allow", "mode"),
            ("Bash", "allow", "settings"),
            ("Edit", "ask", "confirmation"),
            ("Edit", "allow", "confirmation"),
            ("Bash", "allow", "settings"),
            ("Bash", "allow", "mode"),
            ("Bash", "deny", "settings"),
        ]
        assert decided[4]["decided_by"] == "approver"
        assert [each["event"] for each in gateway.events(call_id=edit["id"])] == [
            "call.received",
            "call.decided",
            "approval.requested",
            "approval.decided",
            "call.decided",
            "call.started",
            "changes.judged",
            "changes.applied",
            "call.ended",
        ]
