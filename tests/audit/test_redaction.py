import base64
import json
import random

import pytest

from gateway.audit.redaction import MAX_FIELD, MAX_TEXT, Redactor
from gateway.core.text import shorten

# Put together here, so that secret scanners leave this file alone.
BODY = "Zq8xK2mP9vL4nR7tW1yB5cD3fG6hJ0sA"


@pytest.mark.parametrize(
    "template",
    [
        *(f"echo {prefix}@" for prefix in ("cg_", "ghp_", "github_pat_", "sk-ant-", "xoxb-")),
        *(f"echo {prefix}@" for prefix in ("sk_live_", "whsec_", "npm_", "hf_", "glpat-", "AIza")),
        "echo eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.@",
        "curl -H 'Authorization: Basic @' x.test",
        'curl -H "authorization: Bearer @" x.test',
        "curl -H 'X-Api-Key: @' x.test",
        "curl -H 'Cookie: a=b; session=@' x.test",
        "curl -u ann:@ x.test",
        "curl 'https://x.test/?a=1&access_token=@&b=2'",
        "export AWS_SECRET_ACCESS_KEY=@; make",
        "PGPASSWORD='two words @' psql",
        "deploy --api-key @ --now",
        "deploy --password=@",
        '{"client_secret": "@"}',
        'curl -d "{\\"password\\": \\"@\\"}"',
        "db:\n  password: @\n",
        'api_key = "@"',
        "-----BEGIN RSA PRIVATE KEY-----\n@\n@\nAb==\n-----END RSA PRIVATE KEY-----",
        '"-----BEGIN PRIVATE KEY-----\\n@\\n-----END PRIVATE KEY-----"',
    ],
)
def test_common_secrets_are_hidden(template):
    shown = Redactor().text(template.replace("@", BODY))
    assert BODY[:8] not in shown and BODY[-8:] not in shown
    assert "[redacted]" in shown


def test_only_the_password_of_a_url_is_hidden():
    shown = Redactor().text("git clone https://ann:p@ss@git.test/a.git")
    assert shown == "git clone https://ann:[redacted]@git.test/a.git"


@pytest.mark.parametrize(
    "text",
    [
        "git checkout 3f786850e387550fdab836ed7e6dc881de23001b",
        "pytest tests/test_token.py::test_refresh -k password",
        "npm_config_ignore_scripts_for_this_run=1 npm ci",
        "make task-runner-with-a-very-long-name",
        'curl -H "Authorization: Bearer $API_TOKEN" http://localhost:8000/a@b',
        "token = next(words)",
        "if token == other: max_tokens=100",
        "docker run -u 1000:1000 app",
        "TOKEN=$(./fetch) run",
    ],
)
def test_ordinary_text_is_kept(text):
    assert Redactor().text(text) == text


@pytest.mark.parametrize(
    "template",
    [
        'PASSWORD="a$(@)"',
        'PASSWORD="a`@`"',
        "PASSWORD=a;@",
        "PASSWORD=a\n@",
        "echo 'password=' ; @ ; echo ''",
        'echo "token: " && @ && echo ""',
        "echo password='x' ; @ ; echo 'y'",
        "echo http://a:b;@;@c",
        "echo http://a:b&@&@c",
        "echo -----BEGIN PRIVATE KEY-----\n@\necho -----END PRIVATE KEY-----",
    ],
)
def test_a_command_cannot_hide_as_a_secret(template):
    assert "./wipe" in Redactor().text(template.replace("@", "./wipe", 1))


def test_a_known_value_is_hidden_in_its_usual_spellings_even_if_seen_before():
    redactor, secret = Redactor(), "plain words/here"
    texts = [secret, "plain%20words%2Fhere", base64.b64encode(secret.encode()).decode().strip("=")]
    assert redactor.fields({"texts": texts}) == {"texts": texts}
    redactor.add(secret, "")
    assert redactor.fields({"texts": texts}) == {"texts": ["[redacted]"] * 3}


def test_no_cut_shows_part_of_a_secret():
    redactor, dice = Redactor(), random.Random(6)
    redactor.add("QQQQ-known-QQQQ")
    words = ["QQQQ-known-QQQQ", "cg_" + "Q" * 40, "http://a:QQQQQQ@h", "plain", "x" * 50]
    for _ in range(300):
        text = " ".join(dice.choices(words, k=8))
        assert "Q" not in redactor.text(text, dice.randrange(len(text)))


def test_a_known_value_stays_hidden_in_text_that_was_shortened_or_made_json():
    redactor, secret = Redactor(), 'QQQQQQ "QQ" QQ\\QQ'
    redactor.add(secret)
    assert redactor.text(json.dumps([secret])) == '["[redacted]"]'
    for limit in range(len("say QQQQQQ…"), len(f"say {secret} twice")):
        assert "Q" not in redactor.text(shorten(f"say {secret} twice", limit))
    assert redactor.text("QQQQQQ is not it…") == "QQQQQQ is not it…"


def test_a_field_named_as_a_secret_is_hidden():
    fields = {"key": "job:7", "input": {"headers": {"Authorization": "x"}, "api_key": "y", "n": 1}}
    hidden = {"headers": {"Authorization": "[redacted]"}, "api_key": "[redacted]", "n": 1}
    assert Redactor().fields(fields) == {"key": "job:7", "input": hidden}


def test_a_huge_input_is_bounded_and_crowds_out_nothing():
    deep = []
    for _ in range(5000):
        deep = [deep]
    wide = {str(n): ["x" * 10_000] * 1000 for n in range(1000)}
    fields = Redactor().fields({"deep": deep, "wide": wide, "long": "y" * 5000, "verdict": "deny"})
    assert len(json.dumps(fields)) < 2 * MAX_FIELD
    assert fields["long"] == "y" * MAX_TEXT + "[+904 characters]"
    assert fields["verdict"] == "deny"
