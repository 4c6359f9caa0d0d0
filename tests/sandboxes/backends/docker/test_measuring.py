"""Disk limits on an engine whose volumes the gateway cannot see."""

import pytest

from tests.support.gateway import eventually, running_gateway

pytestmark = [pytest.mark.docker, pytest.mark.extended]
GROWING = "for _ in $(seq 200); do head -c 1M /dev/urandom; sleep 0.05; done"


def test_a_session_is_measured_in_its_volumes_and_nothing_of_that_is_left(tmp_path, remote_engine):
    def gauges():
        return remote_engine.client.api.containers(all=True, filters={"name": "callgate-gauge"})

    others = len(gauges())
    options = {"settings": {"permissions": {"allow": ["Bash"]}}, "env": remote_engine.env}
    with running_gateway(tmp_path, config="[sandbox]\ndisk_mb = 8", **options) as gateway:
        session = gateway.session()
        session.bash("echo landed > work")
        filling = (
            f"mkdir -p ~/closed; chmod 700 ~/closed; exec >>~/closed/f; chmod 0 ~/closed; {GROWING}"
        )
        told = (session.bash(filling)["result"]["content"] for _ in range(6))
        assert "Remove files" in next(told)
        assert any("were deleted" in each for each in told)
        assert session.bash("ls ~; cat work")["result"]["stdout"] == "landed\n"
        assert "The disk of the engine's volumes has" in gateway.admin.get("/v1/health").text
        assert len(gauges()) == others + 1
        session.end()
    eventually(lambda: len(gauges()) <= others)
