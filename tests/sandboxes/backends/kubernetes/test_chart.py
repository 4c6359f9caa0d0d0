"""What the chart lets the gateway's service account do, and what it refuses an operator."""

import copy
import json

import pytest

from gateway.core.sessions import Workspace
from gateway.sandboxes.backends.base import ContainerSpec, Mount, User
from gateway.sandboxes.backends.kubernetes.manifests import claim, sandbox_pod
from tests.support.cluster import CHART
from tests.support.gateway import eventually

pytestmark = pytest.mark.extended

REQUIRED = "image=gateway,sandbox.image=sandbox,secretName=secrets"
SANDBOX = ("containers", 1, "securityContext")
# Where in a sandbox pod's spec, and what goes there.
LOOSENINGS = {
    "the node's network": (("hostNetwork",), True),
    "the node's processes": (("hostPID",), True),
    "a folder of the node": (("volumes", 0), {"name": "tmp", "hostPath": {"path": "/tmp"}}),
    "root": (("securityContext", "runAsNonRoot"), False),
    "root in one container": ((*SANDBOX, "runAsNonRoot"), False),
    "no seccomp": ((*SANDBOX, "seccompProfile"), {"type": "Unconfined"}),
    "escalation": ((*SANDBOX, "allowPrivilegeEscalation"), True),
    "a capability": ((*SANDBOX, "capabilities", "add"), ["NET_ADMIN"]),
    "a stronger init container": (
        ("initContainers", 0, "securityContext", "capabilities", "add"),
        ["NET_ADMIN", "SYS_ADMIN"],
    ),
}


@pytest.fixture(scope="module", params=["network-policy", "interface-down"])
def admits(request, cluster):
    """Asks as the gateway whether a sandbox pod with one change would be taken. None is made."""
    release = cluster.install(sandbox={"isolation": request.param})
    mounts = [Mount("claim/workspace", "/workspace", read_only=False)]
    spec = ContainerSpec("trial", {}, User(1000, 1000), mounts, release.config())
    pod = sandbox_pod(spec, interface_down=request.param == "interface-down")

    def admits(path=("hostname",), value="sandbox"):
        changed = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(pod)}
        place = changed["spec"]
        for step in path[:-1]:
            place = place[step]
        place[path[-1]] = value
        reply = api.post(f"/api/v1/namespaces/{release.namespace}/pods?dryRun=All", json=changed)
        refused = "violates PodSecurity" in reply.text or "AdmissionPolicy" in reply.text
        assert refused or reply.is_success, reply.text
        return not refused

    with cluster.api(release.kubeconfig) as api:
        # An admission policy takes a moment to apply.
        eventually(lambda: not admits(("hostIPC",), True))
        yield admits


def test_the_namespace_admits_a_sandbox_and_nothing_looser(admits):
    assert admits()
    assert [name for name, change in LOOSENINGS.items() if admits(*change)] == []


def test_the_gateway_has_rights_over_sandboxes_and_claims_alone(cluster, release):
    def rights(namespace):
        kind = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
        answer = cluster.create(
            {**kind, "spec": {"namespace": namespace}},
            "--validate=false",
            "--output=jsonpath={.status.resourceRules}",
            kubeconfig=release.kubeconfig,
        )
        return {
            resource: set(rule["verbs"])
            for rule in json.loads(answer.stdout)
            for resource in rule["resources"]
            if not resource.startswith("selfsubject")
        }

    assert rights(release.namespace) == {
        "pods": {"create", "get", "list", "watch", "delete"},
        "pods/exec": {"create", "get"},
        "persistentvolumeclaims": {"create", "list", "patch", "delete"},
    }
    assert rights(release.name) == rights("kube-system") == {}


def test_the_chart_passes_helms_lint(cluster):
    assert "0 chart(s) failed" in cluster.helm("lint", "--strict", CHART, "--set", REQUIRED).stdout


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("secretName=", "secretName is required"),
        ("sandbox.image=", "sandbox.image is required"),
        ("sandbox.namespace=own", "must differ from the release's"),
        ("sandbox.isolation=none", "isolation"),
        ("replica=3", "replica"),
    ],
)
def test_a_mistaken_value_is_named(cluster, mistake, complaint):
    values = ["--set", REQUIRED, "--set", mistake]
    refusal = cluster.helm("template", CHART, "--namespace=own", *values, check=False)
    assert refusal.returncode != 0
    assert complaint in refusal.stderr


def test_uninstalling_keeps_the_workspaces_and_a_new_install_takes_them_up(cluster):
    release = cluster.install(sandbox={"isolation": "interface-down"})
    wanted = claim("gw", Workspace("kept", "default"), release.config())
    kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    cluster.create({**kind, **wanted}, "--namespace", release.namespace)
    [before] = release.get("pvc")

    cluster.helm("uninstall", release.name, "--namespace", release.name)
    assert [each["metadata"]["name"] for each in release.get("networkpolicies")] == [
        f"{release.name}-deny-all"
    ]
    release.upgrade()
    [after] = release.get("pvc")
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert "deletionTimestamp" not in after["metadata"]
