"""Liveness and readiness probes, which need no token, and the full diagnosis for admins."""

from fastapi import APIRouter, Request

from gateway.core.errors import Unavailable
from gateway.core.health import Finding
from gateway.core.values import Page
from gateway.server.api.auth import AsAdmin, guarded_router
from gateway.server.api.problems import documented
from gateway.server.api.services import services_of

probes = APIRouter(tags=["Health"])
router = guarded_router("Health")


@probes.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@probes.get("/readyz", responses=documented(503))
async def ready(request: Request) -> dict[str, str | list[str]]:
    """200 once calls can run: the database and OPA are up, and a confined sandbox can start."""
    findings = await services_of(request).findings()
    # Only the components' names, since no token is needed and a message may reveal paths or rules.
    if failing := sorted({finding.part for finding in findings if finding.level == "failure"}):
        raise Unavailable(f"Not ready: {', '.join(failing)}. `callgate doctor` says more.")
    ignored = [name for finding in findings for name in finding.ignored_limits]
    return {"status": "ready", **({"ignored_limits": ignored} if ignored else {})}


@router.get("/health")
async def health(caller: AsAdmin) -> Page[Finding]:
    """The findings behind `/readyz`, with their messages. Unlike `/doctor` it opens no session."""
    return Page(items=await caller.services.findings())


@router.get("/doctor")
async def diagnose(caller: AsAdmin) -> Page[Finding]:
    return Page(items=await caller.services.diagnose())
