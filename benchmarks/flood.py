"""What 1 GB of output adds to the gateway's memory: python -m benchmarks.flood"""

import sys
import tempfile
import time

from benchmarks.bench import own_processes, peak_mb, reset_peak, resident_mb
from tests.support.gateway import running_gateway

TARGET_MB = 50
FLOODS = {
    "short lines": "yes | head -c 1G",
    "one line": "head -c 1G /dev/zero",
    "random, both streams": "head -c 512M /dev/urandom >&2 & head -c 512M /dev/urandom; wait",
    # Live output is rate limited, so a slow flood is the one that sends the gateway the most.
    "random, in bursts": "for i in {1..512}; do head -c 2M /dev/urandom; sleep 0.03; done",
}


def flood(gateway, session, command):
    """With one follower of the output that reads it all, and one that never reads."""
    call = session.start(command, timeout=600_000)
    path = f"/v1/calls/{call['id']}/output"
    with gateway.agent.stream("GET", path), gateway.agent.stream("GET", path) as reading:
        streamed = sum(map(len, reading.iter_bytes()))
    result = gateway.ended(call)["result"]
    assert result["exit_code"] == 0 and result["truncated"], result["content"][-300:]
    return streamed


def main():
    with tempfile.TemporaryDirectory() as folder, running_gateway(folder) as gateway:
        session = gateway.session(mode="bypassPermissions")
        session.bash("true")
        before = resident_mb(serving := own_processes(gateway)[:1])
        reset_peak(serving)
        print(f"The gateway holds {before:.0f} MB before the first flood.")
        for name, command in FLOODS.items():
            began = time.monotonic()
            streamed = flood(gateway, session, command)
            added = peak_mb(serving) - before
            print(
                f"{name:22}{time.monotonic() - began:5.1f} s  {streamed / 2**20:5.1f} MB streamed"
                f"  peak so far {added:+5.1f} MB",
                flush=True,
            )
    sys.exit(f"Over the target of {TARGET_MB} MB." if added >= TARGET_MB else 0)


if __name__ == "__main__":
    main()
