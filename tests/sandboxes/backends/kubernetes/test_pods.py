"""What is particular to a sandbox that is a pod, through a gateway with the chart's rights."""

import json
import secrets
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gateway.core.sessions import Workspace
from gateway.sandboxes.backends.kubernetes import manifests
from tests.support.changes import diff, undone
from tests.support.copies import read, write
from tests.support.gateway import eventually
from tests.support.images import ensure_image
from tests.support.sandboxes import open_session, output, python, ran, script

pytestmark = pytest.mark.extended

# Each way to the channel that exists in the pod, and how a command fares with it.
WAYS_TO_THE_CHANNEL = """
import json, os, socket

def outcome(attempt, *arguments):
    try:
        attempt(*arguments)
    except OSError as error:
        return type(error).__name__
    return "open"

print(json.dumps({
    "runner's input": outcome(os.open, "/proc/1/fd/0", os.O_WRONLY),
    "runner's output": outcome(os.open, "/proc/1/fd/1", os.O_WRONLY),
    "runner's memory": outcome(os.open, "/proc/1/mem", os.O_RDONLY),
    "runner's address": outcome(socket.socket(socket.AF_UNIX).connect, "\\0callgate-runner"),
    "gateway's door": outcome(socket.socket(socket.AF_UNIX).connect, "/channel/door"),
}))
"""


@pytest.fixture(scope="module")
def session(gateway):
    session = open_session(gateway, "Edit(/lock)", "Edit(~/.bashrc)")
    output(session, "true")
    return session


@pytest.fixture(scope="module", autouse=True)
def filling(gateway):
    """It begins before the other tests, since a claim is measured only now and then."""
    command = "mkdir ~/d; head -c 30M /dev/zero > ~/d/f; chmod 0 ~/d; sleep 100"
    return open_session(gateway, profile="little-disk").bash(command, wait=0)


def test_nothing_of_a_call_reaches_the_nodes_logs_or_the_pods_record(cluster, release, session):
    logged, private = secrets.token_hex(8), secrets.token_hex(8)
    control = ["run", "control", "--restart=Never", f"--image={ensure_image()}"]
    cluster.kubectl("--namespace=default", *control, "--command", "--", "echo", logged)

    result = ran(session.bash(f"echo {private}; echo {private} >&2"))
    assert result["stdout"] == result["stderr"] == f"{private}\n"
    ran(session.call("Write", file_path="note", content=private))
    assert private in ran(session.call("Read", file_path="note"))["content"]
    for place in ("/proc/1/fd/1", "/proc/1/fd/2", "/dev/termination-log", "/root/.termination-log"):
        assert ran(session.bash(script(f"echo {private} > {place}")))["is_error"], place

    eventually(lambda: f"stdout F {logged}" in cluster.node_logs())
    assert private not in cluster.node_logs()
    pod = release.pod_of(session)
    assert private not in json.dumps(pod)
    assert release.kubectl("logs", pod["metadata"]["name"], "--all-containers").stdout == ""


def test_a_command_has_no_way_to_the_channel(release, session):
    assert json.loads(output(session, python(WAYS_TO_THE_CHANNEL))) == {
        "runner's input": "PermissionError",
        "runner's output": "PermissionError",
        "runner's memory": "PermissionError",
        "runner's address": "ConnectionRefusedError",
        "gateway's door": "FileNotFoundError",
    }
    assert "socket:" not in output(session, "ls -l /proc/self/fd/")
    assert set(output(session, "ps -e -o uid=").split()) == {"1000"}

    in_channel = ["exec", release.pod_of(session)["metadata"]["name"], "-c", "channel", "--"]
    control = release.kubectl(*in_channel, "sh", "-c", "test -S /channel/door && id -u")
    assert control.stdout == "1001\n"


def test_a_pod_holds_nothing_that_opens_the_cluster(release, session):
    assert "secrets" not in output(session, "cat /proc/self/mountinfo")
    output(session, "test ! -e /var/run/secrets")
    assert "KUBERNETES" not in output(session, "env")
    volumes = release.pod_of(session)["spec"]["volumes"]
    kinds = {kind for volume in volumes for kind in volume} - {"name"}
    assert kinds == {"persistentVolumeClaim", "emptyDir", "downwardAPI"}


def test_the_init_container_leaves_the_interface_down_for_good(release, session):
    first = release.pod_of(session)["status"]["initContainerStatuses"][0]
    assert (first["name"], first["state"]["terminated"]["exitCode"]) == ("interface-down", 0)
    assert output(session, "cat /sys/class/net/eth0/operstate") == "down"
    raising = (
        "import fcntl, socket, struct; "
        "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'eth0', 1))"
    )
    assert "PermissionError" in ran(session.bash(python(raising)))["stderr"]


