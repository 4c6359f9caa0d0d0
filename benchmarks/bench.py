"""The fixture for one row (one benchmark). Everything that it starts stops when the row ends."""

import re
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import docker
import psutil

from benchmarks.client import Agent, Http
from tests.support.gateway import Gateway

MB = 2**20
TEN_RULES = {
    "allow": ["Bash(echo:*)", "Bash(curl:*)", "Bash(pytest:*)", "Bash(git diff:*)", "Edit"],
    "ask": ["Bash(git push:*)", "Bash(npm publish:*)"],
    "deny": ["Bash(sudo:*)", "Bash(rm -rf:*)", "Read(./.env)"],
}


class Bench(ExitStack):
    def __init__(self, scratch, *, quick):
        super().__init__()
        self.quick = quick
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        self.docker = self.enter_context(closing(docker.from_env(max_pool_size=32)))

    def size(self, full, quick):
        return quick if self.quick else full

    def prepare(self, rules=TEN_RULES, hosts=(), settings=None, **options):
        """A gateway with the default config and a bound workspace, not yet started."""
        network = {"allowedDomains": list(hosts)}
        settings = settings or {"permissions": rules, "sandbox": {"network": network}}
        gateway = Gateway(tempfile.mkdtemp(dir=self.folder), settings=settings, **options)
        gateway.main = None  # A fork would share memory, and hold modules that a gateway lacks.
        self.callback(gateway.close)
        return gateway

    def gateway(self, **options):
        return self.prepare(**options).start()

    def connect(self, gateway):
        http = Http(gateway.port, {"Authorization": f"Bearer {gateway.token('agent')}"})
        return self.enter_context(closing(http))

    def agent(self, gateway):
        """A session with its own connection, and with its sandbox already running."""
        agent = Agent(self.connect(gateway))
        agent.echo()
        return agent

    def sandbox(self, agent):
        [container] = self.docker.containers.list(filters={"label": f"callgate.session={agent.id}"})
        return container


def own_processes(gateway):
    """The gateway's process, followed by OPA and its other descendants."""
    return family(gateway.process.pid)


def sandbox_processes(container):
    return family(container.attrs["State"]["Pid"])


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def resident_mb(processes):
    return sum(process.memory_info().rss for process in processes) / MB


def peak_mb(processes):
    """The sum of the most that each has had resident, since it started or since `reset_peak`."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return sum(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) / 1024


def reset_peak(processes):
    for process in processes:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def cpu_seconds(processes):
    """Includes the CPU time of children that have exited."""
    return sum(sum(process.cpu_times()[:4]) for process in processes)
