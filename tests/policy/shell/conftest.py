import pytest_asyncio

from tests.support.policy import open_checker


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def checker(tmp_path_factory):
    async with open_checker(tmp_path_factory.mktemp("shell")) as checker:
        yield checker
