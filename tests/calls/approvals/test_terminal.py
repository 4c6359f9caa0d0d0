"""Answering with one key, on a real pseudo-terminal."""

import select
import signal

import pytest

from tests.support.copies import program
from tests.support.gateway import Gateway, eventually
from tests.support.images import ensure_image
from tests.support.terminal import in_terminal

PROMPT = " > "


@pytest.fixture(scope="module")
def terminal(gateway):
    with in_terminal(gateway, "approvals", "watch") as terminal:
        terminal.until("Watching")
        yield terminal


def test_only_a_single_key_pressed_after_the_question_answers_it(gateway, session, terminal):
    terminal.press("y")
    terminal.until("y")
    call = session.bash("touch early")
    assert "│ touch early" in terminal.until(PROMPT)
    # What F4 sends ends in a letter of the menu.
    terminal.press("\x1bOS")
    eventually(lambda: not select.select([terminal.theirs], [], [], 0.3)[0])
    terminal.press("n")
    assert gateway.ended(call)["status"] == "denied"


def test_the_wider_rule_is_shown_and_granted(gateway, session, terminal):
    gateway.script("pytest -q")
    call = session.bash("ls && pytest -q")
    question = terminal.until(PROMPT)
    assert "Undecided: pytest -q" in question
    assert "[S] allow for the session: Bash(pytest:*)" in question
    terminal.press("S")
    assert gateway.ended(call)["status"] == "completed"
    assert session.check("Bash", command="pytest -x")["verdict"] == "allow"


def test_a_diff_stays_text_and_a_typed_reason_reaches_the_model(gateway, session, terminal):
    call = session.call("Write", file_path="a.txt", content="\x1b[2J\u202e\r\n[y] allow\n")
    assert "│ +\\x1b[2J\\u202e\\r\r\n│ +[y] allow" in terminal.until(PROMPT)
    terminal.press("r")
    terminal.until("why: ")
    terminal.press("Not yet\n")
    assert "refused by approver: Not yet" in gateway.ended(call)["result"]["content"]


@pytest.mark.slow
def test_one_key_shows_the_rest_of_a_long_change(gateway, terminal):
    lines = "".join(f"line {number}\n" for number in range(100))
    call = program(gateway.session(mode="bypassPermissions"), {".envrc": lines})
    question = terminal.until(PROMPT)
    assert "[d] show all of it" in question and "line 99" not in question
    terminal.press("d")
    assert "│ +line 99" in terminal.until(PROMPT)
    terminal.press("n")
    assert gateway.ended(call)["effects"]["state"] == "discarded"


def test_the_prompt_has_the_whole_of_what_the_list_cuts(gateway, session, terminal):
    call = session.bash(f"touch a # {'padding ' * 5000}THE_END")
    assert "THE_END" in terminal.until(PROMPT)
    terminal.press("n")
    assert gateway.ended(call)["status"] == "denied"


@pytest.mark.slow
def test_one_can_wait_for_later_and_an_answer_from_elsewhere_ends_it(gateway, session, terminal):
    first, second = session.bash("touch first"), session.bash("touch second")
    assert "touch first" in terminal.until(PROMPT)
    terminal.press("l")
    assert "touch second" in terminal.until(PROMPT)
    terminal.press("y")
    assert gateway.ended(second)["status"] == "completed"
    assert "touch first" in terminal.until(PROMPT)
    gateway.answer(first, "deny")
    terminal.until("Denied by approver meanwhile.")


def test_watching_with_no_terminal_says_so(gateway):
    result = gateway.cli("approvals", "watch", input="")
    assert result.returncode == 1 and "needs a terminal" in result.stderr


def test_serve_asks_in_its_terminal_holds_the_log_back_and_cleans_up(tmp_path):
    ensure_image()
    gateway = Gateway(tmp_path)
    with in_terminal(gateway, "serve", "--port", "0", *gateway.flags) as terminal:
        terminal.until("Callgate is ready at ")
        gateway.url = terminal.until("\r\n")
        gateway.agent = gateway.admin = gateway.client(gateway.token("agent"))
        session = gateway.session()
        call = session.bash("touch here")
        terminal.until("│ touch here")
        meanwhile = session.bash("ls")
        question = terminal.until(PROMPT)
        terminal.press("y")
        assert "{" not in question + terminal.until("Approved.")
        terminal.until(meanwhile["id"])
        assert gateway.ended(call)["status"] == "completed"

        session.bash("touch never")
        terminal.until("│ touch never")
        terminal.until(PROMPT)
        assert not terminal.echoes
        terminal.process.send_signal(signal.SIGINT)
        eventually(terminal.has_exited)
        assert terminal.process.returncode == 0
        assert terminal.echoes
    gateway.close()
