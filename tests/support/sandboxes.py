"""Short ways to drive a sandbox through a gateway's calls."""

import shlex


def open_session(gateway, *deny, **body):
    """A session that asks nobody, so that only the boundary stands in a program's way."""
    settings = {"settings": {"permissions": {"deny": list(deny)}}} if deny else {}
    return gateway.session(**{"mode": "bypassPermissions", **settings, **body})


def set_mode(session, mode):
    session.gateway.admin.patch(session.path, json={"mode": mode}).raise_for_status()


def python(code):
    """A command whose text tells the rules nothing of the files that it touches."""
    return f"python3 -c {shlex.quote(code)}"


def script(text):
    """The same for shell text."""
    return python(f"import os; os.execvp('bash', ['bash', '-c', {text!r}])")


def ran(call):
    """The result of a call that reached its sandbox and ended by itself."""
    assert call["status"] == "completed", call
    return call["result"]


def output(session, command, **options):
    """What a command that must succeed printed."""
    result = ran(session.bash(command, **options))
    assert result["exit_code"] == 0, result["content"]
    return result["stdout"].strip()


def refused(session, text):
    """Whether the changes of a script that must succeed were kept out of the workspace."""
    call = session.bash(script(text))
    assert ran(call)["exit_code"] == 0, call
    return call["effects"]["state"] == "discarded"
