"""compose.yaml, run by the real Compose on this machine's engine."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import closing

import docker
import httpx
import psycopg
import pytest
import yaml

from gateway.policy.opa.programs import PINNED
from tests.support.conda import conda_prefix
from tests.support.deployed import DeployedGateway
from tests.support.gateway import eventually
from tests.support.images import ensure_image
from tests.support.ports import free_port
from tests.support.sandboxes import open_session, output, ran, script
from tests.support.service_images import ROOT, opa_image, postgres_image, python_image

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

SERVICES = ("gateway", "opa", "postgres")
SECRETS = {
    "POSTGRES_PASSWORD": f"p@ss/w:rd#%{secrets.token_hex(8)}",
    "OPA_TOKEN": secrets.token_hex(),
}
NO_DATES = """package callgate.custom

deny contains "ask a calendar" if {
	some command in input.commands
	command.program == "date"
}
"""


class Project:
    """A copy of the files that an operator would edit."""

    def __init__(self, folder, **variables):
        self.folder = folder
        self.config = folder / "deploy/config"
        self._name = f"callgate-test-{secrets.token_hex(4)}"
        self._program = next(conda_prefix("docker-compose", "2").rglob("docker-compose"))
        shutil.copy(ROOT / "compose.yaml", folder)
        shutil.copytree(ROOT / "deploy", folder / "deploy")
        lines = [f"{name}='{value}'\n" for name, value in variables.items()]
        (folder / ".env").write_text("".join(lines))

    def compose(self, *arguments, check=True):
        kept = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST") if name in os.environ}
        done = subprocess.run(
            [self._program, "--project-name", self._name, *arguments],
            cwd=self.folder,
            # The classic builder, which has these layers already.
            env={**kept, "HOME": self.folder, "DOCKER_BUILDKIT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not (check and done.returncode), done.stderr + self.logs()
        return done

    def logs(self):
        return self.compose("logs", "--tail=30", check=False).stdout

    def up(self, *flags):
        self.compose("up", "--wait", "--wait-timeout=240", "--pull=never", *flags)

    def in_gateway(self, *command):
        return self.compose("exec", "-T", "gateway", *command).stdout.strip()

    def container(self, service):
        with closing(docker.from_env(version="auto")) as engine:
            return engine.api.inspect_container(self.compose("ps", "-qa", service).stdout.strip())

    def address(self, service):
        [network] = self.container(service)["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")
    project = Project(
        folder,
        **SECRETS,
        GATEWAY_PORT=free_port(),
        SANDBOX_DATA_DIR=folder / "sandboxes",
        GATEWAY_IMAGE="callgate-test-compose:local",
        PYTHON_IMAGE=python_image(),
        OPA_IMAGE=opa_image(),
        POSTGRES_IMAGE=postgres_image(),
        SANDBOX_IMAGE=ensure_image(),
    )
    bound = folder / "bound"
    bound.mkdir()
    service = {
        "build": {"context": str(ROOT), "network": "host"},
        "environment": {"CALLGATE_WORKSPACES__BOUND__PATH": str(bound)},
        "volumes": [f"{bound}:{bound}"],
    }
    (folder / "compose.override.yaml").write_text(json.dumps({"services": {"gateway": service}}))
    try:
        project.up("--build")
        yield project
    finally:
        project.compose("down", "--volumes")


@pytest.fixture(scope="module")
def gateway(project):
    address = project.compose("port", "gateway", "8750").stdout.strip()
    tokens = {
        role: project.in_gateway("cat", f"/var/lib/callgate/state/{role}_token")
        for role in ("agent", "approver", "admin")
    }
    with closing(DeployedGateway(f"http://{address}", tokens)) as gateway:
        yield gateway


@pytest.mark.parametrize("missing", SECRETS)
def test_it_does_not_start_without_a_secret(tmp_path, missing):
    refusal = Project(tmp_path, **SECRETS | {missing: ""}).compose("config", check=False)
    assert refusal.returncode != 0
    assert missing in refusal.stderr
    assert "docs/compose.md" in refusal.stderr


def test_the_default_opa_is_the_version_that_checks_the_policies():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert f"/opa:{PINNED['opa']}-" in services["opa"]["image"]


def test_all_are_healthy_and_only_the_gateway_is_published(project):
    containers = {service: project.container(service) for service in SERVICES}
    assert {each["State"]["Health"]["Status"] for each in containers.values()} == {"healthy"}
    published = [
        (service, port, binding["HostIp"])
        for service, each in containers.items()
        for port, bindings in each["NetworkSettings"]["Ports"].items()
        for binding in bindings or ()
    ]
    assert published == [("gateway", "8750/tcp", "127.0.0.1")]


def test_opa_and_postgresql_want_their_secrets(project):
    policies = f"http://{project.address('opa')}:8181/v1/policies"
    with httpx.Client(trust_env=False) as client:
        assert client.get(policies).status_code == 401
        assert client.get(policies, headers={"Authorization": "Bearer other"}).status_code == 401
        loaded = client.get(policies, headers={"Authorization": f"Bearer {SECRETS['OPA_TOKEN']}"})
    assert "callgate.custom" in loaded.text

    database = {"host": project.address("postgres"), "user": "callgate", "connect_timeout": 30}
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(**database, password="other")
    with psycopg.connect(**database, password=SECRETS["POSTGRES_PASSWORD"]) as connection:
        assert connection.execute("SELECT count(*) FROM alembic_version").fetchone() == (1,)


def test_an_approved_call_runs_in_a_sandbox(gateway):
    session = gateway.session()
    call = gateway.approve(session.bash("touch made && ls && id -un"))
    assert ran(call)["stdout"].split() == ["made", "agent"]
    session.end()


def test_a_bound_folder_is_written_as_its_owner_and_its_secrets_are_masked(project, gateway):
    bound = project.folder / "bound"
    (bound / ".env").write_text("hunter2")
    os.chown(bound, 1234, 1234)
    bound.chmod(0o700)
    session = open_session(gateway, workspace="bound")
    output(session, "touch made")
    assert (bound / "made").stat().st_uid == 1234
    assert session.get()["boundary"]["masked"] == ["/workspace/.env"]
    assert "hunter2" not in ran(session.bash(script("cat .env")))["content"]
    session.end()


def test_the_command_line_works_inside_the_gateway(project):
    findings = json.loads(project.in_gateway("callgate", "doctor", "--json"))["items"]
    assert {"sandbox", "session"} <= {each["part"] for each in findings if each["level"] == "ok"}
    assert project.in_gateway("callgate", "exec", "pwd") == "/workspace"


def test_edits_to_policies_and_settings_take_effect_while_it_runs(project, gateway):
    session = open_session(gateway)

    def verdicts():
        return [session.check("Bash", command=each)["verdict"] for each in ("date", "uname")]

    assert verdicts() == ["allow", "allow"]
    (project.config / "policies/dates.rego").write_text(NO_DATES)
    eventually(lambda: verdicts() == ["deny", "allow"])

    settings = json.loads((project.config / "settings.json").read_text())
    settings["permissions"]["deny"].append("Bash(uname)")
    (project.config / "draft").write_text(json.dumps(settings))
    (project.config / "draft").replace(project.config / "settings.json")
    eventually(lambda: verdicts() == ["deny", "deny"])
    session.end()


def test_nothing_runs_while_opa_is_down_and_it_is_filled_again(project, gateway):
    session = open_session(gateway)
    project.compose("stop", "opa")
    assert session.post("Bash", command="touch unjudged").status_code == 503
    project.compose("start", "opa")
    gateway.wait_until_ready()
    assert output(session, "ls") == ""
    assert session.bash("git commit --no-verify")["status"] == "denied"
    session.end()


def test_tokens_receipts_files_and_the_record_outlast_the_containers(project, gateway):
    session = open_session(gateway, workspace="kept")
    first = session.bash("echo once >> tally", key="before-down")
    project.compose("down")
    project.up()
    again = session.bash("echo once >> tally", key="before-down")
    assert (again["id"], again["replayed"]) == (first["id"], True)
    assert output(session, "cat tally") == "once"
    project.in_gateway("callgate", "audit", "verify")
    session.end()
