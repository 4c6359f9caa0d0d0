import asyncio
from datetime import timedelta

import pytest
from sqlalchemy import update

from gateway.audit.keys import Keyring
from gateway.audit.log import AuditLog
from gateway.audit.redaction import Redactor
from gateway.core.errors import Conflict, Forbidden, NotFound, Unavailable
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Mode, Session, Workspace
from gateway.core.values import new_id, now
from gateway.sessions.config import Quota
from gateway.sessions.quotas import Quotas
from gateway.sessions.registry import SessionRegistry
from gateway.sessions.request import SessionRequest
from gateway.sessions.workspaces.config import KeptWorkspacesConfig
from gateway.sessions.workspaces.service import Workspaces
from gateway.store.database import open_database
from gateway.store.engine import database_location
from gateway.store.tables import workspaces
from tests.support.postgres import running_postgres

ADA = Principal(name="ada", role=Role.AGENT, tenant="a")
ADMIN = Principal(name="admin", role=Role.ADMIN, tenant="default")


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


class Shelf:
    """A catalogue on a real database. It notes whose files it was asked to delete."""

    def __init__(self, database):
        self.database = database
        self.registry = SessionRegistry(database, Quotas(Quota(), {}))
        self.deleted = []

    def workspaces(self, delete_files=None, **config):
        delete_files = delete_files or self._note
        return Workspaces(KeptWorkspacesConfig(**config), self.database, {}, delete_files)

    async def _note(self, workspace):
        self.deleted.append(workspace.name)

    async def open(self, name, tenant="a", fresh=False):
        workspace = Workspace(name, tenant, fresh=fresh)
        session = Session(
            new_id("ses"), tenant, "ada", workspace, Mode.DEFAULT, agents=("ada", "bob")
        )
        await self.registry.add(session, ADMIN, SessionRequest(agents=session.agents))
        return session

    async def use(self, name, **options):
        await self.registry.end(session := await self.open(name, **options), None)
        await self.registry.closed(session.id)

    async def age(self, days):
        aged = update(workspaces).values(last_used_at=now() - timedelta(days=days))
        await self.database.write(lambda transaction: transaction.connection.execute(aged))

    async def listed(self):
        page = await self.workspaces().list(ADMIN, None, None, 100)
        return {item.name: item for item in page.items}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.extended)])
async def shelf(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param != "sqlite" else None
    audit_log = AuditLog(Keyring("test"), Redactor())
    async with open_database(database_location(url, tmp_path), audit_log) as database:
        yield Shelf(database)


async def test_a_list_pages_and_shows_a_tenant_only_its_own(shelf):
    for tenant, name in [("b", "one"), ("a", "two"), ("a", "one")]:
        await shelf.use(name, tenant=tenant)
    workspaces, seen, after = shelf.workspaces(), [], None
    for _ in range(3):
        page = await workspaces.list(ADMIN, None, after, 1)
        seen, after = [*seen, *((item.tenant, item.name) for item in page.items)], page.next
    assert (seen, after) == ([("a", "one"), ("a", "two"), ("b", "one")], None)
    assert len((await workspaces.list(ADA, None, None, 9)).items) == 2
    assert (await workspaces.list(ADA, "b", None, 9)).items == []


async def test_who_may_delete(shelf):
    await shelf.use("one")
    await shelf.use("two")
    await shelf.use("theirs", tenant="b")
    workspaces = shelf.workspaces()
    with pytest.raises(NotFound):
        await workspaces.delete(ADA, "theirs", "b")
    with pytest.raises(Forbidden):
        await workspaces.delete(ADA.model_copy(update={"name": "bob"}), "one", None)
    with pytest.raises(NotFound):
        await workspaces.delete(ADA.model_copy(update={"name": "Bob"}), "one", None)
    await workspaces.delete(ADA, "one", None)
    await workspaces.delete(Principal(name="eve", role=Role.APPROVER, tenant="a"), "two", None)
    await workspaces.delete(ADMIN, "theirs", "b")
    assert (shelf.deleted, await shelf.listed()) == (["one", "two", "theirs"], {})


async def test_a_workspace_with_an_open_session_is_never_deleted(shelf):
    await shelf.open("busy", fresh=True)
    await shelf.age(days=1000)
    with pytest.raises(Conflict, match="1 open session"):
        await shelf.workspaces().delete(ADMIN, "busy", "a")
    await shelf.workspaces().delete_expired()
    busy = (await shelf.listed())["busy"]
    assert (shelf.deleted, busy.open_sessions, busy.expires_at) == ([], 1, None)


async def test_fresh_workspaces_expire_and_named_ones_only_if_the_operator_says_so(shelf):
    await shelf.use("fresh", fresh=True)
    await shelf.use("named")
    await shelf.age(days=6)
    await shelf.workspaces().delete_expired()
    fresh, named = (await shelf.listed()).values()
    assert (fresh.expires_at - fresh.last_used_at, named.expires_at) == (timedelta(days=7), None)
    await shelf.age(days=1000)
    await shelf.workspaces().delete_expired()
    assert shelf.deleted == ["fresh"]
    await shelf.workspaces(named_retention_s=3600).delete_expired()
    assert shelf.deleted == ["fresh", "named"]


async def test_no_session_opens_until_a_failed_deletion_is_finished(shelf):
    async def fail(workspace):
        raise Unavailable("The engine is away.")

    await shelf.use("doomed")
    with pytest.raises(Unavailable):
        await shelf.workspaces(fail).delete(ADA, "doomed", None)
    with pytest.raises(Conflict, match="being deleted"):
        await shelf.open("doomed")
    await shelf.workspaces().delete_expired()
    assert shelf.deleted == ["doomed"]
    await shelf.open("doomed")


async def test_of_an_opening_and_a_deletion_at_once_the_session_never_loses_its_files(shelf):
    for turn in range(20):
        name = f"raced{turn}"
        await shelf.use(name)

        async def open_soon(name=name, turn=turn):
            await asyncio.sleep(turn / 4000)
            return await shelf.open(name)

        async def delete_files(workspace):
            assert all(each.workspace != workspace for each in shelf.registry.open.values())

        deleting = shelf.workspaces(delete_files).delete(ADA, name, None)
        results = await asyncio.gather(deleting, open_soon(), return_exceptions=True)
        errors = [type(each) for each in results if isinstance(each, Exception)]
        assert errors in ([], [Conflict]), results
