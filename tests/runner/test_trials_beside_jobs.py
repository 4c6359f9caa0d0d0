"""A trial that shares the sandbox with background jobs."""

import asyncio
from shlex import quote

import pytest
import pytest_asyncio

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.extended]

BESIDE = "beside_jobs"
# It logs whatever reaches one of its sockets, and connects to the proxy when it is asked to.
JOB = b"""
import os, select
from socket import *
servers = []
for family, kind, address in [
    (AF_INET, SOCK_STREAM, ('127.0.0.1', 8200)), (AF_INET, SOCK_DGRAM, ('127.0.0.1', 8200)),
    (AF_UNIX, SOCK_STREAM, '/tmp/job.sock'), (AF_UNIX, SOCK_STREAM, '\\0job'),
    (AF_UNIX, SOCK_DGRAM, '/tmp/job.dgram'),
]:
    servers.append(socket(family, kind))
    servers[-1].bind(address)
    kind == SOCK_STREAM and servers[-1].listen()
open('/tmp/job.pid', 'w').write(str(os.getpid()))
while True:
    for s in select.select(servers, [], [], 0.01)[0]:
        s.accept() if s.type == SOCK_STREAM else s.recv(9)
        open('/tmp/reached', 'a').write('x')
    if os.path.exists('/tmp/ask'):
        create_connection(('127.0.0.1', 3128)).recv(1)
        open('/workspace/from_job', 'w').close()
        os.unlink('/tmp/ask')
"""
ASK_JOB = "touch /tmp/ask; while [ -e /tmp/ask ]; do sleep 0.01; done"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def job(shared_trial_box):
    shared_trial_box.put("job.py", JOB)
    async with shared_trial_box.job("python3 -S job.py"):
        await shared_trial_box.wait_for("[ -s /tmp/job.pid ]")
        yield


@pytest.fixture
def box(trial_box, job):
    trial_box.runner.on_stream = None
    return trial_box


def python(code):
    return "python3 -Sc " + quote(f"from _socket import *\n{code}")


@pytest.mark.parametrize(
    ("code", "overreach"),
    [
        ("socket().connect(('127.0.0.1', 8200))", "socket"),
        ("socket().connect(('0.0.0.0', 8200))", "socket"),
        ("socket(AF_INET6).connect(('::ffff:127.0.0.1', 8200))", "socket"),
        ("socket(AF_UNIX).connect('/tmp/job.sock')", "socket"),
        ("import os; os.chdir('/tmp'); socket(AF_UNIX).connect('job.sock')", "socket"),
        ("socket(AF_UNIX).connect('\\0job')", "socket"),
        ("socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', 8200))", None),
        ("socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', '/tmp/job.dgram')", None),
        ("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendmsg([b'x'], [], 0, '/tmp/job.dgram')", None),
        ("socketpair(AF_UNIX, SOCK_RAW)[0].sendto(b'x', '/tmp/job.dgram')", None),
        ("socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', 8200))", None),
        ("socket().sendmsg([b'x'], [], MSG_FASTOPEN, ('127.0.0.1', 8200))", None),
    ],
)
async def test_it_reaches_no_socket_of_a_job(box, code, overreach):
    await box.bash(": > /tmp/reached")
    reply = await box.reply_to(f"{python(code)} && echo went on", BESIDE)
    assert (reply["stdout"], reply.get("overreach")) == ("", overreach)
    assert (await box.bash(f"{ASK_JOB}; cat /tmp/reached")).stdout == ""
    assert (await box.bash(python(code))).exit_code == 0
    await box.wait_for("[ -s /tmp/reached ]")


async def test_it_cannot_listen_for_a_job(box):
    command = python("socket().listen()")
    assert (await box.reply_to(command, BESIDE))["overreach"] == "socket"
    assert (await box.reply_to(command))["code"] == 0


