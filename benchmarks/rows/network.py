"""Downloads through the proxy."""

import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial

import uvloop

from benchmarks.bench import MB, own_processes, peak_mb, reset_peak, resident_mb
from benchmarks.client import Agent, expect
from benchmarks.timing import Contender, Timing, in_turns, timed
from gateway.core.network import PROXY_PORT
from tests.sandboxes.egress.servers import Server, Site, issue_certificates
from tests.support.runner import started_box

_HOSTS = ["files.test", "lent.test"]
_CURL = "curl -fsS -o /dev/null -w '%{size_download}'"


def download(bench, result):
    """A download through the proxy: its rate, the gateway's memory, and other calls meanwhile."""
    ca_file, context = issue_certificates(bench.folder, _HOSTS)
    plain, secure = _serve(bench, None), _serve(bench, context)
    config = f"""
        [egress]
        ca_bundle = "{ca_file}"
        upstream_proxy = ""
        hosts = {{ "files.test" = "127.0.0.1", "lent.test" = "127.0.0.1" }}
        credentials."lent.test".from_env = "TOKEN"
    """
    gateway = bench.gateway(config=config, hosts=_HOSTS, env={"TOKEN": "not-a-real-token-0123"})
    agent = bench.agent(gateway)
    downloader = Agent(bench.connect(gateway), agent.id)

    def fetch(options, size):
        call = downloader.call("Bash", command=f"{_CURL} {options}={size}", timeout=600_000)
        expect(call["result"]["stdout"], str(size))

    ways = {
        # Like the bare channel, this one costs curl and the server no TLS.
        "a tunnel": f"--proxytunnel {plain.url('files.test', '/zeros?bytes')}",
        "a tunnel with TLS": secure.url("files.test", "/zeros?bytes"),
        "TLS with a credential": secure.url("lent.test", "/zeros?bytes"),
    }
    fetches = {name: partial(fetch, options) for name, options in ways.items()}
    quiet = in_turns([Contender("calls with no download", agent.echo)], bench.size(5, 1))
    result.timings |= quiet
    before_mb = resident_mb(serving := own_processes(gateway)[:1])
    reset_peak(serving)
    for name in ("a tunnel with TLS", "TLS with a credential"):
        meanwhile = f"calls during {name}"
        downloading = partial(fetches[name], bench.size(1024, 32) * MB)
        result.timings[meanwhile] = _calls_during(downloading, agent)
        result.hold_ratio(meanwhile, *quiet, "at most", 3)
    added_mb = peak_mb(serving) - before_mb
    result.hold("added to the gateway at its peak, MB", added_mb, "under", 50)
    _compare_rates(bench, result, {"the bare channel": _bare_channel(bench), **fetches})


def _compare_rates(bench, result, fetches):
    size_mb = bench.size(128, 8)
    contenders = [Contender(name, partial(each, size_mb * MB), 1) for name, each in fetches.items()]
    timings = in_turns(contenders, bench.size(3, 1))
    rates = {name: size_mb * 1000 / timing.p50_ms for name, timing in timings.items()}
    result.figures |= {f"{name}, MB a second": rate for name, rate in rates.items()}
    share = rates["a tunnel"] / rates["the bare channel"]
    result.hold("rate of a tunnel / the bare channel", share, "at least", 0.5)


def _calls_during(downloading, agent):
    with ThreadPoolExecutor(1) as pool:
        running, samples = pool.submit(downloading), []
        while not (samples and running.done()):
            samples.append(timed(agent.echo)[0])
        running.result()
    return Timing.of(samples)


def _serve(bench, context):
    """In a process of its own, so that it shares no interpreter with the client."""
    server = Server(Site, context)
    bench.callback(server.server_close)
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
    process.start()
    bench.callback(process.join)
    bench.callback(process.kill)
    return server


def _bare_channel(bench):
    """The same curl, runner and channel, fed from memory with no proxy, policy or server."""
    loop = bench.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
    stack = AsyncExitStack()
    bench.callback(lambda: loop.run(stack.aclose()))
    (workspace := bench.folder / "bare").mkdir()
    box = loop.run(stack.enter_async_context(started_box(workspace)))

    async def pour(size, stream):
        await stream.receive()
        await stream.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
        block = bytes(MB)
        for _ in range(size // MB):
            await stream.send(block)

    def fetch(size):
        box.runner.on_stream = partial(pour, size)
        done = loop.run(box.bash(f"{_CURL} http://127.0.0.1:{PROXY_PORT}/"))
        expect(done.stdout, str(size))

    return fetch
