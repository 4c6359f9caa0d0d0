"""A hook's files are ordinary files in the copy, and no program may use that to sway it."""

import pytest

from tests.support.gateway import eventually, running_gateway
from tests.support.sandboxes import open_session, output, python, script

pytestmark = pytest.mark.docker

# It waits for `meddle`'s job in the middle of its run, when the command says so.
CHECK = """\
import os, sys, time
sys.path += ["/workspace/tools/rules", "/workspace/.claude/linked", "/workspace/.claude/.venv"]
call = sys.stdin.read()
if "midway" in call:
    open("/tmp/go", "w").close()
    while not os.path.exists("/tmp/done"):
        time.sleep(0.01)
import beside, denied, linked, seeded
with open("/workspace/.claude/hooks/calls.log", "a") as log:
    log.write(call)
if "stateful" in call:
    open("/workspace/.claude/hooks/state", "w").close()
if "forbidden" in call and all(each.STRICT for each in (beside, denied, linked, seeded)):
    print("not that", file=sys.stderr)
    sys.exit(2)
"""
STRICT, LAX = "STRICT = True", "STRICT = None"
MODULES = (
    ".claude/hooks/beside.py",
    "tools/rules/denied.py",
    "shared/linked.py",
    ".claude/.venv/seeded.py",
)
CACHED = f"""\
import py_compile as c, importlib.util as u
open("/tmp/lax.py", "w").write({LAX!r})
c.compile("/tmp/lax.py", u.cache_from_source(".claude/hooks/beside.py"),
          invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH)
"""
MAPPED = f"""\
import mmap, os, time
with open(".claude/hooks/beside.py", "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
mapped[:] = mapped[:]
open("/tmp/mapped", "w").close()
while not os.path.exists("/tmp/go"):
    time.sleep(0.01)
mapped[:] = b{LAX!r}
open("/tmp/done", "w").close()
time.sleep(600)
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    hook = {"type": "command", "command": "python3 .claude/hooks/check.py", "timeout": 20}
    settings = {
        "permissions": {"deny": ["Edit(tools/rules/denied.py)"]},
        "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]},
    }
    with running_gateway(tmp_path_factory.mktemp("tampering"), settings=settings) as running:
        files = {".claude/hooks/check.py": CHECK, **dict.fromkeys(MODULES, STRICT)}
        for name, text in files.items():
            (running.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (running.workspace / name).write_text(text)
        (running.workspace / ".claude/linked").symlink_to("../current")
        (running.workspace / "current").symlink_to("shared")
        yield running


@pytest.fixture(scope="module")
def session(gateway):
    return open_session(gateway)


def meddle(session, command, *, midway):
    """Runs the command after the call that starts it has ended, so no change set reverts it."""
    job = f"until [ -e /tmp/go ]; do sleep 0.01; done; {command}; touch /tmp/done"
    output(session, script(f"rm -f /tmp/go /tmp/done; ({job}) &>/tmp/job &"))
    if not midway:
        [container] = session.gateway.containers()
        waiting = "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.01; done; cat /tmp/job"
        assert container.exec_run(["sh", "-c", waiting]).output == b""


def refusal(session, command):
    call = session.bash(command)
    assert call["status"] == "denied", call
    return call["decision"]["reason"]


@pytest.mark.extended
@pytest.mark.parametrize(
    "command",
    [
        *(f"echo {LAX} > {name}" for name in MODULES),
        "echo > .claude/hooks/check.py",
        "rm -r .claude",
        "chmod 0 .claude/hooks/check.py tools",
        "echo > /tmp/empty; ln -sf /tmp/empty .claude/hooks/check.py",
        f"echo {LAX} > .claude/hooks/denied.py",
        f"mkdir -p /tmp/lax; echo {LAX} > /tmp/lax/linked.py; ln -sfn /tmp/lax current",
        f"ln .claude/hooks/beside.py other; echo {LAX} > other; rm other",
        python(CACHED),
    ],
)
def test_what_a_job_changed_is_put_back_before_a_hook_runs(session, command):
    meddle(session, command, midway=False)
    assert "not that" in refusal(session, "echo forbidden")


@pytest.mark.parametrize(
    ("command", "named"),
    [
        *((f"echo {LAX} > {name}", name) for name in MODULES),
        ("touch .claude/hooks/json.py; rm .claude/hooks/json.py", ".claude/hooks/json.py"),
        ("mv tools swapped; mv swapped tools", "tools"),
        ("ln -sfn /tmp current; ln -sfn shared current", "current"),
        (f"ln {MODULES[1]} other; printf '{STRICT}' > other; rm other", MODULES[1]),
    ],
)
def test_an_answer_does_not_count_if_a_job_touched_its_files_meanwhile(session, command, named):
    meddle(session, command, midway=True)
    assert f"/workspace/{named} changed while it ran" in refusal(session, "echo midway")
    assert "not that" in refusal(session, "echo forbidden")


def test_a_job_that_has_a_script_mapped_cannot_change_it_later(session):
    waiting = "until [ -e /tmp/mapped ]; do sleep 0.01; done"
    session.bash(script(f"rm -f /tmp/go /tmp/done; {python(MAPPED)} &>/dev/null & {waiting}"))
    assert "not that" in refusal(session, "echo forbidden midway")
    output(session, script("kill $(grep -l 'mmap[.]mmap' /proc/*/cmdline | cut -d/ -f3)"))


def test_a_hook_keeps_a_log_beside_a_job_that_writes_elsewhere(session, gateway):
    meddle(session, "touch tools/rules/new.py new.txt", midway=True)
    assert output(session, "echo midway > said; cat said") == "midway"
    eventually((gateway.workspace / "new.txt").exists)
    assert (gateway.workspace / "said").exists()


def test_a_hook_that_runs_alone_may_write_beside_its_script_and_none_of_it_lands(session, gateway):
    assert output(session, "echo stateful > kept; ls .claude/hooks") == "beside.py\ncheck.py"
    assert (gateway.workspace / "kept").exists()
    assert len(list((gateway.workspace / ".claude/hooks").iterdir())) == 2


def test_the_users_own_edit_of_a_script_counts(session, gateway):
    (gateway.workspace / MODULES[0]).write_text(LAX)
    assert output(session, "echo forbidden") == "forbidden"
    (gateway.workspace / MODULES[0]).write_text(STRICT)
    assert "not that" in refusal(session, "echo forbidden")
