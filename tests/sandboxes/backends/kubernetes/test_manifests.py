"""What a one-node cluster cannot show: where pods may go, and which ones replicas share."""

import subprocess

import pytest
from pydantic import ValidationError

from gateway.sandboxes.backends.kubernetes.manifests import (
    FROM_THE_IMAGE,
    for_any_claim,
    keeper_pod,
)
from gateway.sandboxes.config import SandboxConfig


def config(runtime=None, **kubernetes):
    cluster = {"keeper_image": "gateway:1", **kubernetes}
    return SandboxConfig(backend="kubernetes", image="sandbox", runtime=runtime, kubernetes=cluster)


def keeper(config, uid="1"):
    return keeper_pod("gw", {"metadata": {"name": "ws", "uid": uid}}, config)


def test_a_keeper_may_go_wherever_a_profile_has_had_a_claim_bound():
    sandboxes, gpu = {"key": "sandboxes"}, {"key": "gpu"}
    default = config("gvisor", node_selector={"os": "linux", "pool": "a"}, tolerations=[sandboxes])
    profile = config(node_selector={"os": "linux", "pool": "b"}, tolerations=[sandboxes, gpu])
    spec = keeper(for_any_claim([default, profile]))["spec"]
    assert (spec["nodeSelector"], spec["tolerations"]) == ({"os": "linux"}, [sandboxes, gpu])
    assert spec["runtimeClassName"] is None


@pytest.mark.parametrize("access_mode", ["ReadWriteOnce", "ReadWriteMany"])
def test_two_versions_have_a_keeper_each_on_one_node(access_mode):
    old, new = (keeper(config(keeper_image=tag, access_mode=access_mode)) for tag in ("a:1", "a:2"))
    assert old["metadata"]["name"] != new["metadata"]["name"]
    [term] = new["spec"]["affinity"]["podAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]
    assert term["topologyKey"] == "kubernetes.io/hostname"
    assert term["labelSelector"]["matchLabels"].items() <= old["metadata"]["labels"].items()


def test_a_workspace_that_is_made_again_does_not_get_the_keeper_of_the_deleted_one():
    first, same, again = (keeper(config(), uid)["metadata"]["name"] for uid in "112")
    assert first == same != again


def test_the_keepers_image_is_required():
    with pytest.raises(ValidationError, match="keeper_image"):
        config(keeper_image=None)


@pytest.mark.parametrize("planted", ["/workspace/.venv/bin", "/home/agent", "bin", "", "/x/../tmp"])
def test_the_runner_is_not_looked_for_where_commands_can_write(planted):
    def variables(**image):
        command = [*FROM_THE_IMAGE, "env"]
        lines = subprocess.check_output(command, env=image, text=True).splitlines()
        return {k: v for k, _, v in (line.partition("=") for line in lines) if "PATH" in k}

    whole = f"{planted}:/usr/bin:/bin"
    assert variables(PATH="/usr/bin:/bin") == {"PATH": "/usr/bin:/bin"}
    assert variables(PATH=whole, LD_LIBRARY_PATH=whole) == {
        "PATH": "/usr/bin:/bin",
        "LD_LIBRARY_PATH": "/usr/bin:/bin",
        "CALLGATE_IMAGES_PATH": whole,
        "CALLGATE_IMAGES_LD_LIBRARY_PATH": whole,
    }
