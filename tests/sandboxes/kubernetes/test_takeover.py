import pytest

from tests.sandboxes.takeover import TestReplicas  # noqa: F401
from tests.support.managers import Replicas

pytestmark = pytest.mark.extended


@pytest.fixture
async def replicas(cluster, release, tmp_path):
    async with Replicas(tmp_path, release.config()) as started:
        yield started
