"""Which homes a sweep deletes, when it cannot tell an ended session from a spare."""

from unittest.mock import AsyncMock, MagicMock, Mock

import pytest

from gateway.sandboxes.backends.base import SESSION_LABEL, SPARE_LABEL, Container
from gateway.sandboxes.sweeper import Sweeper


def container(*, running):
    return Container("box", {SESSION_LABEL: "ses", SPARE_LABEL: "other"}, running=running)


async def deletes(*listings, among_replicas=True):
    """Whether the home has gone after each sweep. The database knows nothing of its session."""
    launcher = AsyncMock(**{"volumes.sessions_with_homes.return_value": {"ses"}})
    sweeper = Sweeper(MagicMock(ids=set), Mock(replica="own"), launcher, AsyncMock())
    seen = []
    for launcher.backend.list.return_value in listings:
        await sweeper.sweep({}, AsyncMock(side_effect=set) if among_replicas else None)
        seen.append(launcher.volumes.delete_home.called)
    return seen


@pytest.mark.parametrize("gap", [[], [container(running=False)]])
async def test_a_spare_that_is_between_containers_keeps_its_home(gap):
    assert await deletes(gap, [container(running=True)], gap) == [False, False, False]


async def test_a_home_with_no_container_goes_at_the_second_sweep():
    assert await deletes([], []) == [False, True]


async def test_a_gateway_that_is_alone_needs_one_sweep():
    assert await deletes([], among_replicas=False) == [True]
