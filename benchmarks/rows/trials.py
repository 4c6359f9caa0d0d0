"""What it costs to try a command."""

from benchmarks import projects
from benchmarks.client import Agent, echo_command, expect
from benchmarks.timing import Contender, in_turns

# Not a read-only command, so that only a rule or a trial lets it run unasked.
_PROGRAM = "./say"
_FOR_THE_JOB = ["Bash(sleep:*)", "Bash(pgrep:*)"]
_ALLOWING = {"permissions": {"allow": [f"Bash({_PROGRAM}:*)", *_FOR_THE_JOB]}}
_ONLY_THE_JOB = {"permissions": {"allow": _FOR_THE_JOB}}


def trial(bench, result):
    """A trial, beside the same command under an allow rule."""
    gateway = bench.prepare(settings={"permissions": {}})
    (program := gateway.workspace / _PROGRAM).write_text('#!/bin/sh\n"$@"\n')
    program.chmod(0o755)
    projects.repository(gateway.workspace, bench.size(2_000, 100))
    gateway.start()

    def compare(case, mode, *, job=False, changing=False):
        """Returns how much longer the trial takes, in milliseconds."""
        sessions, contenders = [], []
        for name, tried in ((f"allowed, {case}", False), (f"trial, {case}", True)):
            sessions.append(
                gateway.session(mode=mode, settings=_ONLY_THE_JOB if tried else _ALLOWING)
            )
            agent = Agent(bench.connect(gateway), sessions[-1].id)
            if job:
                agent.call("Bash", command="sleep 3600", run_in_background=True)
            file = gateway.workspace / f"written{len(sessions)}.txt" if changing else None
            act, check = _work(agent, file, tried=tried)
            contenders.append(Contender(name, act, bench.size(50, 5), check))
        timings = in_turns(contenders, bench.size(10, 1))
        result.timings |= timings
        for session in sessions:
            expect(session.bash("pgrep -cx sleep")["result"]["stdout"], f"{int(job)}\n")
            session.end()
        allowed, tried = timings.values()
        return tried.p50_ms - allowed.p50_ms

    result.hold(
        "a trial that changes nothing, ms more", compare("no change", "default"), "at most", 5
    )
    result.figures = {
        "a trial beside a job, ms more": compare("beside a job", "acceptEdits", job=True),
        "a trial that changes a file, ms more": compare("one file", "acceptEdits", changing=True),
    }


def _work(agent, file, *, tried):
    def act():
        command, printed = echo_command()
        redirect = f" > {file.name}" if file else ""
        return agent.call("Bash", command=f"{_PROGRAM} {command}{redirect}"), printed

    def check(outcome):
        call, printed = outcome
        expect(call["decision"]["trial"], tried)
        expect(file.read_text() if file else call["result"]["stdout"], printed)
        expect(call["effects"] and call["effects"]["count"], 1 if file else None)

    return act, check
