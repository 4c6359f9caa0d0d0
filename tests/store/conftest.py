import pytest

from gateway.audit.config import AuditConfig
from gateway.audit.log import open_audit_log
from gateway.audit.redaction import Redactor
from gateway.store.database import open_database
from gateway.store.engine import database_location


@pytest.fixture
def location(database_url, tmp_path):
    return database_location(database_url, tmp_path)


@pytest.fixture
def audit_log(tmp_path):
    return open_audit_log(AuditConfig(), tmp_path, Redactor())


@pytest.fixture
async def database(location, audit_log):
    async with open_database(location, audit_log) as database:
        yield database
