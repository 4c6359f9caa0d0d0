"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI

from gateway.server.api import (
    approvals,
    audit,
    calls,
    changes,
    health,
    mcp,
    people,
    ports,
    protected_resource,
    sessions,
    shadow,
    tokens,
    workspaces,
)
from gateway.server.api.problems import answer_with_problems
from gateway.server.api.reservations import Reservations
from gateway.server.api.services import Services

_DESCRIPTION = (
    "Open a session, then send it each tool call. A call is judged by hooks, settings, the mode "
    "and, if need be, a person; it then runs in the session's container. "
    "Errors are RFC 9457 problems. Lists are `{items, next}`."
)


def create_application(services: Services) -> FastAPI:
    app = FastAPI(
        title="Callgate",
        version=version("callgate"),
        description=_DESCRIPTION,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        # Calls create their own trace spans, which contain no request body.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.services = services
    answer_with_problems(app)
    app.add_middleware(Reservations)
    # Routes are tried in order, so the busiest comes first.
    for module in (calls, sessions, approvals, changes, tokens, workspaces, ports, audit, health):
        app.include_router(module.router)
    app.include_router(people.router)
    app.include_router(protected_resource.router)
    app.include_router(shadow.router)
    app.include_router(health.probes)
    app.include_router(audit.scrapes)
    app.router.routes.append(mcp.route)
    return app
