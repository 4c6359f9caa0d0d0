import asyncio

import pytest

from gateway.policy.opa.programs import find_opa
from tests.support.cluster import running_cluster
from tests.support.managers import Replicas


@pytest.fixture(scope="package")
def started_cluster():
    asyncio.run(find_opa())  # While there is still a way to download it.
    with running_cluster() as cluster:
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
