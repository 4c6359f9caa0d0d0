import asyncio

import pytest

pytestmark = pytest.mark.asyncio(loop_scope="module")

ESCAPES = """
sleep 500 &
setsid sleep 500 &
nohup sleep 500 >/dev/null 2>&1 &
(setsid env -i sleep 500 &)
(ulimit -x 5; setsid sleep 500 &)
(trap '' TERM HUP INT; sleep 500) &
"""


async def count(box, pattern):
    return int((await box.bash(f"pgrep -cfx '{pattern}'")).stdout)


async def test_a_timeout_kills_every_descendant_and_keeps_the_output(box):
    await box.bash("sleep 499 &")
    given = {"command": f"{ESCAPES} echo so far; cd /tmp; wait", "timeout": 2000}
    outcome = await box.run(box.attempt("Bash", given))
    assert (outcome.end, outcome.result.stdout, outcome.shell) == ("timed_out", "so far\n", None)
    assert "timed out after 2 s" in outcome.result.content
    assert (await count(box, "sleep 500"), await count(box, "sleep 499")) == (0, 1)


async def test_an_interrupt_kills_every_descendant(box):
    attempt = box.attempt("Bash", {"command": f"{ESCAPES} wait"})
    running = asyncio.create_task(box.run(attempt))
    await box.wait_for("[ $(pgrep -cfx 'sleep 500') = 6 ]")
    await box.runner.interrupt(attempt.id)
    assert (await running).end == "interrupted"
    assert await count(box, "sleep 500") == 0


@pytest.mark.parametrize(
    "command",
    ["pkill python", "kill -9 -1", "kill -STOP -1", "for s in {1..31}; do kill -$s 1; done"],
)
async def test_the_runner_survives_signals(box, command):
    box.put("file", b"text")
    await box.call("Read", file_path="file")
    await box.bash("true", confine_to_reading=True)
    await box.bash(f"{command}; sleep 0.05")
    assert (await box.bash("echo alive")).stdout == "alive\n"
    assert (await box.bash("echo alive", confine_to_reading=True)).stdout == "alive\n"
    assert (await box.call("Read", file_path="file")).content == "     1\ttext"


async def test_commands_hold_nothing_of_the_channel(box):
    assert (await box.bash("ls /proc/self/fd")).stdout.split() == ["0", "1", "2", "253", "3"]
    for path in ("/proc/1/fd/3", "/proc/1/mem", "/proc/1/environ"):
        assert "Permission denied" in (await box.bash(f": < {path}")).stderr
        assert "belongs to the sandbox's runner" in (await box.call("Read", file_path=path)).content
    assert (await box.call("Read", file_path="/proc/self/mem")).is_error


async def test_orphans_are_reaped(box):
    await box.bash("for i in {1..10}; do (true &); done")
    await box.wait_for("! ps -eo stat | grep -q Z")


async def test_running_out_of_memory_is_named(box):
    result = await box.bash("tail /dev/zero")
    assert result.exit_code == 137
    assert "memory limit of 192 MB" in result.content
    assert (await box.bash("echo alive")).content == "alive"


@pytest.mark.parametrize("command", ["while :; do sleep 501 & done", "f() { f | f & wait; }; f"])
async def test_running_out_of_processes_ends_that_command(box, command):
    result = await box.bash(command)
    assert result.is_error and "process limit of 64" in result.content
    assert (await box.bash("echo alive | cat")).content == "alive"


async def test_a_background_job_that_takes_every_process_is_killed_to_make_room(box):
    hoard = (
        "import threading, time\n"
        "while True:\n"
        "    try: threading.Thread(target=time.sleep, args=(500,)).start()\n"
        "    except RuntimeError: open('full', 'w'); time.sleep(0.001)\n"
    )
    box.put("hoard.py", hoard.encode())
    await box.call("Bash", command="python3 hoard.py", run_in_background=True)
    while not (box.workspace / "full").exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    result = await box.bash("echo alive | cat")
    assert result.stdout == "alive\n" and "killed to make room" in result.content
    assert (await box.bash("echo alive | cat")).content == "alive"


async def test_running_out_of_scratch_space_is_named(box):
    result = await box.bash("cat /dev/zero > /tmp/fill")
    assert "scratch space limit of 64 MB" in result.content
    assert (await box.bash("seq 100000")).stdout.endswith("100000\n")
    assert "no space" in (await box.call("Write", file_path="/tmp/more", content="x")).content
    assert (await box.bash("rm /tmp/fill; ls -A /tmp | grep -c '^.callgate'")).stdout == "0\n"
