"""Which engine is chosen. Nothing here connects to one."""

import json

import pytest

from gateway.core.errors import ConfigError
from gateway.host import docker_endpoint
from gateway.host.docker_endpoint import Tls, controlling_paths, find_endpoint
from tests.support.contexts import add_context, use_context


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.setattr(docker_endpoint, "USUAL_SOCKET", tmp_path / "usual.sock")
    monkeypatch.setattr(docker_endpoint, "_ROOTFUL_PODMAN", tmp_path / "rootful.sock")
    return {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path / "run")}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / ".docker").mkdir()
    return tmp_path / ".docker"


def test_each_way_to_choose_beats_those_after_it(env, folder, tmp_path):
    sockets = ("usual.sock", "run/docker.sock", "run/podman/podman.sock", "rootful.sock")
    (tmp_path / "run/podman").mkdir(parents=True)
    for name in sockets:
        (tmp_path / name).touch()
    for name in ("named", "current"):
        add_context(folder, name, f"unix:///{name}")
    use_context(folder, "current")
    env |= {"DOCKER_HOST": "unix:///variable", "DOCKER_CONTEXT": "named"}

    assert find_endpoint("unix:///configured", env).url == "unix:///configured"
    assert find_endpoint(None, env).url == "unix:///variable"
    env["DOCKER_HOST"] = ""
    assert str(find_endpoint(None, env)) == "unix:///named (from the Docker context 'named')"
    del env["DOCKER_CONTEXT"]
    assert find_endpoint(None, env).url == "unix:///current"
    use_context(folder, "default")
    for name in sockets:
        assert find_endpoint(None, env).socket == tmp_path / name
        (tmp_path / name).unlink()
    assert find_endpoint(None, env).socket == tmp_path / "usual.sock"


def test_docker_config_replaces_the_folder_in_the_home(env, folder, tmp_path):
    use_context(folder, "missing")
    found = find_endpoint(None, env | {"DOCKER_CONFIG": str(tmp_path / "other")})
    assert found.socket == tmp_path / "usual.sock"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("tcp://Engine.test", "tcp://engine.test:2375"),
        ("engine.test:99", "tcp://engine.test:99"),
        ("tcp://:99/", "tcp://localhost:99"),
        ("tcp://[::1]:99", "tcp://[::1]:99"),
        (" unix:///a b/#socket\n", "unix:///a b/#socket"),
        ("ssh://me@Alias:22/run/docker.sock", "ssh://me@Alias:22/run/docker.sock"),
    ],
)
def test_an_address_is_completed(env, host, url):
    assert find_endpoint(host, env).url == url


@pytest.mark.parametrize(
    "host",
    ["npipe:////./pipe/x", "http://a", "tcp://a:b", "ssh://", "ssh://me:hunter2@a", "tcp://["],
)
def test_an_address_that_cannot_be_used_is_refused_by_its_source(env, host):
    with pytest.raises(ConfigError, match="DOCKER_HOST must have the form") as refusal:
        find_endpoint(None, env | {"DOCKER_HOST": host})
    assert "hunter2" not in refusal.value.detail


def test_the_variables_turn_tls_on_for_a_host_and_not_for_a_context(env, folder):
    (folder / "key.pem").touch()
    env |= {"DOCKER_TLS_VERIFY": "1"}
    assert find_endpoint(None, env).url == "tcp://localhost:2376"
    found = find_endpoint("tcp://engine.test:2376", env)
    assert found.tls == Tls(True, folder / "ca.pem", None, folder / "key.pem")
    assert find_endpoint("unix:///socket", env).tls is None
    certificates = add_context(folder, "far", "tcp://engine.test:1")
    env |= {"DOCKER_CONTEXT": "far"}
    assert find_endpoint(None, env).tls is None
    (certificates / "ca.pem").touch()
    assert find_endpoint(None, env).tls == Tls(True, certificates / "ca.pem", None, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_config_that_windows_saved_is_read(env, folder, encoding):
    add_context(folder, "office", "unix:///office")
    text = json.dumps({"currentContext": "office", "note": "büro"}, ensure_ascii=False) + "\r\n"
    (folder / "config.json").write_bytes(text.encode(encoding))
    assert find_endpoint(None, env).url == "unix:///office"


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("config.json", '{"currentContext": "gone"}', "no Docker context 'gone'"),
        ("config.json", '{"currentContext": "far",}', "config.json is not valid JSON"),
        ("config.json", '{"currentContext": 1}', "is not a name"),
        ("config.json", "[]", "is not a JSON object"),
        ("meta.json", "{", "meta.json is not valid JSON"),
        ("meta.json", '{"Endpoints": {"docker": {"Host": ""}}}', "names no engine"),
        ("meta.json", '{"Endpoints": {"docker": {"Host": "fd://"}}}', "context 'far' must have"),
    ],
)
def test_a_broken_context_is_an_error_and_never_another_engine(env, folder, name, text, said):
    (folder.parent / "usual.sock").touch()
    add_context(folder, "far", "unix:///far")
    use_context(folder, "far")
    next(folder.rglob(name)).write_text(text)
    with pytest.raises(ConfigError, match=said):
        find_endpoint(None, env)


def test_sockets_certificates_and_contexts_are_secret(env, folder, tmp_path):
    certificates = add_context(folder, "far", "unix:///far")
    env |= {"DOCKER_CONTEXT": "far", "DOCKER_CERT_PATH": str(tmp_path / "keys")}
    secret = controlling_paths(find_endpoint(None, env), env)
    others = ("/far", "keys/key.pem", "run/podman/podman.sock", ".docker/config.json")
    for path in (certificates / "key.pem", *(tmp_path / name for name in others)):
        assert any(map(path.is_relative_to, secret)), path
