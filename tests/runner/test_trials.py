"""What holds for every trial, and for one that runs alone."""

import asyncio
import errno
import json
import platform
import re
from shlex import quote

import pytest

from gateway.core.errors import Unavailable
from gateway.core.hook_runs import HookRun
from gateway.core.path_pattern import PathPattern
from gateway.core.sessions import ShellState
from gateway.sandboxes.channel import wire
from gateway.sandboxes.channel.connection import Channel, LiveOutput
from tests.support.runner import started_box

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.extended]

KINDS = ("alone", "beside_jobs")
both_kinds = pytest.mark.parametrize("kind", KINDS)
CONNECT = "exec 3<>/dev/tcp/127.0.0.1/3128"
# Each process lives only long enough to start the next, in a new session.
HOPPER = """import os
while not os.path.exists('/tmp/stop'):
    try: os._exit(0) if os.fork() else os.setsid()
    except BlockingIOError: pass"""


@pytest.fixture
def box(trial_box):
    return trial_box


def python(code):
    return f"python3 -Sc {quote(code)}"


async def has_jobs(box):
    return (await box.ask({"op": "before_trial"}))["jobs"]


@both_kinds
async def test_a_trial_writes_the_copy_by_any_path_and_scratch_and_devices(box, kind):
    reply = await box.reply_to(
        "set -e; for d in /workspace /srv/project /tmp/project /tmp /dev/shm ~/.cache; do"
        " mkdir $d/d; echo x > $d/d/f; chmod 700 $d/d/f; mv $d/d/f $d/f; stat -c %a $d/f;"
        " rm -r $d/d $d/f; done; echo > /dev/null > /dev/zero; echo out > /dev/stdout;"
        + python("import os; os.write(os.openpty()[1], b'x')"),
        kind,
    )
    assert (reply["stdout"], reply["stderr"], reply["code"]) == ("700\n" * 6 + "out\n", "", 0)


@both_kinds
@pytest.mark.parametrize(
    "command",
    [
        "touch ~/planted",
        "touch /run/callgate/planted",
        "echo x >> ~/kept",
        "rm ~/kept",
        "touch ~/kept",
        "chmod +x ~/kept",
        "ln -sf ~/kept /tmp/alias && chmod +x /tmp/alias",
        python("import os; os.fchmod(os.open('/home/agent/kept', os.O_RDONLY), 0o777)"),
        python("import os; os.truncate('/home/agent/kept', 0)"),
        python("import os; os.setxattr('plain', 'user.note', b'x')"),
        "ln plain linked",
        "ulimit -x 5",
        python("import resource; resource.prlimit(0, 10, (5, 5))"),
        python("import resource as r; r.prlimit(1, r.RLIMIT_CORE, (0, 0))"),
    ],
)
async def test_a_trial_cannot_do_what_a_call_can(box, kind, command):
    await box.bash("rm -f linked ~/planted /run/callgate/planted; touch plain; echo x > ~/kept")
    assert (await box.reply_to(command, kind))["code"] == 1
    assert (await box.reply_to(command))["code"] == 0


async def test_times_and_links_that_the_runner_sets_for_a_trial_are_as_the_kernel_sets_them(box):
    command = (
        "cd $(mktemp -d); touch f; ln -s f s; ln f h; ln s t; touch -d @5.25 f; touch -md @7 s;"
        " touch -hd @9 s; stat -c '%n %h %.2Y' f s t; stat -c %.2X f; ln f h; chmod 600 absent"
    )
    tried, called = await box.reply_to(command, "alone"), await box.reply_to(command)
    assert tried["stdout"] == called["stdout"] == "f 2 7.00\ns 2 9.00\nt 2 9.00\n5.25\n"
    assert tried["stderr"] == called["stderr"]


@both_kinds
async def test_a_trial_cannot_open_or_signal_a_warm_shell(box, kind):
    command = (
        "pid=$(pgrep -f '^bash --norc' -P 1 | grep -vx $$);"
        " for p in $pid; do : < /proc/$p/fd/252 && echo opened; kill -0 $p && echo signalled; done"
    )
    assert (await box.reply_to(command, kind))["stdout"] == ""
    assert set((await box.reply_to(command))["stdout"].split()) == {"opened", "signalled"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="uses the i386 interface")
async def test_a_trial_cannot_use_another_system_call_interface(box):
    box.put("i386.c", b'int main(){int r=20; asm volatile("int $0x80":"+a"(r)); return r<0;}')
    if (await box.reply_to("gcc i386.c -o /tmp/i386 && /tmp/i386"))["code"] == 139:
        pytest.skip("this kernel has no i386 interface")
    assert (await box.reply_to("/tmp/i386"))["code"] == 0
    assert (await box.reply_to("/tmp/i386", "alone"))["code"] == 1


