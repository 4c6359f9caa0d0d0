"""Runs the operator's Rego tests against the same bundle that the gateway would load."""

import base64
import json
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from gateway.core.errors import ConfigError
from gateway.core.values import Frozen, JsonObject
from gateway.policy.opa.bundle import OPERATOR, Bundle, staged
from gateway.policy.opa.lint.linter import Linter
from gateway.policy.opa.programs import find_opa, run_opa


class PolicyTest(Frozen):
    name: str
    place: str
    outcome: Literal["passed", "failed", "skipped"]
    # The expression that did not hold, or the error.
    problem: str | None = None
    printed: str = ""


class PolicyReport(Frozen):
    policy_revision: str
    tests: tuple[PolicyTest, ...]
    warnings: tuple[str, ...]


async def run_policy_tests(
    folder: Path,
    allowed_builtins: Collection[str] = (),
    only: str | None = None,
    *,
    remote_data: bool = False,
) -> PolicyReport:
    """Raises ConfigError for whatever would stop the gateway, and for a test that is broken."""
    linted = await Linter(allowed_builtins, remote_data=remote_data).lint(folder)
    bundle = linted.bundle
    tests = {f"{OPERATOR}/{name}": text for name, text in bundle.operator.tests.items()}
    options = ("--format=json", "--verbose", "--explain=fails", f"--run={only or ''}")
    async with staged(bundle.files() | tests, None) as scratch:
        ran = await run_opa(await find_opa(), "test", *options, ".", cwd=scratch)
    try:
        results = json.loads(ran.stdout) or []
    except ValueError:
        raise ConfigError(bundle.with_real_paths((ran.stderr or ran.stdout).strip())) from None
    return PolicyReport(
        policy_revision=bundle.revision,
        tests=tuple(_read_result(result, bundle, tests) for result in results),
        warnings=linted.warnings,
    )


def _read_result(result: JsonObject, bundle: Bundle, tests: dict[str, str]) -> PolicyTest:
    location, problem = result["location"], None
    outcome: Literal["passed", "failed", "skipped"] = "skipped" if result.get("skip") else "passed"
    if error := result.get("error"):
        outcome, problem = "failed", error.get("message", "the test could not be evaluated")
        location = error.get("location") or location
    elif result.get("fail"):
        location = _last_failure(result) or location
        lines = (tests | dict(bundle.modules))[location["file"]].split("\n")
        outcome, problem = "failed", lines[location["row"] - 1].strip()
    return PolicyTest(
        name=result["name"],
        place=bundle.with_real_paths(f"{location['file']}:{location['row']}"),
        outcome=outcome,
        problem=problem,
        printed=base64.b64decode(result.get("output", "")).decode(errors="replace"),
    )


def _last_failure(result: JsonObject) -> JsonObject | None:
    """The location of the last line in the test's own body at which an expression failed."""
    trace = result.get("trace") or []
    bodies = {event["QueryID"] for event in trace if event.get("ParentID") == 0} - {0}
    failures = [
        event["Location"]
        for event in trace
        if event["Op"] == "Fail" and event["QueryID"] in bodies and event.get("Location")
    ]
    return max(failures, key=lambda location: location["row"], default=None)
