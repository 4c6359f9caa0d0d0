"""The chart with its defaults: two replicas of the gateway's image, as pods, on PostgreSQL.

No kube-proxy runs, so the tests talk to the addresses that the Service lists.
"""

import json
import secrets
from contextlib import ExitStack, closing, suppress

import httpx
import pytest

from tests.support.changes import undone
from tests.support.cluster import policies_enforced
from tests.support.deployed import DeployedGateway
from tests.support.gateway import Session, eventually
from tests.support.sandboxes import open_session, output, ran
from tests.support.service_images import gateway_image, postgres_image

pytestmark = pytest.mark.extended

TOKENS = {role: secrets.token_hex() for role in ("agent", "approver", "admin")}
NO_DATES = """package callgate.custom

deny contains "ask a calendar" if {
	some command in input.commands
	command.program == "date"
}
"""


class Deployment(ExitStack):
    def __init__(self, release):
        super().__init__()
        self.release = release
        self._api = self.enter_context(release.cluster.api())

    def kubectl(self, *arguments, **options):
        return self.release.cluster.kubectl("--namespace", self.release.name, *arguments, **options)

    def replicas(self, *, ready):
        """By pod name, those that the Service lists as ready, or as not ready."""
        slices = f"/apis/discovery.k8s.io/v1/namespaces/{self.release.name}/endpointslices"
        return {
            endpoint["targetRef"]["name"]: f"http://{endpoint['addresses'][0]}:{port['port']}"
            for each in self._api.get(slices).json()["items"]
            for endpoint in each["endpoints"] or ()
            for port in each["ports"]
            if endpoint["conditions"]["ready"] == ready
        }

    def both(self, *, ready):
        eventually(lambda: len(self.replicas(ready=ready)) == 2, 240)
        return {
            name: self.enter_context(closing(DeployedGateway(url, TOKENS)))
            for name, url in self.replicas(ready=ready).items()
        }

    def start_database(self):
        password = secrets.token_hex()
        variables = [f"--env=POSTGRES_{name}=callgate" for name in ("USER", "DB")]
        variables += [f"--env=POSTGRES_PASSWORD={password}"]
        self.kubectl("run", "postgres", f"--image={postgres_image()}", *variables)
        self.kubectl("wait", "pod/postgres", "--for=condition=Ready", "--timeout=200s")
        answers = ["exec", "postgres", "--", "pg_isready", "--host=127.0.0.1", "-U", "callgate"]
        eventually(lambda: self.kubectl(*answers, check=False).returncode == 0)
        address = self.kubectl("get", "pod/postgres", "--output=jsonpath={.status.podIP}").stdout
        return f"postgresql://callgate:{password}@{address}/callgate"


@pytest.fixture(scope="module")
def deployment(cluster):
    with Deployment(cluster.install()) as deployment:
        release = deployment.release
        keys = {f"{role}_token": token for role, token in TOKENS.items()}
        keys |= {"database_url": deployment.start_database(), "audit_key": secrets.token_hex()}
        literals = [f"--from-literal={key}={value}" for key, value in keys.items()]
        deployment.kubectl("create", "secret", "generic", "secrets", *literals)
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        deployment.kubectl("label", "namespace", release.name, restricted)
        release.upgrade(
            image=gateway_image(),
            replicas=2,
            # The node has few cores to promise.
            resources={"requests": {"cpu": "10m"}},
            config="sandbox.kubernetes.cpu_request = 0.01",
            settings={"permissions": {"deny": ["Bash(uname:*)"]}},
            policies={"dates.rego": NO_DATES},
        )
        try:
            yield deployment
        finally:
            print(deployment.kubectl("logs", "--selector=app.kubernetes.io/name=callgate").stdout)
            deployment.kubectl("delete", "namespace", release.name, "--wait=false")


class TestWhereNetworkPolicyIsIgnored:
    def test_no_replica_is_ready_and_no_call_runs(self, deployment):
        replicas = deployment.both(ready=False)
        for gateway in replicas.values():
            eventually(lambda gateway=gateway: is_alive(gateway))
            reply = open_session(gateway).post("Bash", command="true")
            assert reply.status_code == 503
            assert "reached the gateway's probe listener" in reply.json()["detail"]
            assert "isolation" in gateway.agent.get("/readyz").json()["detail"]

        name = next(iter(replicas))
        doctor = deployment.kubectl("exec", name, "--", "callgate", "doctor", "--json", check=False)
        findings = {each["part"]: each for each in json.loads(doctor.stdout)["items"]}
        assert "interface-down" in findings["isolation"]["message"]
        assert deployment.replicas(ready=True) == {}
        assert deployment.release.get("pods", "callgate.role=sandbox") == []


class TestWhereItIsEnforced:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def enforced(cls, deployment):
        with policies_enforced(deployment.release):
            yield

    def test_either_replica_serves_a_session_under_the_charts_rules(self, deployment):
        one, other = deployment.both(ready=True).values()
        session = one.session()
        call = other.approve(session.bash("touch made && ls"))
        assert (ran(call)["stdout"], call["effects"]["state"]) == ("made\n", "applied")

        relayed = Session(other, other.agent, session.id)
        assert output(relayed, "ls") == "made"
        undone(other.approver, call)
        assert output(session, "ls") == ""
        assert "ask a calendar" in relayed.bash("date")["decision"]["reason"]
        assert relayed.bash("uname -a")["status"] == "denied"
        assert deployment.release.pod_of(session)["status"]["phase"] == "Running"

    def test_a_call_outlives_the_pod_of_the_replica_that_started_it(self, deployment):
        (name, owner), (_, other) = deployment.both(ready=True).items()
        session = open_session(owner)
        call = session.start("echo x >> tally; until [ -e go ]; do sleep 0.1; done; echo finished")
        eventually(lambda: not ran(session.bash("test -e tally"))["is_error"])

        deployment.kubectl("delete", "pod", name, "--grace-period=1")

        taken_over = Session(other, other.agent, session.id)
        eventually(lambda: taken_over.post("Bash", command="touch go").status_code == 200)
        assert ran(other.ended(call))["stdout"] == "finished\n"
        assert output(taken_over, "cat tally") == "x"

    def test_broken_rules_halt_a_rollout_while_the_old_replicas_serve(self, deployment):
        serving = deployment.both(ready=True)
        deployment.release.upgrade(policies={"dates.rego": "package callgate.custom\n\ndeny if {"})

        [newcomer] = eventually(lambda: deployment.replicas(ready=False))
        eventually(lambda: "dates.rego" in deployment.kubectl("logs", newcomer, check=False).stdout)
        assert deployment.replicas(ready=True).keys() == serving.keys()
        in_pod = ["exec", next(iter(serving)), "--", "callgate", "exec"]
        assert deployment.kubectl(*in_pod, "pwd").stdout == "/workspace\n"
        assert "ask a calendar" in deployment.kubectl(*in_pod, "date", check=False).stderr


def is_alive(gateway):
    with suppress(httpx.TransportError):
        return gateway.agent.get("/healthz").is_success