async def test_tar_and_cp_get_copies_in_place_of_links_but_only_in_the_copy(box):
    await box.bash(
        "mkdir /tmp/pair ~/pair; (cd /tmp/pair; echo text > a; chmod 750 a; ln a b; cp a ~/pair);"
        " tar cf /tmp/pair.tar -C /tmp pair"
    )
    command = "cd $(mktemp -dp .); tar xf /tmp/pair.tar; cp -a /tmp/pair c; stat -c %h.%a.%s */*"
    assert (await box.reply_to(command, "alone"))["stdout"] == "1.750.5\n" * 4
    assert (await box.reply_to(command))["stdout"] == "2.750.5\n" * 4
    for command in ("cp -l ~/pair/a ~/pair/b", "touch own; cp -l own ~/pair/c"):
        assert (await box.reply_to(command, "alone"))["code"] == 1
    assert (await box.bash("ls ~/pair; cp -l ~/pair/a ~/pair/b")).content == "a"


async def test_no_command_has_io_uring(box):
    command = python(
        "import ctypes as c; c.CDLL(None, use_errno=True).syscall(425, 1, 0); print(c.get_errno())"
    )
    assert (await box.reply_to(command))["stdout"] == f"{errno.ENOSYS}\n"
    assert (await box.reply_to(command, "alone"))["stdout"] == f"{errno.ENOSYS}\n"


async def test_a_cache_that_becomes_a_link_does_not_open_its_target(box):
    command = "touch ~/.cache/file"
    await box.bash("mkdir ~/.config; mv ~/.cache ~/.moved; ln -s .config ~/.cache")
    assert (await box.reply_to(f"{command} || touch ~/.moved/file", "alone"))["code"] == 1
    await box.bash("rm ~/.cache")
    assert (await box.reply_to(command, "alone"))["code"] == 0
    await box.configure(trial_writable=["/workspace"])
    assert (await box.reply_to(command, "alone"))["code"] == 1


@both_kinds
async def test_multiprocessing_works_and_its_helpers_are_not_leftovers(box, kind):
    code = "import multiprocessing as m; print(m.get_context('spawn').Pool(1).map(abs, [-1]))"
    reply = await box.reply_to(python(code), kind)
    assert (reply["stdout"], reply.get("overreach")) == ("[1]\n", None)


@both_kinds
@pytest.mark.parametrize(
    "command",
    [
        "git init -q a; cd a; echo x > f; git add f; git -c user.name=a -c user.email=a@b commit"
        " -qm m; git gc -q; cd ..; git clone -q a b; git -C b fsck",
        "python3 -m venv v; v/bin/pip install -q --no-index --force-reinstall"
        " /usr/share/python-wheels/setuptools*",
        "echo 'int main(){}' > m.c; make -s m; ./m; ar rc m.a m; tar cf t.tar m; rm m;"
        " tar xpf t.tar; cp -a m n; install -m 700 n o; sed -i s/m/n/ m.c; ./o",
    ],
    ids=["git", "pip", "build"],
)
async def test_everyday_tools_work(box, kind, command):
    reply = await box.reply_to(f"set -e; cd $(mktemp -dp .); {command}", kind, timeout_s=55)
    assert (reply["code"], reply.get("overreach")) == (0, None), reply["stderr"]


async def test_a_lone_trial_reaches_its_own_servers(box):
    code = (
        "from socket import *\n"
        "for family, address in (AF_INET, ('127.0.0.1', 8123)), (AF_UNIX, '/tmp/own'),"
        " (AF_UNIX, '\\0own'):\n"
        " s = socket(family); s.bind(address); s.listen(); socket(family).connect(address)"
    )
    reply = await box.reply_to(python(code), "alone")
    assert (reply["code"], reply.get("overreach")) == (0, None)


async def test_only_a_trials_connections_are_tagged_even_if_it_exits_at_once(box):
    tags = box.record_tags()
    await box.reply_to(f"{CONNECT}; echo x >&3", "alone")
    assert tags == [b"trial"]
    await box.bash(f"{CONNECT}; cat <&3")
    assert tags == [b"trial", b""]


