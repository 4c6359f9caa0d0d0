"""A pytest plugin that decides which tests are fast, and holds them to it.

A test is fast unless it has one of the markers below, or `extended`. `docker` and `postgres` are
added for it if its own code, or a fixture's, names a helper that starts them.
"""

import errno
import inspect
import os
import re
from contextlib import nullcontext
from unittest.mock import patch

import docker
import pytest

from gateway.host import system
from tests.support.needs import refusing_services, require

_MARKERS = {
    "docker": "needs real containers or a gateway process; `serve` then starts `callgate serve`",
    "postgres": "needs a PostgreSQL server",
    "slow": "needs neither, but takes seconds: to start a new interpreter, say",
}
_NOT_FAST = {*_MARKERS, "extended"}
_MAY_USE_SERVICES = _NOT_FAST - {"slow"}
_MARKER_FOR_HELPER = {
    "ensure_image": "docker",
    "new_desk": "docker",
    "running_gateway": "docker",
    "running_world": "docker",
    "started_box": "docker",
    "running_postgres": "postgres",
}
_MARKED_MODULE = re.compile(rf"^pytestmark = .*\bmark\.({'|'.join(_NOT_FAST)})\b", re.MULTILINE)


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="leave out the tests that are not fast")


def pytest_configure(config):
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    config.addinivalue_line("markers", "linux: skipped on other systems")
    if config.option.fast:
        # For the programs that tests start. Nothing can be below /dev/null, and errors quote it.
        os.environ["DOCKER_HOST"] = "unix:///dev/null/this-test-needs-pytest.mark.docker"
    connect = docker.APIClient.__init__

    def connect_if_marked(client, base_url=None, *arguments, **options):
        # A socket in a test's own folder is that test's stand-in, and not the engine.
        if not re.match(r"unix://.*/pytest-of-", base_url or ""):
            require("docker")
        connect(client, base_url, *arguments, **options)

    guard = patch.object(docker.APIClient, "__init__", connect_if_marked)
    guard.start()
    config.add_cleanup(guard.stop)


def pytest_ignore_collect(collection_path, config):
    """Spares a fast run the seconds that it takes to import what only slow modules need."""
    is_module = collection_path.match("test_*.py")
    if config.option.fast and is_module and _MARKED_MODULE.search(collection_path.read_text()):
        return True
    return None


def pytest_itemcollected(item):
    if item.get_closest_marker("linux") and not system.IS_LINUX:
        item.add_marker(pytest.mark.skip(reason="it needs Linux"))
    overriding = (chain[-1] for chain in item._fixtureinfo.name2fixturedefs.values())
    for function in (item.function, *(fixture.func for fixture in overriding)):
        for name in inspect.unwrap(function).__code__.co_names:
            if name in _MARKER_FOR_HELPER:
                item.add_marker(_MARKER_FOR_HELPER[name])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.option.fast:
        config.hook.pytest_deselected(items=[item for item in items if not _is_fast(item)])
        items[:] = filter(_is_fast, items)


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if config.option.fast and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        terminalreporter.write_line(
            "No fast test was selected: --fast leaves out those marked docker, postgres, slow "
            f"or extended. To run them: scripts/test --all {' '.join(config.args)}",
            red=True,
        )


# In every mode, so that a missing marker is noticed on a machine that has Docker too. Teardown is
# left alone, since it also ends the shared fixtures of earlier tests.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    with _guarded(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _guarded(item):
        try:
            return (yield)
        except OSError as error:
            if error.errno == errno.EILSEQ and not system.IS_LINUX:
                pytest.skip("this disk holds only names that are UTF-8")
            raise


def _guarded(item):
    return nullcontext() if _markers(item) & _MAY_USE_SERVICES else refusing_services()


def _is_fast(item):
    return not _markers(item) & _NOT_FAST


def _markers(item):
    return {marker.name for marker in item.iter_markers()}
