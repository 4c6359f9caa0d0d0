import shutil

import pytest

from tests.support.reports import REPORTS_CONFIG, receiving_reports
from tests.support.trials import SETTINGS


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trials")
    with serve(folder, settings=SETTINGS, config=REPORTS_CONFIG) as gateway:
        yield gateway
        verified = gateway.cli("audit", "verify")
        assert verified.returncode == 0, verified.stdout


@pytest.fixture
def base(gateway):
    for path in gateway.workspace.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return gateway.workspace


@pytest.fixture
def open_session(gateway, base):
    opened = []

    def open_session(**body):
        opened.append(gateway.session(**body))
        return opened[-1]

    yield open_session
    for session in opened:
        gateway.admin.delete(session.path)


@pytest.fixture
def session(open_session):
    return open_session()


@pytest.fixture
def reports():
    with receiving_reports() as reports:
        yield reports