def test_an_allowed_host_is_reached_through_the_channel(session):
    class Packages(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(bytes(5_000_000))

    with HTTPServer(("127.0.0.1", 0), Packages) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        fetch = f"curl -fsS http://pkgs.test:{server.server_port}/ | wc -c"
        assert output(session, fetch) == "5000000"


def test_the_session_names_what_a_pod_cannot_enforce(session):
    unenforced = " ".join(session.get()["boundary"]["unenforced"])
    assert "Edit(~/.bashrc)" in unenforced
    assert "Edit(/lock)" not in unenforced


def test_the_runner_stands_in_for_the_process_limit_that_a_pod_lacks(session):
    call = session.bash("for _ in {1..100}; do sleep 60 & done; wait")
    assert "process limit" in ran(call)["content"]


def test_only_a_keeper_mounts_the_workspace_and_it_is_confined_like_a_sandbox(release, session):
    sandbox, keeper = release.pod_of(session), release.keeper_of(session)
    [own] = release.get("pvc", f"callgate.session={session.id}")
    assert claims_in(sandbox) == [own["metadata"]["name"]]
    assert claims_in(keeper) == [release.claim_of(session)["metadata"]["name"]]
    assert own["spec"]["resources"]["requests"]["storage"] == "300Mi"

    look = "cat /sys/class/net/eth0/operstate; id -u; ls /var/run/secrets; touch /opt/x"
    seen = release.kubectl("exec", keeper["metadata"]["name"], "--", "sh", "-c", look, check=False)
    assert seen.stdout.split() == ["down", "1000"]
    assert "Read-only file system" in seen.stderr


def claims_in(pod):
    volumes = (each.get("persistentVolumeClaim") for each in pod["spec"]["volumes"])
    return [each["claimName"] for each in volumes if each]


def test_a_profile_names_a_runtime_class(cluster, release, gateway):
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    cluster.create({**kind, "metadata": {"name": "other"}, "handler": "runc"})
    session = open_session(gateway, profile="other-runtime")
    output(session, "true")
    assert release.pod_of(session)["spec"]["runtimeClassName"] == "other"
    claim = release.claim_of(session)["metadata"]["name"]
    session.end()
    # Its fresh workspace is empty.
    eventually(lambda: claim not in release.kubectl("get", "pvc").stdout)


@pytest.mark.parametrize(
    ("profile", "cause"),
    [("absent-runtime", 'RuntimeClass "absent" not found'), ("misnamed-image", "Not/Lower:Case")],
)
def test_a_pod_that_cannot_start_fails_the_call_with_the_cause(release, gateway, profile, cause):
    session = open_session(gateway, profile=profile)
    reply = session.post("Bash", command="true")
    assert reply.status_code == 503
    assert cause in reply.json()["detail"]
    eventually(lambda: not release.get("pods", f"callgate.session={session.id}"))
    session.end()


def test_a_deleted_pod_or_session_claim_costs_the_workspace_nothing(release, gateway, session):
    base = release.files_of(release.claim_of(session)) / "workspace"
    [own] = release.get("pvc", f"callgate.session={session.id}")

    def delete(*kinds_and_names):
        release.kubectl("delete", "--wait=false", *kinds_and_names)

    call = session.start("echo once >> tally; sleep 400")
    eventually((release.files_of(own) / "workspace/tally").exists)
    pods = (release.pod_of(session), release.keeper_of(session))
    delete(*(f"pod/{each['metadata']['name']}" for each in pods))
    assert gateway.ended(call)["status"] == "needs_review"
    assert output(session, "touch ~/note; cat tally") == "once"
    assert (base / "tally").read_text() == "once\n"

    delete(f"pvc/{own['metadata']['name']}", f"pod/{release.pod_of(session)['metadata']['name']}")
    eventually(lambda: len(gateway.events(event="sandbox.stopped", session_id=session.id)) == 2)
    assert output(session, "test ! -e ~/note && touch more && cat tally") == "once"
    assert {"tally", "more"} <= {path.name for path in base.iterdir()}


def test_a_released_claim_opens_whole_and_each_ending_cleans_up(release, gateway, session):
    gateway_id = release.claim_of(session)["metadata"]["labels"]["callgate.gateway"]
    session, ended = (open_session(gateway, workspace="released") for _ in range(2))
    claim = manifests.claim(gateway_id, Workspace("released", "default"), release.config())
    claim["metadata"]["labels"] |= {f"home.callgate/{each.id}": "" for each in (session, ended)}
    kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    release.cluster.create(kind | claim, "--namespace", release.namespace)

    def stored():
        return release.get("pvc", f"home.callgate/{session.id}")[0]

    eventually(lambda: "volumeName" in stored()["spec"])
    files = release.files_of(stored())
    homes = {f"homes/{each.id}/locked/note": "private" for each in (session, ended)}
    write(files, {"workspace/src/a": "kept", "workspace/.env": "secret", **homes})
    subprocess.run(["chown", "-R", "1000:1000", *files.iterdir()], check=True)
    for note in homes:
        (files / note).parent.chmod(0)

    assert (
        output(session, "cat ~/locked/note; ls -A; echo new > b; cat src/a") == "privatesrc\nkept"
    )
    call = session.bash("rm -r src")
    session.end()
    ended.end()
    eventually(lambda: not release.get("pods,pvc", f"callgate.session={session.id}"))
    eventually(lambda: not release.get("pvc", f"home.callgate/{ended.id}"))
    eventually(lambda: not release.get("pvc", f"notes.callgate/{session.id}"))
    assert [*(files / "homes").iterdir(), *(files / ".callgate/copies").iterdir()] == []

    release.kubectl("delete", "pods", f"--selector=callgate.claim={claim['metadata']['name']}")
    idle = open_session(gateway, workspace="released")
    eventually(lambda: "only while it is in use" in str(idle.get()["boundary"]))
    undone(gateway.approver, call)
    idle.end()
    assert read(files / "workspace") == {"src/a": "kept", ".env": "secret", "b": "new\n"}

    gateway.admin.delete("/v1/workspaces/released").raise_for_status()
    assert diff(gateway.approver, call).status_code == 409
    eventually(lambda: claim["metadata"]["name"] not in release.kubectl("get", "pvc").stdout)


def test_a_session_is_stopped_past_its_disk_limit_though_its_claim_is_unbounded(gateway, filling):
    call = gateway.ended(filling)
    assert call["status"] == "interrupted"
    assert "sandbox.disk_mb" in call["result"]["content"]