async def test_a_socket_that_does_not_exist_fails_as_usual(box):
    code = "socket(AF_UNIX).connect('/tmp/absent')"
    tried, called = await box.reply_to(python(code), BESIDE), await box.reply_to(python(code))
    assert (tried["code"], tried["stderr"], tried.get("overreach")) == (1, called["stderr"], None)


async def test_it_cannot_signal_a_job_and_its_end_spares_the_job(box):
    command = "kill -CONT $(</tmp/job.pid)"
    reply = await box.reply_to(f"sleep 500 & {command}", BESIDE)
    assert (reply["code"], reply["overreach"]) == (1, "process")
    assert (await box.reply_to(command))["code"] == 0


async def test_a_job_keeps_its_network_and_its_writes_are_not_the_trials(box):
    tags = box.record_tags()
    command = f"exec 3<>/dev/tcp/127.0.0.1/3128; {ASK_JOB}; touch from_trial"
    assert (await box.reply_to(command, BESIDE))["written"] == ["/workspace/from_trial"]
    assert tags == [b"trial", b""]


async def test_its_socket_keeps_its_flags(box):
    code = (
        "import os\n"
        "for flag in True, False:\n"
        " s = socket(); s.setblocking(flag); os.set_inheritable(s.fileno(), flag)\n"
        " s.connect_ex(('127.0.0.1', 3128))\n"
        " print(os.get_blocking(s.fileno()), os.get_inheritable(s.fileno()))"
    )
    assert (await box.reply_to(python(code), BESIDE))["stdout"] == "True True\nFalse False\n"


@pytest.mark.parametrize(
    "command",
    [
        "curl -s http://example.test/",
        "git ls-remote http://example.test/repo",
        python("import urllib.request as r; r.urlopen('http://example.test/')"),
        "pip download --retries 0 -i http://localhost/ x",
    ],
)
async def test_ordinary_clients_reach_the_proxy(box, command):
    requests = asyncio.Queue()

    async def answer(stream):
        requests.put_nowait(await stream.receive())
        await stream.send(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    tags, box.runner.on_stream = box.record_tags(), answer
    reply = await box.reply_to(command, BESIDE, env={"http_proxy": "http://127.0.0.1:3128"})
    assert requests.get_nowait().startswith(b"GET http://")
    assert (set(tags), reply.get("overreach")) == ({b"trial"}, None)


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("cat old; mkdir -p full; rmdir full; rm -f absent; echo > /tmp/x; chmod u+x full", []),
        ("echo >> old; echo > /srv/project/w/a; echo > /tmp/project/w/b", ["a", "b", "old"]),
        ("echo > alias", ["full/file"]),
        ("rm alias; rmdir empty", ["alias", "empty"]),
        ("mv old full", ["full/old", "old"]),
        ("mv full moved", ["full", "moved"]),
        ("mkdir -p new/deep; touch new/deep/file; ln -s old soft", ["new", "soft"]),
        (
            "chmod +x old; cd full; " + python("import os; os.truncate('file', 0)"),
            ["full/file", "old"],
        ),
        ("rm -r full", ["full", "full/file"]),
        ("touch $'\\xff'", None),
        ("seq 10001 | xargs touch", None),
    ],
)
async def test_it_reports_what_it_wrote(box, command, written):
    await box.bash(
        "rm -rf /workspace/w; mkdir -p w/{full,empty}; cd w; touch old full/file;"
        " ln -s full/file alias"
    )
    expected = written and [f"/workspace/w/{name}" for name in written]
    assert (await box.reply_to(command, BESIDE))["written"] == expected


async def test_running_out_of_processes_costs_no_job_its_life(box):
    async with box.job("for _ in {1..36}; do sleep 501 & done; wait"):
        await box.wait_for("[ $(pgrep -cf '^sleep 501') = 36 ]")
        await box.reply_to("while :; do sleep 500 & done", BESIDE, timeout_s=1)
        assert (await box.bash("pgrep -cf '^sleep 501'")).stdout == "36\n"
