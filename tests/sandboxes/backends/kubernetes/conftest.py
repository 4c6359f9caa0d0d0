import asyncio
from contextlib import ExitStack

import pytest

from gateway.policy.opa.programs import find_opa
from tests.sandboxes.behaviour import OPTIONS
from tests.support.cluster import running_cluster
from tests.support.gateway import running_gateway
from tests.support.managers import Replicas
from tests.support.service_images import postgres_image

CONFIG = """
egress.hosts = {"pkgs.test" = "127.0.0.1"}
profiles.other-runtime.sandbox.runtime = "other"
profiles.little-disk.sandbox.disk_mb = 20
profiles.absent-runtime.sandbox.runtime = "absent"
profiles.misnamed-image.image = "Not/Lower:Case"
"""


def pytest_collection_modifyitems(items):
    for item in items:
        if "started_cluster" in item.fixturenames:  # Whichever is first waits for the images.
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="package")
def started_cluster(request):
    asyncio.run(find_opa())  # While there is still a way to download it.
    # Images that are loaded together have their shared layers copied once.
    deploys = any("deployment" in item.fixturenames for item in request.session.items)
    with running_cluster(*([postgres_image] if deploys else [])) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def cluster(started_cluster):
    with started_cluster.entered():
        yield started_cluster


@pytest.fixture(scope="package")
def release(started_cluster):
    """The test cluster's network plugin ignores policies."""
    return started_cluster.install(sandbox={"isolation": "interface-down"})


@pytest.fixture(scope="package")
def started_gateway(started_cluster, release, tmp_path_factory):
    """Two modules share it, since it is ready only once several pods have run."""
    options = OPTIONS | release.gateway_options(disk_mb=300, processes=50)
    options["config"] += CONFIG
    options["settings"] = {"sandbox": {"network": {"allowedDomains": ["pkgs.test"]}}}
    with ExitStack() as stack:
        with started_cluster.entered():
            gateway = stack.enter_context(
                running_gateway(tmp_path_factory.mktemp("pods"), **options)
            )
        yield gateway


@pytest.fixture(scope="module")
def gateway(cluster, started_gateway):
    return started_gateway


@pytest.fixture
async def replicas(cluster, release, tmp_path):
    async with Replicas(tmp_path, release.config()) as started:
        yield started
