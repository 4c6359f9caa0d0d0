import pytest

from tests.support.copies import serving_projects

_PROFILES = """
[profiles.limited.sandbox]
max_files = 50
max_copy_mb = 2
scratch_seed_mb = 1
scratch_folders = ["build"]
"""


@pytest.fixture(scope="module")
def _served(serve, tmp_path_factory):
    with serving_projects(serve, tmp_path_factory.mktemp("projects"), config=_PROFILES) as served:
        yield served


@pytest.fixture
def projects(_served):
    yield _served
    _served.end_sessions()
