"""An agent's rules and commands cost in proportion, off the event loop, and only while in use."""

import asyncio
import gc
import random
import threading
import weakref
from dataclasses import replace

import pytest

from gateway.core import fair_share
from gateway.core.errors import InvalidInput
from gateway.core.sessions import ShellState
from gateway.policy import analysis, settings_cache
from gateway.policy.analysis import analyse_call, analyse_off_loop
from gateway.policy.config import HooksConfig, OpaConfig
from gateway.policy.hooks.blindness import _PATCHED_PATH
from gateway.policy.opening import open_policy
from gateway.policy.pushes import push_specifiers
from gateway.policy.resolved_paths import uses_of
from gateway.policy.rules.grammar import Rule
from gateway.policy.settings import session_layer
from gateway.policy.shell import rules as command_rules
from tests.support.opa import REMOTE_TOKEN, remote_server
from tests.support.policy import bash, operator_files, policy_of, read, session_in
from tests.support.ports import free_port


@pytest.fixture
async def policy(tmp_path):
    async with policy_of(operator_files(tmp_path)) as policy:
        yield policy


@pytest.fixture
async def alone(tmp_path):
    """With an OPA of its own, since the shared one holds other tests' documents."""
    with remote_server(tmp_path, port := free_port()):
        opa = OpaConfig(url=f"http://127.0.0.1:{port}", token=REMOTE_TOKEN)
        async with open_policy(operator_files(tmp_path), opa, HooksConfig()) as policy:
            yield policy


def with_rules(number, count=200):
    rules = [f"Read(**/secret{number}-{each}/*.key)" for each in range(count)]
    return replace(session_in(deny=rules), id=f"ses_{number}")


async def documents_in_opa(policy):
    client = policy._runtime._server.client
    async with client._request("GET", f"{client.root_url}/data/callgate_documents") as response:
        return set((await response.json()).get("result", ()))


async def judged(policy, session):
    """A weak reference to the session's document, and its id."""
    assert (await policy.replay(session, read("a.txt"), {})).verdict == "allow"
    document = (await policy.settings_cache.for_session(session)).document
    return weakref.ref(document), document.id


async def test_an_ended_sessions_rules_leave_the_gateway_and_opa(alone, monkeypatch):
    policy = alone
    open_ids = {"ses_1", "ses_2"}
    policy.settings_cache.free_when_ended(open_ids.__contains__)
    (ended, _), (kept, kept_id) = [await judged(policy, with_rules(each)) for each in (1, 2)]
    assert len(await documents_in_opa(policy)) == 2
    monkeypatch.setattr(settings_cache, "_LINGER_S", 0)
    open_ids.remove("ses_1")
    gc.disable()  # A full collection may be minutes away.
    try:
        async with asyncio.timeout(30):
            while await documents_in_opa(policy) != {kept_id}:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
    finally:
        gc.enable()
    assert ended() is None and kept() is not None


async def test_open_sessions_rules_are_bounded_and_push_out_no_one_elses(alone, monkeypatch):
    policy = alone
    monkeypatch.setattr(settings_cache, "_OWN_BYTES", 3_000_000)
    policy.settings_cache._start_afresh()
    plain, _ = await judged(policy, replace(session_in(), settings=None))
    documents = [(await judged(policy, with_rules(number)))[0] for number in range(8)]
    assert plain() and documents[-1]() and not documents[0]()
    assert len(await documents_in_opa(policy)) <= 6
    again = await policy.replay(with_rules(0), read("secret0-7/a.key"), {})
    assert again.verdict == "deny"


async def test_calls_at_once_compile_a_layer_once_and_not_on_the_loop(policy, monkeypatch):
    threads = []

    def reading(*given, **options):
        threads.append(threading.current_thread().name)
        return session_layer.read_session_layer(*given, **options)

    monkeypatch.setattr(settings_cache, "read_session_layer", reading)
    await asyncio.gather(*(policy.settings_cache.for_session(with_rules(1)) for _ in range(10)))
    assert [name.split("_")[0] for name in threads] == ["heavy"]


async def test_only_heavy_queries_wait_for_their_tenants_turn(policy):
    costly, plain = with_rules(1, count=1000), session_in()
    await judged(policy, costly)
    async with fair_share.heavy(plain.tenant):
        assert (await policy.judge_fetch(costly, "https://a.test")).verdict == "ask"
    async with fair_share.heavy(plain.tenant, is_small=True):
        waiting = asyncio.create_task(policy.judge_fetch(costly, "https://a.test"))
        for _ in range(5):
            assert (await policy.judge_fetch(plain, "https://a.test")).verdict == "ask"
        assert not waiting.done()
    assert (await waiting).verdict == "ask"


