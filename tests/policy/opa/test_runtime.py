import asyncio
import gc
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from gateway.core.errors import ConfigError, Unavailable
from gateway.policy.config import OpaConfig
from gateway.policy.opa import child, open_runtime
from tests.support.opa import REMOTE_TOKEN, opa_binary, processes_in, remote_server

DENY = "callgate.custom.deny"


def save(folder, name, text):
    (folder / ".saving").write_text(text)
    (folder / ".saving").rename(folder / name)


def denying(reason):
    return f'package callgate.custom\n\ndeny contains "{reason}" if input.tool == "Bash"\n'


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def until_denying(runtime, reasons):
    async def answered():
        return (await runtime.query(DENY, {"tool": "Bash"})).result == reasons

    await until(answered)


@pytest.fixture
def policies(tmp_path):
    folder = tmp_path / "policies"
    folder.mkdir()
    save(folder, "rules.rego", denying("one"))
    return folder


@pytest.fixture
def remote(unused_tcp_port):
    return OpaConfig(url=f"http://127.0.0.1:{unused_tcp_port}", token=REMOTE_TOKEN)


@pytest.fixture
def remote_is_up(tmp_path, remote):
    with remote_server(tmp_path, remote.url.port):
        yield


async def test_errors_and_undefined_results_are_outages(tmp_path, policies):
    save(policies, "bad.rego", 'package callgate.custom\n\nask contains "x" if 1 / input.port\n')
    async with open_runtime(OpaConfig(), tmp_path / "state", policies) as runtime:
        assert runtime.custom_rules == {"deny", "ask"}
        with pytest.raises(Unavailable, match=f"{policies}/bad.rego:3: .*divide by zero"):
            await runtime.query("callgate.custom.ask", {"port": 0})
        with pytest.raises(Unavailable, match="undefined"):
            await runtime.query("callgate.custom.absent", {})
        answer = await runtime.query(DENY, {"tool": "Bash"})
        assert (answer.result, answer.revision) == (["one"], runtime.revision)


async def test_a_slow_policy_times_out(tmp_path, policies):
    loops = "some a in numbers.range(1, 30000)\nsome b in numbers.range(1, 30000)\na + b < 0"
    save(policies, "slow.rego", f'package callgate.custom\nask contains "x" if {{\n{loops}\n}}')
    async with open_runtime(OpaConfig(timeout_s=0.5), tmp_path / "state", policies) as runtime:
        with pytest.raises(Unavailable, match="did not answer within"):
            await runtime.query("callgate.custom.ask", {})


async def test_documents_are_uploaded_on_need_and_dropped_when_unused(tmp_path, policies):
    save(policies, "ids.rego", "package callgate.custom\nheld := data.callgate_documents")
    async with open_runtime(OpaConfig(), tmp_path / "state", policies) as runtime:
        old, new = runtime.document({"a": 1, "b": 2}), runtime.document({"c": 3})
        assert runtime.document({"b": 2, "a": 1}) is old
        answer = await runtime.query("callgate.custom.held", {}, [old])
        assert answer.result == {old.id: {"a": 1, "b": 2}}
        del old
        gc.collect()
        answer = await runtime.query("callgate.custom.held", {}, [new])
        assert answer.result == {new.id: {"c": 3}}


@pytest.mark.parametrize("where", ["child", "remote"])
@pytest.mark.usefixtures("remote_is_up")
@pytest.mark.slow
async def test_every_answer_belongs_to_one_whole_revision(tmp_path, remote, where):
    def version(number):
        folder = tmp_path / f"v{number}"
        folder.mkdir()
        save(folder, "a.rego", f"package lib\nname{number}(x) := x")
        rule = f"deny contains data.lib.name{number}(data.text)"
        save(folder, "b.rego", f'package callgate.custom\n{rule}\ndeny contains "b{number}"')
        save(folder, "data.json", f'{{"text": "a{number}", "only{number}": 1}}')
        (tmp_path / "next").symlink_to(folder)
        (tmp_path / "next").rename(tmp_path / "current")

    version(1)
    seen, changes = set(), []
    config = remote if where == "remote" else OpaConfig()
    async with open_runtime(config, tmp_path / "state", tmp_path / "current") as runtime:
        first = runtime.revision
        runtime.on_change(lambda: changes.append(runtime.revision))

        async def changed():
            answer = await runtime.query(DENY, {})
            seen.add((answer.revision, *answer.result))
            return answer.revision != first

        await changed()
        version(2)
        await asyncio.gather(*(until(changed) for _ in range(4)))
        assert seen == {(first, "a1", "b1"), (runtime.revision, "a2", "b2")}
        assert changes == [runtime.revision]


async def test_a_broken_edit_keeps_the_last_good_revision(tmp_path, policies):
    async with open_runtime(OpaConfig(), tmp_path / "state", policies) as runtime:
        good = runtime.revision
        save(policies, "rules.rego", "package callgate.custom\n\ndeny contains if {{\n")

        async def reported():
            return any(f"{policies}/rules.rego:3" in f.message for f in await runtime.findings())

        await until(reported)
        answer = await runtime.query(DENY, {"tool": "Bash"})
        assert (answer.result, answer.revision) == (["one"], good)
        save(policies, "rules.rego", denying("two"))
        await until_denying(runtime, ["two"])
        assert [finding.level for finding in await runtime.findings()] == ["ok"]


