"""schemathesis generates requests from the OpenAPI document, and sends them to a real gateway."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.gateway import CALLGATE, running_gateway

pytestmark = [pytest.mark.extended, pytest.mark.timeout(1200)]

# Whatever is generated, no call reaches a host.
SETTINGS = {
    "permissions": {"deny": ["WebFetch", "RequestNetwork"], "ask": ["Bash(touch held)"]},
    "sandbox": {"network": {"deniedDomains": ["*"]}},
}
# A schema cannot state all that makes a request wrong, such as a tool's input or a rule's syntax.
NOT_CHECKED = "positive_data_acceptance"
CONFIG = """
[dictionaries.tools]
values = ["Bash", "Read", "Write", "Edit", "Glob", "Grep", "ToolSearch", "Skill"]

[parameters]
"query.wait" = 0
"body.tool" = {{ dictionary = "tools", probability = 0.8 }}
{pinned}
"""


@pytest.fixture
def gateway(tmp_path, database_url):
    # The output of a call that waits for approval is followed until it expires.
    config = f'database_url = "{database_url}"\n[approvals]\ntimeout_s = 20\n'
    with running_gateway(tmp_path / "gateway", settings=SETTINGS, config=config, bind=False) as it:
        yield it


def assert_conforms(gateway, folder, role, *options, **ids):
    pinned = "\n".join(f'"path.{name}" = {json.dumps(value)}' for name, value in ids.items())
    (folder / "schemathesis.toml").write_text(CONFIG.format(pinned=pinned))
    command = [
        *(Path(CALLGATE).with_name("schemathesis"), "run", f"{gateway.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {gateway.token(role)}"),
        *("--checks", "all", "--exclude-checks", NOT_CHECKED, "--continue-on-failure"),
        *("--seed", "1", "--max-examples", "30", "--generation-database", "none", "--no-shrink"),
        *(
            "--request-timeout",
            "90",
            "--suppress-health-check",
            "all",
            "--warnings",
            "off",
            *options,
        ),
    ]
    env = {**gateway.env, "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("generated_tars.py"))}
    run = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert "Traceback" not in gateway.stderr


def test_every_operation_keeps_to_the_document(gateway, tmp_path):
    assert_conforms(gateway, tmp_path, "admin")


def test_operations_on_things_that_exist_keep_to_it_too(gateway, tmp_path):
    session = gateway.session()
    assert_conforms(
        gateway,
        tmp_path,
        "admin",
        *("--phases", "examples,coverage,fuzzing", "--include-path-regex", r"_id\}"),
        *("--exclude-operation-id", "end_session", "--exclude-operation-id", "set_mode"),
        session_id=session.id,
        call_id=session.bash("sleep 9", timeout=100)["id"],
        approval_id=session.bash("touch held")["approval_id"],
    )


def test_refusals_of_a_lesser_role_are_in_the_document(gateway, tmp_path):
    assert_conforms(gateway, tmp_path, "approver", "--phases", "fuzzing", "--max-examples", "3")
