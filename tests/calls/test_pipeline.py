"""What changes between a call's decision and its start."""

import itertools
from contextlib import contextmanager

import pytest

from tests.support.gateway import eventually
from tests.support.receiver import running_receiver

WRITE = {"file_path": "new.txt", "content": "x"}


@pytest.fixture
def hooked(serve, tmp_path):
    """A gateway that allows edits, and runs `during(gateway)` inside each PreToolUse hook."""

    @contextmanager
    def hooked(during, **options):
        with running_receiver() as hook:
            handler = {"type": "http", "url": hook.url}
            hooks = {"PreToolUse": [{"matcher": "Write", "hooks": [handler]}]}
            settings = {"hooks": hooks, "permissions": {"defaultMode": "acceptEdits"}}
            with serve(tmp_path, settings=settings, **options) as gateway:
                gateway.hook, gateway.settings = hook, settings

                def reply(post):
                    during(gateway)
                    return 200, {}, {}

                hook.reply = reply
                yield gateway

    return hooked


def deny(gateway, rule):
    permissions = gateway.settings["permissions"] | {"deny": [rule]}
    if (changed := gateway.settings | {"permissions": permissions}) != gateway.settings:
        gateway.settings = changed
        gateway.change_settings(changed)


def test_a_rule_that_is_saved_while_a_hook_runs_stops_the_call(hooked):
    with hooked(lambda gateway: deny(gateway, "Edit(new.txt)")) as gateway:
        call = gateway.session().call("Write", **WRITE)
        assert call["status"] == "denied" and "Edit(new.txt)" in call["decision"]["reason"]
        assert not (gateway.workspace / "new.txt").exists()


def test_rego_that_is_saved_while_a_hook_runs_stops_the_call(hooked):
    policy = 'package callgate.custom\ndeny contains "no" if input.tool == "%s"\n'

    def save(gateway):
        if len(gateway.hook.posts) == 1:
            with gateway.changing_policy():
                (gateway.policies / "own.rego").write_text(policy % "Write")

    with hooked(save, policies={"own.rego": policy % "Grep"}) as gateway:
        assert gateway.session().call("Write", **WRITE)["status"] == "denied"
        assert not (gateway.workspace / "new.txt").exists()


def test_a_mode_that_is_narrowed_while_a_hook_runs_stops_the_call(hooked):
    with hooked(
        lambda gateway: gateway.admin.patch(session.path, json={"mode": "plan"})
    ) as gateway:
        session = gateway.session()
        call = session.call("Write", **WRITE)
        assert (call["status"], call["decision"]["stage"]) == ("denied", "mode")


def test_a_change_that_leaves_the_sessions_rules_alone_repeats_no_hook(hooked):
    def add_unrelated_key(gateway):
        gateway.change_settings(gateway.settings | {"model": "any"})

    with hooked(add_unrelated_key) as gateway:
        assert gateway.session().call("Write", **WRITE)["status"] == "completed"
        assert len(gateway.hook.posts) == 1


@pytest.mark.slow
def test_a_call_whose_rules_never_settle_fails_without_running(hooked):
    numbers = itertools.count()
    with hooked(lambda gateway: deny(gateway, f"Bash(tool{next(numbers)}:*)")) as gateway:
        reply = gateway.session().post("Write", **WRITE)
        assert reply.status_code == 503 and "kept changing" in reply.json()["detail"]
        assert not (gateway.workspace / "new.txt").exists()
        assert eventually(lambda: gateway.events(event="call.decided"))
