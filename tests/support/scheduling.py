"""A pytest plugin that orders the tests, and shares them out among xdist's workers."""

import gc

import pytest
from xdist.scheduler import LoadScopeScheduling

# Its modules share one cluster, so one worker runs them all.
_KUBERNETES = "tests/sandboxes/backends/kubernetes/"
# These start first, so that no worker is left with a long suite when the others have finished.
_LONGEST_FIRST = (
    _KUBERNETES,
    "tests/server/api/test_openapi.py",
    "tests/test_replicas.py",
    "tests/deploy/test_compose.py",
    "tests/calls/test_crashes.py",
    "tests/calls/test_random_kills.py",
    "tests/test_install.py",
    "tests/upgrade/test_released_state.py",
    "tests/policy/opa/test_runtime.py",
    "tests/server/console/test_pages.py",
    "tests/server/mcp/test_clients.py",
)


def _suite_of(nodeid):
    """The tests of a suite share their set-up, and run in order on one worker."""
    return _KUBERNETES if nodeid.startswith(_KUBERNETES) else nodeid.partition("::")[0]


class _BySuite(LoadScopeScheduling):
    def _split_scope(self, nodeid):
        return _suite_of(nodeid)


def pytest_xdist_make_scheduler(config, log):
    config.option.loadscopereorder = False  # It would put the suites with most tests first.
    return _BySuite(config, log)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make many objects and almost no garbage, so looking for it only costs time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    suites = dict.fromkeys((*_LONGEST_FIRST, *(_suite_of(item.nodeid) for item in items)))
    rank = {suite: number for number, suite in enumerate(suites)}

    def place(item):
        # Last in their module, so that it changes from one kind of gateway to the other only once.
        real = "serve" in item.fixturenames and item.callspec.params["serve"] is not None
        return rank[_suite_of(item.nodeid)], real

    items.sort(key=place)