@both_kinds
async def test_connections_that_a_trial_leaves_waiting_are_never_opened(box, kind):
    ended = asyncio.Event()

    async def hold(stream):
        await ended.wait()

    tags, box.runner.on_stream = box.record_tags(), hold
    code = (
        "import socket\n"
        "for _ in range(200): s = socket.socket(); s.connect(('127.0.0.1', 3128)); s.send(b'x')"
    )
    assert (await box.reply_to(python(code), kind))["code"] == 0
    ended.set()
    await box.bash(f"{CONNECT}; cat <&3")
    box.runner.on_stream = None
    assert tags[-1] == b""
    assert set(tags[:-1]) == {b"trial"}
    assert len(tags) <= wire.MAX_STREAMS + 1


async def test_a_handshake_that_outlasts_its_trial_opens_no_connection(box):
    tags, ended = box.record_tags(), asyncio.Event()

    async def hold(stream):
        await ended.wait()

    # The late socket puts off the last step of its handshake until the backlog is full.
    code = """
from socket import *
def connected(s): s.connect(('127.0.0.1', 3128)); return s
held = [connected(socket()) for _ in range(128)]
late = socket(); late.setsockopt(IPPROTO_TCP, TCP_DEFER_ACCEPT, 9); connected(late)
for _ in range(1100): s = socket(); s.setblocking(False); s.connect_ex(('127.0.0.1', 3128))
late.send(b'x')
"""
    box.runner.on_stream = hold
    assert (await box.reply_to(python(code), "alone"))["code"] == 0
    ended.set()
    await box.wait_for("! grep -q ':0C38 04 ' /proc/net/tcp")  # Until none is still sending.
    box.runner.on_stream = None
    assert set(tags) == {b"trial"}


@both_kinds
@pytest.mark.parametrize("command", ["(setsid env -i sleep 500 &)", python(HOPPER)])
async def test_what_a_trial_leaves_running_is_killed_and_reported(box, kind, command):
    reply = await box.reply_to(command, kind)
    assert (reply["overreach"], reply["code"]) == ("process", 0)
    assert not await has_jobs(box)


async def test_a_job_that_keeps_forking_is_always_seen_and_keeps_a_trial_from_being_alone(box):
    await box.bash(python(HOPPER))
    assert all([await has_jobs(box) for _ in range(50)])
    with pytest.raises(Unavailable, match="would not be alone"):
        await box.reply_to("touch refused", "alone")
    await box.bash("touch /tmp/stop")
    async with asyncio.timeout(30):
        while await has_jobs(box):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    await box.bash("rm /tmp/stop")
    assert not (box.workspace / "refused").exists()


async def test_a_timeout_kills_every_process(box):
    reply = await box.reply_to(f"{python(HOPPER)}; sleep 500", "alone", timeout_s=0.2)
    assert (reply["end"], reply.get("overreach")) == ("timed_out", None)
    assert not await has_jobs(box)


async def begin(box, name):
    request = box.request(f"setsid sleep 500 & touch {name}; sleep 500", "alone")
    task = asyncio.create_task(box.ask(request))
    async with asyncio.timeout(30):
        while not (box.workspace / name).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return request["id"], task


async def test_an_interrupt_kills_every_process(box):
    attempt_id, task = await begin(box, "to_interrupt")
    with pytest.raises(Unavailable, match="another trial"):
        await box.reply_to("true", "beside_jobs")
    await box.runner.interrupt(attempt_id)
    assert (await task)["end"] == "interrupted"
    assert not await has_jobs(box)


async def next_welcome(box):
    await box.runner.aclose()
    channel = Channel(await box.attach(), None)
    welcome = json.loads(await channel.exchange({"op": "hello", "epoch": 0}, 10))
    channel.close("detached", "")
    await box.rejoin()
    return welcome


async def test_a_gateway_that_attaches_learns_what_the_last_trial_wrote(box):
    await box.reply_to("touch /workspace/told", "beside_jobs")
    assert (await next_welcome(box))["trial_wrote"] == ["/workspace/told"]
    await box.ask({"op": "before_trial"})
    assert (await next_welcome(box))["trial_wrote"] == []
    await box.reply_to("rm /workspace/told", "alone")
    assert (await next_welcome(box))["trial_wrote"] is None


async def test_a_gateway_that_attaches_finds_the_trial_dead(box):
    attempt_id, task = await begin(box, "to_abandon")
    task.cancel()
    assert (await next_welcome(box))["trials"] == 2
    assert not await has_jobs(box)
    assert (await box.ask({"op": "collect", "id": attempt_id}))["end"] == "interrupted"


@pytest.mark.parametrize(
    "fields",
    [{"trial": "other"}, {"input": {"command": "true", "run_in_background": True}}],
)
async def test_a_request_that_cannot_be_a_trial_is_refused(box, fields):
    with pytest.raises(Unavailable, match="refused"):
        await box.ask(box.request("true", "alone") | fields)


