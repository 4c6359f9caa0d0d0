import pytest_asyncio

from tests.support.policy import open_court


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def court(tmp_path_factory):
    async with open_court(tmp_path_factory.mktemp("shell")) as court:
        yield court
