import asyncio
import random
import re
import shlex

import pytest

from gateway.core.hook_runs import HookExit, HookRun
from gateway.core.sessions import ShellState
from tests.support.runner import UID

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_command_gives_its_streams_and_exit_code(box):
    result = await box.bash("echo out; echo err >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == ("out\n", "err\n", 3)
    assert (result.content, result.is_error) == ("out\nerr\n\nExit code 3", True)
    assert (await box.bash("true")).content == "(no output)"


async def test_errors_count_the_commands_own_lines(box):
    assert (await box.bash("true\nabsent")).stderr == "bash: line 2: absent: command not found\n"


async def test_the_setup_reaches_commands(box):
    result = await box.bash("echo $FROM_SETUP $HOME; cat /run/callgate/ca.pem")
    assert result.stdout == "yes /home/agent\npublic\n"


async def test_a_job_left_behind_neither_holds_the_call_nor_dies_of_printing(box):
    job = "(until [ -e go ]; do sleep 0.01; done; seq 100000; touch lived) & echo up"
    assert (await box.bash(job)).stdout == "up\n"
    assert await box.runner.background_processes() >= 1
    await box.wait_for("touch go; [ -e lived ]")


async def test_nothing_waits_for_a_terminal(box):
    await box.bash("git init -q repo; cd repo; git config user.name ada")
    await box.bash(
        "git config user.email ada@example.test; echo 1 > a; git add a; git commit -qm one"
    )
    assert (await box.bash("git log --format='%an %ae %s'")).stdout == "ada ada@example.test one\n"
    assert "empty commit message" in (await box.bash("git commit --allow-empty")).stderr
    assert (await box.bash("read -r p")).exit_code == 1
    assert (await box.bash("cat /dev/tty")).exit_code == 1


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("{}", 0),
        ("{}; exit 3", 3),
        ("set -eu; {}; test -f absent; echo unreachable", 1),
        ("set -e; {}; false && true", 1),
        ("set -a; {}; false", 1),
        ("set -o posix; {}", 0),
        ("{}; exec 3>/dev/null >/dev/null 2>&1", 0),
        ("{}; (cd /; exit 1); echo x | exit 2", 2),
        ("trap 'echo bye >&2' EXIT; {}; false", 1),
        ("trap 'echo bye >&2' EXIT; {}; exit 4", 4),
        ("trap 'echo bye >&2' EXIT; {}; (exit 5); exit", 5),
        ("trap 'echo bye >&2' EXIT; set -e; {}; false", 1),
    ],
)
async def test_state_carries_over_however_the_shell_ends(box, command, code):
    result = await box.bash(command.format("cd /tmp; export A=1; unset FROM_SETUP"))
    assert (result.exit_code, result.stderr) == (code, "bye\n" if "bye" in command else "")
    assert box.shell == ShellState(cwd="/tmp", env={"A": "1", "FROM_SETUP": None})
    assert (await box.bash("echo $PWD $A ${FROM_SETUP-unset}")).stdout == "/tmp 1 unset\n"


async def test_any_value_carries_over(box):
    rng = random.Random(1)
    pieces = [*"\"'\\$`\n\t\r !é€\x1b\x01\x7fa7", '\ndeclare -x B="', "$'"]
    for locale in ("C", "C.UTF-8"):
        values = {f"V{n}": "".join(rng.choices(pieces, k=rng.randrange(9))) for n in range(150)}
        values["LC_ALL"] = locale
        await box.bash("export " + " ".join(f"{k}={shlex.quote(v)}" for k, v in values.items()))
        assert box.shell.env == values


async def test_functions_options_and_startup_files_do_not_carry_over(box):
    await box.bash(
        "echo 'echo sourced' > /tmp/rc; export BASH_ENV=/tmp/rc CDPATH=/ SHELLOPTS; "
        "ls() { echo fake; }; export -f ls; set -u; local_only=1"
    )
    assert box.shell == ShellState()


