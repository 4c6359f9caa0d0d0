"""Many sessions, and many calls."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import peers
from benchmarks.bench import MB, cpu_seconds, own_processes, resident_mb, sandbox_processes
from benchmarks.timing import Timing, timed

# Growth that does not count as a leak: caches fill, and pooled connections come and go.
_FLAT_MB = 10
_FLAT_DESCRIPTORS = 2


def concurrency(bench, result):
    """32 sessions at once, beside `exec_run` in 32 containers from 32 threads."""
    width, gateway = bench.size(32, 4), bench.gateway()
    sides = {
        "Callgate": [agent.echo for agent in _agents(bench, gateway, width)],
        "docker-py exec_run": [peers.exec_run(bench) for _ in range(width)],
    }
    samples, seconds = {name: [] for name in sides}, dict.fromkeys(sides, 0)
    cpu = dict.fromkeys(sides, 0)
    for _ in range(bench.size(3, 1)):
        for name, acts in sides.items():
            began, cpu_before = time.perf_counter(), time.process_time()
            samples[name] += _at_once(acts, began + bench.size(3, 1))
            seconds[name] += time.perf_counter() - began
            cpu[name] += time.process_time() - cpu_before
    rates = {name: len(samples[name]) / seconds[name] for name in sides}
    for name in sides:
        result.timings[name] = Timing.of(samples[name])
        result.figures[f"{name}, calls a second"] = rates[name]
        result.figures[f"{name}: this client, % of a core"] = 100 * cpu[name] / seconds[name]
    ratio = rates["Callgate"] / rates["docker-py exec_run"]
    result.hold(f"calls a second from {width} threads, Callgate / exec_run", ratio, "at least", 10)


def idle(bench, result):
    """100 idle sessions, each with its sandbox running."""
    gateway = bench.gateway()
    agents = _agents(bench, gateway, bench.size(100, 4))
    sandboxes = [bench.sandbox(agent) for agent in agents]
    time.sleep(5)  # A copy is listed once more, three seconds after its last call.
    own, inside = own_processes(gateway), [sandbox_processes(each) for each in sandboxes]
    everything = own + [process for processes in inside for process in processes]
    window_s, before = bench.size(15, 2), cpu_seconds(everything)
    time.sleep(window_s)
    busy = 100 * (cpu_seconds(everything) - before) / window_s
    result.figures["sessions"] = len(agents)
    result.figures["largest sandbox, resident with shared pages, MB"] = max(
        map(resident_mb, inside)
    )
    result.hold("largest sandbox, MB", max(map(_charged_mb, sandboxes)), "at most", 15)
    result.hold("the gateway and OPA, MB", resident_mb(own), "under", 300)
    result.hold("the gateway, OPA and every sandbox, % of a core", busy, "under", 2)


def soak(bench, result):
    """50,000 calls in a row. Any error fails the row."""
    gateway = bench.gateway()
    agent = bench.agent(gateway)
    groups = {
        "the gateway and OPA": own_processes(gateway),
        "the runner": sandbox_processes(bench.sandbox(agent))[:1],
    }
    samples, memory, descriptors = [], {name: [] for name in groups}, []
    for _ in range(50):
        samples += [timed(agent.echo)[0] for _ in range(bench.size(1000, 5))]
        descriptors.append(sum(each.num_fds() for each in groups["the gateway and OPA"]))
        for name, group in groups.items():
            memory[name].append(resident_mb(group))
    tenth = len(samples) // 10
    spans = {"all calls": samples, "first tenth": samples[:tenth], "last tenth": samples[-tenth:]}
    result.timings = {name: Timing.of(span) for name, span in spans.items()}
    for name, readings in memory.items():
        result.hold(f"growth of {name}, MB", _growth(readings), "at most", _FLAT_MB)
    result.hold("growth in descriptors", _growth(descriptors), "at most", _FLAT_DESCRIPTORS)


def _agents(bench, gateway, count):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(bench.agent, [gateway] * count))


def _at_once(acts, deadline):
    def repeat(act):
        samples = []
        while not samples or time.perf_counter() < deadline:
            samples.append(timed(act)[0])
        return samples

    with ThreadPoolExecutor(len(acts)) as pool:
        return [sample for samples in pool.map(repeat, acts) for sample in samples]


def _charged_mb(container):
    """As `docker stats` counts it."""
    memory = container.stats(stream=False, one_shot=True)["memory_stats"]
    return (memory["usage"] - memory["stats"]["inactive_file"]) / MB


def _growth(readings):
    """The change from the second fifth of the run, when caches have filled, to the last fifth."""
    fifth = len(readings) // 5
    return median(readings[-fifth:]) - median(readings[fifth : 2 * fifth])
