"""What a payload says about changes."""

import json

import pytest

from gateway.audit.redaction import Redactor
from gateway.calls.approvals.webhook.messages import MAX_OUTPUT, Messages
from tests.support.approvals import RULE, trial_approval

SECRET = "a-known-secret-value"


def data_of(approval):
    redactor = Redactor()
    redactor.add(SECRET)
    return Messages(redactor, "").about_approval("approval.requested", approval).payload["data"]


def test_it_carries_the_summary_and_the_run_but_never_the_diff(tmp_path):
    data = data_of(trial_approval(tmp_path, {"a.py": b"content\n"}, exit_code=1, output="no\n"))
    assert (data["summary"]["text"], data["summary"]["files"][0]["added"]) == ("1 file, +1 -0", 1)
    assert data["run"] == {
        "exit_code": 1,
        "timed_out": False,
        "output": "no\n",
        "output_cut": False,
    }
    assert [f"{each['label']}: {each['text']}" for each in data["facts"][1:]] == [
        "Result: exit code 1",
        "Changed: 1 file, +1 -0",
        "Adds: a.py: +1",
    ]
    assert (data["trial"], data["scopes"]["session"]) == (True, [RULE])
    assert (data["preview_complete"], data["complete_with_diff"]) == (False, True)
    assert "content" not in json.dumps(data)


@pytest.mark.parametrize(
    ("content", "shareable"),
    [(SECRET.encode(), False), (b"line\n" * 1000, False), (b"\0", True)],
    ids=["secret", "long", "binary"],
)
def test_it_says_when_the_diff_would_not_complete_the_picture(tmp_path, content, shareable):
    data = data_of(trial_approval(tmp_path, {"a": content}))
    assert (data["diff_shareable"], data["complete_with_diff"]) == (shareable, False)


def test_nothing_that_may_quote_a_file_under_an_ask_rule_is_shared(tmp_path):
    approval = trial_approval(tmp_path, {"a": b"row\n"}, output="row")
    plain, kept = (data_of(approval.model_copy(update={"confidential": each})) for each in (0, 1))
    assert (plain["diff_shareable"], plain["run"]["output"]) == (True, "row")
    assert (kept["diff_shareable"], kept["complete_with_diff"], kept["run"]["output"]) == (
        False,
        False,
        "",
    )


def test_it_is_bounded_and_holds_no_part_of_a_secret(tmp_path):
    files = {f"{SECRET}/{'n' * 4000}{n}": b"%d" % n for n in range(30)}
    output = f"{SECRET * 300}\x1b{'.' * (MAX_OUTPUT - 10)}"
    approval = trial_approval(tmp_path, files, output=output, variables={"KEY": SECRET})
    data = data_of(approval.model_copy(update={"scopes": {"once": (), "session": (SECRET,)}}))
    sent = json.dumps(data, ensure_ascii=False)
    assert len(sent) < 15_000 and "value" not in sent and "\\u001b" not in sent
    assert (data["summary"]["count"], data["run"]["output_cut"]) == (30, True)
    assert data["scopes"] == {"once": []}
    cut = trial_approval(tmp_path, {"a": b""}, output=f"{SECRET[3:]}\nlast", output_cut=True)
    assert data_of(cut)["run"]["output"] == "last"