async def test_a_calls_own_variables_are_not_carried_over(box):
    await box.bash("export KEY=before")
    assert (await box.bash("echo $KEY; KEY=x", env={"KEY": "it's"})).stdout == "it's\n"
    assert (await box.bash("echo $KEY")).stdout == "before\n"


async def test_oversized_variables_are_dropped_with_a_note(box):
    result = await box.bash("cd /tmp; export BIG=$(printf '%0130000d' 0)")
    assert "too large to carry over" in result.content
    assert box.shell == ShellState(cwd="/tmp")


async def test_tracing_shows_only_the_command(box):
    assert (await box.bash("set -x; echo a")).stderr == "++ echo a\n"


async def test_a_removed_directory_leads_back_to_the_workspace(box):
    await box.bash("mkdir gone && cd gone")
    assert "back in /workspace" in (await box.bash("rmdir ../gone")).content
    result = await box.bash("pwd")
    assert result.stdout == "/workspace\n"
    assert "back in /workspace" in result.content


async def test_a_command_meant_for_a_missing_directory_does_not_run_elsewhere(box):
    box.shell = ShellState(cwd="/tmp/missing")
    result = await box.bash("touch misplaced")
    assert result.is_error and "was not run" in result.content
    assert not (box.workspace / "misplaced").exists()
    assert box.shell.cwd == "/workspace"


async def test_a_directory_too_deep_to_return_to_does_not_cost_the_sandbox(box):
    result = await box.bash(
        "cd /tmp; d=$(printf '%0250d' 0); for i in {1..45}; do mkdir $d; cd $d; done"
    )
    assert "back in /workspace" in result.content
    assert (await box.bash("pwd")).stdout == "/workspace\n"


async def test_a_directory_made_again_is_entered_afresh(box):
    await box.bash("mkdir again; cd again")
    (box.workspace / "again").rename(box.workspace / "earlier")
    box.put("again/new", b"")
    assert (await box.bash("ls")).stdout == "new\n"


async def test_a_command_may_be_longer_than_an_argument(box):
    result = await box.bash(f"wc -c <<'END'\n{'x' * 900_000}\nEND")
    assert result.stdout == "900001\n"


async def test_calls_run_in_parallel(box):
    results = await asyncio.gather(
        box.bash("touch one; until [ -e two ]; do sleep 0.01; done; echo 1"),
        box.bash("touch two; until [ -e one ]; do sleep 0.01; done; echo 2"),
    )
    assert [result.stdout for result in results] == ["1\n", "2\n"]


async def test_bad_bytes_are_replaced_and_no_character_is_split(box):
    assert (await box.bash(r"printf 'a\377b'")).stdout == "a\ufffdb"
    result = await box.bash("printf x; printf '€%.0s' {1..40000}")
    assert result.truncated
    assert re.fullmatch(r"x€+\n\[… [^\n]+ …\]\n€+", result.stdout)


@pytest.mark.parametrize("last", [5000, 100_000])
async def test_long_output_keeps_both_ends_and_is_saved(box, last):
    result = await box.bash(f"seq {last}; seq 5000 >&2; exit 7")
    assert (result.exit_code, result.truncated) == (7, True)
    assert result.stdout.startswith("1\n2\n") and result.stdout.endswith(f"\n{last}\n")
    assert len(result.content) < 31_000
    saved = re.search(r"the whole output is in (\S+)", result.stdout)[1]
    assert (await box.bash(f"seq {last} | cmp - {saved}")).exit_code == 0


async def test_a_flood_costs_the_runner_no_memory(box):
    result = await box.bash("head -c 300M /dev/zero; echo end")
    assert result.stdout.endswith("end\n") and "the first 16,777,216 are in" in result.stdout
    peak = (await box.bash("awk '/VmHWM/ {print $2}' /proc/1/status")).stdout
    assert int(peak) < 40_000