@pytest.mark.parametrize(
    "rules",
    [
        [f"Read({'{a,b}' * 6}{'c' * 5000}{each})" for each in range(20)],
        [f"Read(*.a{each})" for each in range(500)] + [f"Read(!b{each})" for each in range(100)],
        ["Bash(" + "a" * 19_000 + ")"] * 110,
    ],
    ids=["braces", "negations", "length"],
)
async def test_a_new_layer_that_would_grow_too_large_is_refused(policy, rules):
    with pytest.raises(InvalidInput, match=r"too many or too long|over 2,000,000 characters"):
        await policy.default_mode(session_in().workspace, {"permissions": {"deny": rules}}, None)


def test_a_full_list_of_usual_rules_is_within_the_limit():
    layer = with_rules(1, count=10_000).settings
    assert len(session_layer.read_session_layer(layer, is_new=True).deny) == 10_000


@pytest.mark.parametrize(
    ("command", "on_the_loop"),
    [
        ("make", True),
        ("f() { a; b; c; d; e; }; g() { f; f; f; f; f; f; f; f; }; " + "g; " * 16, False),
    ],
)
async def test_a_command_leaves_the_loop_by_its_work_and_not_its_length(
    command, on_the_loop, monkeypatch
):
    finished_in, read_script = [], analysis.read_script

    def reading(*given):
        script = read_script(*given)
        finished_in.append(threading.current_thread())
        return script

    monkeypatch.setattr(fair_share, "_INLINE_S", 60 if on_the_loop else 0.001)
    monkeypatch.setattr(analysis, "read_script", reading)
    assert (await analyse_off_loop("tenant", bash(command), ShellState())).parts
    assert [each is threading.current_thread() for each in finished_in] == [on_the_loop]


async def test_a_few_rules_that_prove_slow_to_match_leave_the_loop(policy, monkeypatch):
    chance, threads, compute = random.Random(1), [], fair_share.compute
    rules = await policy.entry_rules(
        session_in(deny=[f"Read(*a{'?' * n}c)" for n in range(20, 60)])
    )
    files = [f"/workspace/c{''.join(chance.choices('ab', k=200))}" for _ in range(10)]
    monkeypatch.setattr(fair_share, "compute", lambda *job: threads.append(job) or compute(*job))
    assert await rules.hidden(files, ()) == {}
    assert threads


@pytest.mark.parametrize("count", [600, 5000])
def test_a_long_folder_cannot_multiply_a_commands_paths(count):
    command = f"cd /{'a' * 4000} && rm " + " ".join(map(str, range(count)))
    with pytest.raises(InvalidInput, match="split it up"):
        uses_of([analyse_call(bash(command), ShellState())])


async def test_a_question_may_hold_a_name_that_is_not_utf8(policy):
    document = (await policy.settings_cache.for_session(session_in(deny=["mcp__a__*"]))).document
    question = {"rules": document.id, "tools": {"odd": ["mcp__a__\udc80"]}}
    answer = await policy._runtime.query("callgate.main.withheld_tools", question, [document])
    assert list(answer.result) == ["odd"]


@pytest.mark.parametrize("effect", ["deny", "allow"])
async def test_commands_get_the_same_verdicts_from_a_crowds_own_index(policy, monkeypatch, effect):
    forms = ["*w{}*", "make a b w{}:*", "make a b 'x w{}' *", "make a b */w{}/", "* w{} | tee *"]
    rules = [f"Bash({form.format(number)})" for form in forms for number in range(0, 140, 2)]
    rules = [each for each in rules if effect == "deny" or each.startswith("Bash(make")]
    texts = ["w{}x", "a b w{} c", 'a b "x w{}"', "a b 'x w{}' y", "a b é/w{}/", "w{} | tee a"]
    commands = [bash(f"make {text.format(number)}") for text in texts for number in (8, 9)]
    found = []
    for crowd in (command_rules._CROWD, 10_000):
        monkeypatch.setattr(command_rules, "_CROWD", crowd)
        policy.settings_cache._start_afresh()
        session = session_in(**{effect: rules})
        document = (await policy.settings_cache.for_session(session)).document
        assert (b'"crowds"' in document.json) == (crowd < 10_000)
        decisions = [await policy.replay(session, each, {}) for each in commands]
        found.append([(each.verdict, each.reason) for each in decisions])
    assert found[0] == found[1]
    assert {verdict for verdict, _ in found[0]} >= {effect, "ask"}


def test_texts_that_would_backtrack_for_hours_get_their_answer():
    assert not _PATCHED_PATH.search(" *** Add File:" + " " * 1_900_000)
    assert push_specifiers([Rule("", "", "command", "git" * 600_000)]) == ()
