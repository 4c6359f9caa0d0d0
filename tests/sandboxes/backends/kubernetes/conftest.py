import asyncio

import pytest

from gateway.policy.opa.programs import find_opa
from tests.support.cluster import running_cluster
from tests.support.managers import Replicas
from tests.support.service_images import postgres_image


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


@pytest.fixture
async def replicas(cluster, release, tmp_path):
    async with Replicas(tmp_path, release.config()) as started:
        yield started