async def test_output_streams_while_the_command_runs(box):
    heard = []

    def listen(stream, text):
        heard.append((stream, text))
        (box.workspace / "heard").touch()

    command = r"printf 'a\342\202'; until [ -e heard ]; do sleep 0.01; done; printf '\254'"
    await box.run(box.attempt("Bash", {"command": command}), listen)
    assert heard == [("stdout", "a"), ("stdout", "€")]


async def test_a_quick_commands_output_is_heard_once(box):
    heard = []
    await box.run(box.attempt("Bash", {"command": "echo hi"}), lambda *piece: heard.append(piece))
    assert heard == [("stdout", "hi\n")]


async def test_a_background_command_is_read_in_parts_and_stopped(box):
    command = "echo first; touch began; setsid sleep 401 & wait"
    name = (await box.call("Bash", command=command, run_in_background=True)).background_id
    await box.wait_for("[ -e began ]")
    assert (await box.call("BashOutput", bash_id=name)).content == (
        f"first\n\n{name} is still running."
    )
    assert (await box.call("BashOutput", bash_id=name)).stdout == ""
    assert not (await box.call("KillShell", shell_id=name)).is_error
    assert (await box.bash("pgrep -f 'sleep 401'")).exit_code == 1
    assert name in (await box.call("BashOutput", bash_id="other")).content


async def test_a_background_command_reports_its_end_and_changes_no_state(box):
    name = (await box.call("Bash", command="cd /; exit 6", run_in_background=True)).background_id
    while (result := await box.call("BashOutput", bash_id=name)).exit_code is None:
        assert "still running" in result.content
    assert (result.exit_code, box.shell) == (6, ShellState())


@pytest.mark.parametrize(
    "write",
    ["echo x >> kept", "rm kept", "mv kept moved", ": > kept", "mkdir made", "touch ~/made"],
)
async def test_a_reading_command_cannot_write(box, write):
    assert box.runner.landlock
    kept = box.put("kept", b"kept")
    assert "Permission denied" in (await box.bash(write, confine_to_reading=True)).stderr
    assert kept.read_bytes() == b"kept"
    assert (await box.bash(write)).exit_code == 0


async def test_a_reading_command_still_has_scratch_files_and_git(box):
    await box.bash("git init -q status; cd status; touch a; git add a")
    command = "echo x > /tmp/x && cat /tmp/x > /dev/null && git status -s > /dev/stdout"
    assert (await box.bash(command, confine_to_reading=True)).content == "A  a"
    assert box.shell == ShellState(cwd="/workspace/status")


async def test_an_ordinary_user_can_compile_and_make_a_venv(box):
    result = await box.bash(
        "echo 'int main(){return 0;}' > m.c && gcc m.c -o /tmp/m && /tmp/m "
        "&& python3 -m venv --without-pip ~/venv && . ~/venv/bin/activate"
    )
    assert result.exit_code == 0, result.content
    assert (await box.bash("command -v python")).stdout == "/home/agent/venv/bin/python\n"
    assert (box.workspace / "m.c").stat().st_uid == UID


async def test_a_hook_runs_from_the_workspace_without_the_agents_state(box):
    await box.bash("cd /tmp; export A=1")
    script = 'wc -c; echo "$PWD ${A-clean} $B $0" >&2; exit 2'
    hook = HookRun(("sh", "-c", script, "it's"), "x" * 300_000, {"B": "given"}, 10)
    assert await box.runner.run_hook(hook) == HookExit(
        2, "300000\n", "/workspace clean given it's\n"
    )
    table = HookRun(("cat",), '"1",[\\' * 150_000, {}, 10)
    assert (await box.runner.run_hook(table)).stdout == table.stdin
    assert (await box.runner.run_hook(HookRun(("absent",), "", {}, 10))).code == 127
    assert (await box.runner.run_hook(HookRun(("sleep", "9"), "", {}, 0.05))).code is None
