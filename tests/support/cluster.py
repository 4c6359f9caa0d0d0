"""A real Kubernetes from scripts/cluster, and the chart installed in it.

Every client here is given the cluster's own kubeconfig, and runs in the cluster's network, which
has no way out.
"""

import ctypes
import json
import os
import secrets
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from gateway.sandboxes.config import SandboxConfig
from tests.support.gateway import eventually
from tests.support.images import ensure_image
from tests.support.service_images import gateway_image

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/callgate"
NODE_ADDRESS = "10.213.0.1"
_CLONE_NEWNET = 0x40000000
# Says where the cluster is, and keeps it for as long as the tests' end of its stdin is open.
_HOLDER = "import json, os; print(json.dumps([os.getpid(), dict(os.environ)]), flush=True); input()"


class Cluster:
    def __init__(self, pid, environment):
        self.folder = Path(environment["CLUSTER_DIR"])
        self.kubeconfig = self.folder / "admin.kubeconfig"
        self._network = f"/proc/{pid}/ns/net"
        self._environment = environment

    @contextmanager
    def entered(self):
        """This thread, and the threads and processes that it starts, join the cluster's network."""
        with open("/proc/thread-self/ns/net") as outside, open(self._network) as inside:
            _set_network(inside)
            try:
                yield self
            finally:
                _set_network(outside)

    def run(self, *command, stdin="", check=True):
        inside = ["nsenter", f"--net={self._network}", *map(str, command)]
        done = subprocess.run(
            inside,
            input=stdin,
            env=self._environment,
            capture_output=True,
            errors="replace",
            timeout=280,
        )
        assert not (check and done.returncode), done.stderr
        return done

    def kubectl(self, *arguments, kubeconfig=None, **options):
        named = kubeconfig or self.kubeconfig
        return self.run("kubectl", "--kubeconfig", named, *arguments, **options)

    def helm(self, *arguments, **options):
        return self.run("helm", "--kubeconfig", self.kubeconfig, *arguments, **options)

    def load(self, *images):
        self.run(self.folder / "load", *images)

    def create(self, manifest, *arguments, **options):
        return self.kubectl(
            "create", "--filename=-", *arguments, stdin=json.dumps(manifest), **options
        )

    def api(self, kubeconfig=None):
        """A client, by default the administrator's, for many requests: kubectl is slow to start."""
        named = kubeconfig or self.kubeconfig
        token = yaml.safe_load(named.read_text())["users"][0]["user"]["token"]
        return httpx.Client(
            base_url=f"https://{NODE_ADDRESS}",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=self.folder / "cluster.crt"),
            trust_env=False,
            timeout=60,
        )

    def node_logs(self):
        """Everything that containers and the node's own programs have logged."""
        files = [*(self.folder / "private/var/log/pods").rglob("*.log"), *self.folder.glob("*.log")]
        return self.run("cat", *files, check=False).stdout

    def install(self, **values):
        """With no replicas unless asked, since most tests run the gateway as a process."""
        release = Release(self, f"gate-{secrets.token_hex(3)}")
        release.upgrade(**values)
        release.wait_for_its_namespace()
        return release


class Release:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.namespace = f"{name}-sandboxes"
        self.kubeconfig = cluster.folder / f"{name}.kubeconfig"
        self.values = {"image": "unused", "secretName": "secrets", "replicas": 0, "sandbox": {}}

    def upgrade(self, sandbox=None, **values):
        sandbox = {"image": ensure_image(), **self.values["sandbox"], **(sandbox or {})}
        self.values |= {**values, "sandbox": sandbox}
        where = ["--namespace", self.name, "--create-namespace"]
        command = ["upgrade", "--install", self.name, CHART, *where, "--values", "-"]
        self.cluster.helm(*command, stdin=json.dumps(self.values))

    def wait_for_its_namespace(self):
        """Also writes a kubeconfig that has the rights of the chart's service account alone."""
        making = ["--namespace", self.name, "create", "token", self.name, "--duration", "3h"]
        token = self.cluster.kubectl(*making).stdout.strip()
        config = yaml.safe_load(self.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        self.kubeconfig.write_text(yaml.safe_dump(config))
        eventually(lambda: self.get("serviceaccounts"))

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace", self.namespace, *arguments, **options)

    def get(self, kind, selector=""):
        found = self.kubectl("get", kind, "--selector", selector, "--output", "json")
        return json.loads(found.stdout)["items"]

    def pod_of(self, session):
        pods = self.get("pods", f"callgate.session={session.id}")
        [pod] = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
        return pod

    def keeper_of(self, session):
        claim = self.claim_of(session)["metadata"]["name"]
        [pod] = self.get("pods", f"callgate.claim={claim},callgate.role=keeper")
        return pod

    def claim_of(self, session):
        """Its workspace's."""
        [claim] = self.get("pvc", f"notes.callgate/{session.id}")
        return claim

    def files_of(self, claim):
        return self.cluster.folder / "volumes" / claim["spec"]["volumeName"]

    def sandbox_section(self, kubernetes=None, **sandbox):
        cluster = {
            "kubeconfig": str(self.kubeconfig),
            "namespace": self.namespace,
            "keeper_image": gateway_image(),
            "isolation": self.values["sandbox"].get("isolation", "network-policy"),
            # The node has few cores to promise.
            "cpu_request": 0.01,
            **(kubernetes or {}),
        }
        return {"backend": "kubernetes", "image": ensure_image(), **sandbox, "kubernetes": cluster}

    def config(self, **changes):
        return SandboxConfig(**self.sandbox_section(**changes))

    def gateway_options(self, **changes):
        return {
            "bind": False,
            "env": {"CALLGATE_SANDBOX": json.dumps(self.sandbox_section(**changes))},
        }


@contextmanager
def policies_enforced(release):
    """Stands in for a network plugin, and like some real ones it acts only once a pod has started.

    A pod that egress policies select, with no rule among them, loses its route for good.
    """
    stop, cut_off = threading.Event(), set()
    namespace = f"namespaces/{release.namespace}"

    def enforce(api):
        policies = api.get(f"/apis/networking.k8s.io/v1/{namespace}/networkpolicies").json()
        for pod in api.get(f"/api/v1/{namespace}/pods").json()["items"]:
            address, labels = pod["status"].get("podIP"), pod["metadata"]["labels"].items()
            egress = [
                spec.get("egress")
                for spec in (each["spec"] for each in policies["items"])
                if "Egress" in spec["policyTypes"]
                and spec["podSelector"].get("matchLabels", {}).items() <= labels
            ]
            if address and address not in cut_off and egress and not any(egress):
                release.cluster.run("ip", "route", "replace", "blackhole", address)
                cut_off.add(address)

    def keep_enforcing():
        with release.cluster.entered(), release.cluster.api() as api:
            while not stop.wait(0.2):
                enforce(api)

    with ThreadPoolExecutor(1) as thread:
        enforcing = thread.submit(keep_enforcing)
        try:
            yield
        finally:
            stop.set()
            enforcing.result()


@contextmanager
def running_cluster(*builders):
    """Each builder returns an image to load, besides the sandbox's and the gateway's."""
    command = [ROOT / "scripts/cluster", sys.executable, "-c", _HOLDER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
        images = [build() for build in (ensure_image, gateway_image, *builders)]
        whereabouts = script.stdout.readline()
        assert whereabouts, "scripts/cluster failed: see its output"
        try:
            cluster = Cluster(*json.loads(whereabouts))
            cluster.load(*images)
            yield cluster
        finally:
            script.communicate(b"\n", timeout=120)


def _set_network(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