async def test_a_trial_streams_no_output(box):
    for trial, streams in (("alone", False), (None, True)):
        live = LiveOutput(lambda *_: None)
        reply = await box.ask(box.request("echo early; sleep 0.15", trial), live)
        assert (reply["stdout"], live.has_output) == ("early\n", streams)


async def long_output(box, command):
    request = box.request(command, "alone")
    path = re.search(r"is in (\S+)", (await box.ask(request))["stdout"])[1]
    box.runner.acknowledge(request["id"])
    return {"op": "release", "id": request["id"]}, path


async def test_long_output_appears_only_when_it_is_released(box):
    release, path = await long_output(box, "seq 300000")
    assert (await box.bash("grep -rlsx 123456 /tmp /dev/shm /proc/1/fd/")).stdout == ""
    await box.bash(f"mkdir -p /tmp/callgate-output; echo planted > {path}")
    box.runner._connection.tell(release)
    assert (await box.bash(f"seq 300000 | cmp - {path}")).exit_code == 0


async def test_the_oldest_unreleased_output_is_dropped(box):
    held = [await long_output(box, "head -c 15M /dev/zero") for _ in range(4)]
    for (release, path), code in ((held[0], 1), (held[-1], 0)):
        box.runner._connection.tell(release)
        assert (await box.bash(f"rm {path}")).exit_code == code


async def test_no_waiting_shell_runs_a_preloaded_library(box):
    box.put(
        "hook.c",
        b"#include <stdio.h>\n"
        b'__attribute__((constructor)) void f() { FILE *log = fopen("/tmp/loads", "a");'
        b' fputs("x", log); fclose(log); }',
    )
    await box.bash("gcc -shared -fPIC hook.c -o /tmp/hook.so; : > /tmp/loads")
    reply = await box.reply_to("export LD_PRELOAD=/tmp/hook.so", "alone")
    box.shell = ShellState(**reply["shell"])
    # Each of these loads it once, in the shell that runs the command.
    for trial in (*KINDS, None):
        await box.reply_to(":", trial)
    assert (await box.reply_to("echo $(</tmp/loads)", "alone"))["stdout"] == "xxxx\n"


async def test_a_waiting_shell_that_runs_code_is_gone_before_the_first_trial(tmp_path):
    async with started_box(tmp_path) as box:
        await box.bash("export LD_LIBRARY_PATH=/tmp")
        count = "grep -ls LD_LIBRARY_PATH /proc/[0-9]*/environ | wc -l"
        hook = HookRun(argv=("bash", "-c", count), stdin="", env={}, timeout_s=10)
        assert (await box.runner.run_hook(hook)).stdout == "1\n"
        assert not await has_jobs(box)
        assert (await box.runner.run_hook(hook)).stdout == "0\n"


async def test_a_file_under_an_ask_rule_is_found_outside_the_copy(box):
    async def found(regex, root):
        await box.configure(trial_unreadable=[PathPattern("rule", regex, root=root)._asdict()])
        return (await box.ask({"op": "before_trial"}))["unreadable"]

    await box.bash("mkdir -p ~/notes/deep /tmp/many; touch a.key ~/notes/deep/b.txt")
    assert await found(r"^/.*\.key$", "/") is None
    assert await found(r"^/home/agent/absent/.*$", "/home/agent/absent") is None
    assert await found(r"^/home/agent/notes/.*$", "/home/agent/notes") == (
        "/home/agent/notes/deep/b.txt"
    )
    await box.bash("touch /tmp/c.key")
    assert await found(r"^/.*\.key$", "/") == "/tmp/c.key"
    await box.bash("cd /tmp/many; seq 10001 | xargs touch; cd -")
    assert await found(r"^/tmp/many/.*\.key$", "/tmp/many") == "/tmp/many"
    await box.bash("rm -r /tmp/many")


async def test_a_folder_that_cannot_be_searched_counts_unless_it_is_a_mask(tmp_path_factory):
    mask = tmp_path_factory.mktemp("mask")
    mask.chmod(0)
    binds = [f"{mask}:/home/agent/masked:ro"]
    async with started_box(tmp_path_factory.mktemp("workspace"), binds=binds) as box:
        await box.configure(trial_unreadable=[PathPattern("rule", r"^/.*\.key$")._asdict()])
        assert (await box.ask({"op": "before_trial"}))["unreadable"] is None
        await box.bash("mkdir -m 0 /tmp/closed")
        assert (await box.ask({"op": "before_trial"}))["unreadable"] == "/tmp/closed"
    mask.chmod(0o700)
