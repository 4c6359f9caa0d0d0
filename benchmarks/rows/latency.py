"""One call at a time."""

import time

from benchmarks import peers
from benchmarks.breakdown import breakdown
from benchmarks.client import Agent, expect
from benchmarks.timing import Contender, in_turns

_REFILL_S = 1


def call(bench, result):
    """An allowed Bash call in a warm session, beside the peers."""
    gateway = bench.gateway()
    fast, slow = bench.size(50, 10), bench.size(5, 1)
    contenders = [
        Contender("Callgate", bench.agent(gateway).echo, fast),
        Contender("SWE-ReX /execute", peers.swe_rex(bench), fast),
        Contender("llm-sandbox", peers.llm_sandbox(bench), slow),
        Contender("docker-py exec_run", peers.exec_run(bench), slow),
    ]
    result.timings = in_turns(contenders, bench.size(20, 2))
    ours = result.timings["Callgate"]
    result.hold_ratio("docker-py exec_run", "Callgate", "at least", 10)
    result.hold("Callgate p99 / p50", ours.p99_ms / ours.p50_ms, "at most", 3)
    result.figures = breakdown(bench, gateway, bench.size(500, 50))


def files(bench, result):
    """Read of a small file, beside the Bash call."""
    gateway = bench.prepare()
    filler = "".join(f"setting_{number} = {number}\n" for number in range(50))
    (gateway.workspace / "read.py").write_text(f"{filler}version = 0\n")
    agent = bench.agent(gateway.start())

    def read():
        content = agent.call("Read", file_path="/workspace/read.py")["result"]["content"]
        expect((content.count("setting_"), "version = 0" in content), (50, True))

    count = bench.size(50, 10)
    contenders = [Contender("Bash", agent.echo, count), Contender("Read", read, count)]
    result.timings = in_turns(contenders, bench.size(10, 2))
    result.hold_ratio("Read", "Bash", "at most", 1)


def start(bench, result):
    """A new session to its first result, with and without a pool, beside `docker run --rm`."""

    def sessions(name, gateway, refill_s):
        http = bench.connect(gateway)

        def begin():
            agent = Agent(http)
            agent.echo()
            return agent.id

        def end(session_id):
            gateway.agent.delete(f"/v1/sessions/{session_id}").raise_for_status()
            # So that the pool's refilling is not charged to the next contender.
            time.sleep(refill_s)

        return Contender(name, begin, 1, end)

    pooled = bench.gateway(config="[sandbox]\npool_size = 2")
    contenders = [
        sessions("Callgate from a pool", pooled, _REFILL_S),
        sessions("Callgate with no pool", bench.gateway(), 0),
        Contender("docker run --rm", peers.docker_run(), 1),
    ]
    result.timings = in_turns(contenders, bench.size(15, 2))
    result.hold_ratio("docker run --rm", "Callgate from a pool", "at least", 10)
    result.hold_ratio("Callgate with no pool", "docker run --rm", "at most", 1.5)