async def test_a_broken_policy_stops_the_start(tmp_path, policies):
    save(policies, "rules.rego", "package callgate.custom\n\ndeny contains if {{\n")
    with pytest.raises(ConfigError, match=r"rules\.rego:3"):
        async with open_runtime(OpaConfig(), tmp_path / "state", policies):
            pass


async def test_the_child_is_guarded_restarted_and_stopped(tmp_path, policies):
    state = tmp_path / "state"
    async with open_runtime(OpaConfig(), state, policies) as runtime:
        document = runtime.document({"a": 1})
        await runtime.query(DENY, {}, [document])
        [(pid, argv)] = [(p, a) for p, a in processes_in(state).items() if a[1] == "run"]
        assert "--skip-version-check" in argv
        [address] = [word.removeprefix("--addr=") for word in argv if word.startswith("--addr=")]
        assert address.startswith("127.0.0.1:")
        async with httpx.AsyncClient(trust_env=False) as client:
            assert (await client.get(f"http://{address}/v1/policies")).status_code == 401
        os.kill(pid, signal.SIGKILL)
        assert (await runtime.query(DENY, {"tool": "Bash"}, [document])).result == ["one"]
    assert processes_in(state) == {}
    assert list(state.iterdir()) == []


@pytest.fixture
def taken_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


async def test_the_child_moves_to_another_port_if_its_first_is_taken(
    tmp_path, policies, taken_port, monkeypatch
):
    ports = iter([taken_port, child._free_port()])
    monkeypatch.setattr(child, "_free_port", lambda: next(ports))
    async with open_runtime(OpaConfig(), tmp_path / "state", policies) as runtime:
        assert (await runtime.query(DENY, {"tool": "Bash"})).result == ["one"]


async def test_a_child_that_never_starts_is_reported_in_its_own_words(
    tmp_path, taken_port, monkeypatch
):
    monkeypatch.setattr(child, "_free_port", lambda: taken_port)
    with pytest.raises(Unavailable, match=f"(?s)OPA did not start: .*{taken_port}"):
        async with open_runtime(OpaConfig(), tmp_path / "state", None):
            pass
    assert processes_in(tmp_path) == {}


async def test_a_field_counts_as_read_unless_the_policy_cannot_reach_it(tmp_path, policies):
    async with open_runtime(OpaConfig(), tmp_path / "state", policies) as runtime:
        assert (runtime.mentions("tool"), runtime.mentions("args")) == (True, False)
        save(policies, "rules.rego", denying("two") + "whole := json.marshal(input)")
        await until_denying(runtime, ["two"])
        assert runtime.mentions("args")


async def test_runtimes_share_a_state_directory(tmp_path, policies):
    state = tmp_path / "state"
    async with open_runtime(OpaConfig(), state, policies) as serving:
        async with open_runtime(OpaConfig(), state, None) as replaying:
            assert replaying.revision != serving.revision
        assert (await serving.query(DENY, {"tool": "Bash"})).result == ["one"]


async def test_the_child_does_not_outlive_a_killed_gateway(tmp_path):
    script = """if True:
        import asyncio, pathlib, sys
        from gateway.policy.config import OpaConfig
        from gateway.policy.opa import open_runtime
        async def main():
            async with open_runtime(OpaConfig(), pathlib.Path(sys.argv[1]), None):
                print("ready", flush=True)
                await asyncio.sleep(120)
        asyncio.run(main())"""
    opa_binary()
    gateway = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", script, tmp_path),
        cwd=Path(__file__).parents[3],
        stdout=subprocess.PIPE,
    )
    try:
        assert await gateway.stdout.readline() == b"ready\n"
        assert processes_in(tmp_path)
    finally:
        gateway.kill()
        await gateway.wait()

    async def gone():
        return not processes_in(tmp_path)

    await until(gone)


@pytest.mark.slow
async def test_a_remote_server_is_refilled_after_each_outage(tmp_path, policies, remote):
    async with open_runtime(remote, tmp_path / "state", policies) as runtime:
        document = runtime.document({"a": 1})

        async def healthy():
            return (await runtime.findings())[0].level == "ok"

        for _ in range(2):
            with pytest.raises(Unavailable, match="cannot reach OPA"):
                await runtime.query(DENY, {"tool": "Bash"}, [document])
            with remote_server(tmp_path, remote.url.port):
                await until(healthy)
                assert (await runtime.query(DENY, {"tool": "Bash"}, [document])).result == ["one"]


@pytest.mark.usefixtures("remote_is_up")
async def test_a_wrong_token_names_the_key(tmp_path, remote):
    config = OpaConfig(url=remote.url, token="wrong")
    async with open_runtime(config, tmp_path / "state", None) as runtime:
        [finding] = await runtime.findings()
        assert finding.level == "failure"
        assert "opa.token" in finding.message


async def test_data_that_no_file_sets_stops_the_start_unless_the_server_is_remote(
    tmp_path, policies, remote
):
    (policies / "more.rego").write_text("package callgate.custom\ndeny contains data.theirs[_]")
    with pytest.raises(ConfigError, match=r"no file here sets data\.theirs"):
        async with open_runtime(OpaConfig(), tmp_path / "state", policies):
            pass
    async with open_runtime(remote, tmp_path / "state", policies) as runtime:
        assert "deny" in runtime.custom_rules
