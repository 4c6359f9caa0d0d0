"""The webhook's keys as people type them, and the sample sent with no gateway running."""

import pytest
from standardwebhooks import Webhook

from gateway.core.errors import ConfigError
from gateway.server.config import load_config
from tests.support.gateway import Gateway
from tests.support.receiver import SECRET, running_receiver


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"approvals": {"webhook_url": "relay.test/hook"}}, "webhook_url: the URL must start"),
        ({"approvals": {"webhook_secret": "correct horse battery staple"}}, "in base64"),
        ({"approvals": {"webhook_secret": "whsec_c2hvcnQ="}}, "16 or more bytes"),
        ({"public_url": "gate.test"}, "public_url: the URL must start"),
        ({"public_url": "https://gate.test/?a=b"}, "no query"),
    ],
)
def test_a_mistake_is_named_and_its_value_is_not_repeated(given, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        load_config(**given)
    assert not any(value in refusal.value.detail for value in given.get("approvals", {}).values())


@pytest.mark.parametrize("typed", [f" {SECRET}\r\n", SECRET.removeprefix("whsec_")])
def test_a_pasted_secret_is_the_same_key(typed):
    secret = load_config(approvals={"webhook_secret": typed}).approvals.webhook_secret
    assert secret.get_secret_value().removeprefix("whsec_") == SECRET.removeprefix("whsec_")


@pytest.mark.slow
def test_the_sample_needs_no_running_gateway(tmp_path):
    with running_receiver() as receiver:
        config = f'[approvals]\nwebhook_url = "{receiver.url}"\nwebhook_secret = "{SECRET}"'
        assert Gateway(tmp_path, config=config).cli("webhook", "test").returncode == 0
    [post] = receiver.posts
    assert Webhook(SECRET).verify(post.body, post.headers)["type"] == "approval.requested"


@pytest.mark.slow
def test_the_sample_with_no_webhook_names_the_key(tmp_path):
    result = Gateway(tmp_path).cli("webhook", "test")
    assert result.returncode == 1 and "approvals.webhook_url" in result.stderr
