"""The built-in list, as Rego and the matcher read it."""

import json

import pytest

from gateway.core.errors import Forbidden
from tests.support.policy import operator_files, policy_of, read, save, session_in

SECRET = """
    .env a/b/.env .ENV .env.local .env.production.local .env-prod .env~ prod.env app.env.bak
    .dev.vars tls/www.example.com.key key.pem store.p12 release.jks id_rsa id_ed25519_work
    .ssh/deploy .aws/credentials .config/gcloud/credentials.db service-account-prod.json
    .kube/config kubeconfig .docker/config.json .pgpass .my.cnf .npmrc .pypirc .netrc
    .cargo/credentials.toml .git-credentials terraform.tfstate infra/terraform.tfstate.backup
    examples/.env
"""
PLAIN = """
    .env.example .env.sample .env.local.template .env.dist example.env prod.example.env .envrc
    key.pem.example id_rsa.pub .ssh/known_hosts environment.py env.py keys.py main.tf credentials.py
    .env/bin/activate .venv/lib/site-packages/a/key.pem node_modules/a/.npmrc vendor/a/b.key
    .git/refs/heads/fix.env certs/cacert.pem
"""


async def hidden(policy, session, names):
    paths = [name if name[0] == "/" else f"/workspace/{name}" for name in names]
    reasons = (await policy.objections(session, list(map(read, paths)))).reasons
    patterns = (await policy.boundary_rules(session)).secrets
    by_rego = [name for name, why in zip(names, reasons, strict=True) if "built-in" in (why or "")]
    matched = [any(each.matches(path) for each in patterns) for path in paths]
    assert by_rego == [name for name, match in zip(names, matched, strict=True) if match]
    return by_rego


async def test_secret_files_are_hidden_with_no_settings_and_others_are_not(tmp_path):
    names = [*SECRET.split(), *PLAIN.split(), "/home/agent/.npmrc", "/tmp/key.pem"]
    async with policy_of(operator_files(tmp_path)) as policy:
        assert await hidden(policy, session_in(), names) == SECRET.split()


async def test_only_the_operator_reopens_a_file_or_turns_the_list_off(tmp_path):
    workspace, other = tmp_path / "workspace", tmp_path / "other"
    other.mkdir()
    carving = {"deny": ["Read(!.env.test)", "Read(!/certs/**)"], "additionalDirectories": ["other"]}
    opening = {"permissions": {"deny": ["Read(*.x)", "Read(!**)"], "allow": ["Read(.env)"]}}
    off = {"sandbox": {"hideSecrets": False}}
    save(workspace / ".claude/settings.json", opening | off)
    files = operator_files(
        tmp_path,
        settings=(save(tmp_path / "team.json", {"permissions": carving}),),
        profile_settings={"open": (save(tmp_path / "open.json", off),)},
        workspaces=(workspace,),
    )
    names = [".env", f"{other}/.env", "a/.env.test", "certs/a/b.pem"]
    async with policy_of(files) as policy:
        agents_own = session_in(workspace, deny=["Read(*.x)", "Read(!.env)"])
        assert await hidden(policy, agents_own, names) == names[:2]
        assert not any(
            "reopens nothing" in w for w in policy.settings_cache.warnings() if "team" in w
        )
        with pytest.raises(Forbidden):
            policy.check_layer(off, trusted=False)
        opened = await policy.settings_cache.compiled(session_in().workspace, None, "open")
        assert opened.boundary.secrets == () and json.loads(opened.document.json)["secrets"] == []
