"""Tools and images in real sandboxes. The packages come from a channel in a folder."""

import json
import os
import shutil
import subprocess
import sys

import docker
import pytest

from gateway.cli.presets import Preset, preset_settings
from gateway.sandboxes.toolchain.recipes import read_recipe
from tests.support.channels import PLACEHOLDER, make_channel
from tests.support.gateway import eventually, running_gateway
from tests.support.projects import write

pytestmark = [pytest.mark.docker, pytest.mark.extended]

STANDARD = preset_settings(Preset.STANDARD, [])
DETECTING = {"CALLGATE_SANDBOX__DETECT_TOOLCHAIN": "true"}


def config_with_channel(folder, extra=""):
    packages = {
        "greet": {"bin/greet": f"echo hello from {PLACEHOLDER}"},
        "go": {"bin/go": "echo go"},
    }
    channel = make_channel(folder / "channel", packages)
    return f'[sandbox]\npackage_channel = "{channel}"\ntoolchain_dir = "{folder}/tools"\n{extra}'


def said(session, command):
    call = session.bash(command)
    assert call["status"] == "completed", call
    return call["result"]["content"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toolchain")
    listed = 'packages = ["greet"]\n[profiles.misspelt.sandbox]\npackages = ["gret"]'
    config = config_with_channel(folder, listed)
    with running_gateway(folder, settings=STANDARD, config=config, env=DETECTING) as running:
        yield running


@pytest.mark.parametrize("command", ["greet", "bash -lc greet"])
def test_a_listed_package_is_on_the_path_in_a_trial(gateway, command):
    call = gateway.session().bash(command)
    assert call["decision"]["trial"]
    assert call["result"]["stdout"].startswith("hello from /opt/callgate/packages-")


def test_no_sandbox_can_change_the_shared_tools(gateway):
    session = gateway.session(mode="bypassPermissions")
    command = 'chmod u+w "$(command -v greet)"; mkdir /opt/callgate/new'
    assert said(session, command).count("Read-only file system") == 2


def test_a_new_manifest_brings_its_tool_into_the_running_sandbox(gateway):
    session = gateway.session(mode="bypassPermissions")
    missing = said(session, 'export PATH="/tmp/bin:$PATH"; echo kept >/tmp/note; go')
    assert "as soon as the project has a go.mod" in missing
    session.call("Write", file_path="/workspace/go.mod", content="module x\n")
    assert said(session, "go; cat /tmp/note") == "go\nkept"


def test_a_tool_that_cannot_be_installed_is_named_and_the_sandbox_still_works(gateway):
    write(gateway.workspace, {"Cargo.toml": ""})
    try:
        session = gateway.session()
        assert "Could not install rust: " in said(session, "echo one")
        assert said(session, "echo two") == "two"
        assert "Installing rust failed: " in said(session, "cargo test")
        findings = gateway.admin.get("/v1/health").json()["items"]
        [found] = [each for each in findings if "rust" in each["message"]]
        assert (found["level"], gateway.admin.get("/readyz").status_code) == ("warning", 200)
    finally:
        (gateway.workspace / "Cargo.toml").unlink()


def test_a_listed_package_that_does_not_exist_stops_only_the_sessions_that_list_it(gateway):
    reply = gateway.session(profile="misspelt").post("Bash", command="true")
    assert "Could not install gret: conda-forge has no packages that fit." in reply.text
    assert gateway.admin.get("/readyz").status_code == 200


def test_a_hook_that_lacks_its_program_says_how_to_get_it(gateway):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "psql"}]}]}
    call = gateway.session(settings={"hooks": hooks}).bash("true", wait=0)
    decision = eventually(lambda: gateway.get(call)["decision"])
    assert 'package "postgresql"' in decision["reason"]


def test_package_caches_reach_the_next_session(gateway):
    first = gateway.session()
    caches = '"$CARGO_HOME" "$GOPATH" "$npm_config_cache" "$XDG_CACHE_HOME/uv"'
    said(first, f'for each in {caches}; do mkdir -p "$each"; echo kept >"$each/note"; done')
    first.end()
    reading = f'for each in {caches}; do cat "$each/note"; done'
    assert said(gateway.session(), reading).split() == ["kept"] * 4


def test_a_virtual_environment_from_the_host_runs_and_stays_as_it_was(tmp_path):
    venv = tmp_path / "workspace/.venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # Whichever Python runs these tests, the environment is for the image's, and from elsewhere.
    config = "home = /opt/elsewhere/bin\ninclude-system-site-packages = false\nversion = 3.11.2\n"
    files = {
        "pyvenv.cfg": config,
        "lib/python3.11/site-packages/checks.py": "import sys; print(sys.prefix)",
        "bin/pytest": f"#!{venv}/bin/python\nimport checks\n",
    }
    write(venv, files)
    write(tmp_path / "workspace/old/.venv", files | {"pyvenv.cfg": "version = 3.8.1\n"})
    (venv / "bin/pytest").chmod(0o755)
    link = os.readlink(venv / "bin/python")
    with running_gateway(tmp_path, settings=STANDARD) as gateway:
        session = gateway.session()
        assert said(session, ".venv/bin/pytest") == str(venv)
        assert "Make it again here" in said(session, "old/.venv/bin/python -V")
        session.end()
    assert ((venv / "pyvenv.cfg").read_text(), os.readlink(venv / "bin/python")) == (config, link)


def test_a_devcontainer_is_built_only_once_it_is_trusted(tmp_path, sandbox_image):
    file = tmp_path / "workspace/.devcontainer/devcontainer.json"
    files = {
        file.name: json.dumps({"build": {"dockerfile": "Dockerfile", "args": {"WHO": "us"}}}),
        "Dockerfile": f"FROM {sandbox_image}\nARG WHO\nCOPY note /\nRUN echo $WHO >>/note\n",
        "note": f"{tmp_path}\n",
    }
    write(file.parent, files)
    image = read_recipe(file).image_name
    with running_gateway(tmp_path, settings=STANDARD) as gateway:
        assert f"callgate trust {file}" in gateway.cli("doctor", "--json").stdout
        assert said(gateway.session(), "test -e /note || echo absent") == "absent"
        assert gateway.cli("trust", file).returncode == 0
        write(file.parent, {"note": "changed since"})
        assert said(gateway.session(mode="bypassPermissions"), "cat /note") == f"{tmp_path}\nus"
    docker.from_env().images.remove(image)


def test_no_image_is_built_that_would_hold_a_hidden_file(gateway):
    file = gateway.workspace / ".devcontainer/devcontainer.json"
    files = {file.name: '{"build": {"dockerfile": "Dockerfile"}}', ".env": "KEY=1"}
    write(file.parent, files | {"Dockerfile": "FROM scratch\nCOPY . /"})
    try:
        assert gateway.cli("trust", file).returncode == 0
        assert ".env, which the rules hide" in gateway.session().post("Bash", command="true").text
    finally:
        shutil.rmtree(file.parent)


def test_a_dockerfile_that_does_not_build_gives_its_reason(tmp_path, sandbox_image):
    write(tmp_path, {"images/Dockerfile": f"FROM {sandbox_image}\nRUN echo no such tool; false\n"})
    config = '[profiles.own]\nsandbox = { dockerfile = "images/Dockerfile" }'
    with running_gateway(tmp_path, settings=STANDARD, config=config) as gateway:
        reply = gateway.session(profile="own").post("Bash", command="true")
        assert "did not build" in reply.text
        assert "no such tool" in reply.text
        assert gateway.admin.get("/readyz").status_code == 200
