import os
import signal
import tempfile

import pytest

from tests.support.postgres import running_postgres


def pytest_configure(config):
    # Or the folders that tests bind would be noted in the user's own record of trust.
    data_home = tempfile.TemporaryDirectory(prefix="callgate-data-")
    config.add_cleanup(data_home.cleanup)
    os.environ["XDG_DATA_HOME"] = data_home.name
    # A script's background job ignores SIGINT, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").new_database()
