"""`callgate doctor`."""

import asyncio
import tempfile
from pathlib import Path

import typer

from gateway.cli.options import (
    AsJson,
    ConfigFile,
    ImageName,
    PoliciesDir,
    SettingsFiles,
    StateDir,
    Token,
    Url,
    WorkspaceDir,
)
from gateway.cli.output import print_json, print_table, status
from gateway.cli.readiness import follow_findings
from gateway.cli.remote import connect
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.health import Finding
from gateway.core.identity import Role
from gateway.core.values import Page
from gateway.server.config import Config, load_config
from gateway.server.state_dir import StateDirectory


def doctor(
    workspace: WorkspaceDir = None,
    settings: SettingsFiles = None,
    policies: PoliciesDir = None,
    image: ImageName = None,
    config_file: ConfigFile = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Check the engine, OPA, a real sandbox, settings and hooks. Exits 1 if calls cannot run.

    It asks the running gateway. If there is none, or you pass flags that `serve` takes, it starts
    a temporary one.
    """
    config = load_config(
        config_file,
        workspace=workspace,
        settings=settings,
        policies=policies,
        state_dir=state_dir,
        sandbox={"image": image},
    )
    findings = None
    if url or not any((workspace, settings, policies, image, config_file)):
        findings = _ask_gateway(config, url, token)
    if findings is None:
        findings = _try_start(config)
    if as_json:
        print_json(Page(items=findings))
    else:
        rows = ((each.part, status(each.level), each.message) for each in findings)
        print_table(("Part", "State", "Detail"), rows, "")
    raise typer.Exit(any(finding.level == "failure" for finding in findings))


def _ask_gateway(config: Config, url: str | None, token: str | None) -> list[Finding] | None:
    if url is None and StateDirectory(config).address() is None:
        return None
    try:
        with connect(Role.ADMIN, config.state_dir, url, token) as remote:
            return Page[Finding].model_validate(remote.request("GET", "/v1/doctor")).items
    except Unavailable:
        if url:
            raise
        return None


def _try_start(config: Config) -> list[Finding]:
    """Starts a gateway with temporary state, so that no real gateway or audit log is touched."""
    # The server is slow to import, and most commands never need it.
    from gateway.audit.redaction import Redactor
    from gateway.audit.telemetry.logs import configure_logging
    from gateway.server.app import open_gateway
    from gateway.store.database import failures_of
    from gateway.store.engine import database_location

    async def diagnose(temporary: Config) -> list[Finding]:
        redactor = Redactor()
        configure_logging(redactor, None)
        async with open_gateway(temporary, redactor) as services:
            await follow_findings(services.findings, report=False)
            configured = database_location(config.database, config.state_dir)
            return [*await services.diagnose(), *await failures_of(configured)]

    with tempfile.TemporaryDirectory(prefix="callgate-doctor-") as folder:
        tools = config.sandbox.toolchain_folder
        sandbox = {"data_dir": None, "pool_size": 0, "toolchain_dir": tools}
        overrides = {
            "state_dir": Path(folder),
            "database_url": None,
            "sandbox": config.sandbox.model_copy(update=sandbox),
            # A remote OPA may be serving a live gateway, and this would load other policies into
            # it.
            "opa": config.opa.model_copy(update={"url": None}),
        }
        try:
            return asyncio.run(diagnose(config.model_copy(update=overrides)))
        except CallgateError as error:
            return [Finding(part="start", level="failure", message=error.detail)]
