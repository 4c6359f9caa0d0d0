import pytest

from gateway.core.boundary import BoundaryRules
from gateway.core.path_pattern import PathPattern
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.trials import why_no_trials


def mounting(**mount):
    return SandboxConfig(mounts=[{"source": "/srv/data", "target": "/mnt/data", **mount}])


def asking_about(root):
    return BoundaryRules(read_asked=(PathPattern("Read(...)", "^$", root=root),))


@pytest.mark.parametrize(
    ("config", "rules", "kernel", "why"),
    [
        (SandboxConfig(), BoundaryRules(), True, None),
        (SandboxConfig(), BoundaryRules(), False, "Landlock"),
        (mounting(), asking_about("/workspace"), True, None),
        (mounting(read_only=False), BoundaryRules(), True, "writable mount /mnt/data"),
        (mounting(), asking_about("/mnt/data/customers"), True, "need approval"),
        (mounting(), BoundaryRules(rego_judges=("reads",)), True, "need approval"),
        (mounting(), BoundaryRules(rego_judges=("writes",)), True, None),
    ],
)
def test_nothing_is_tried_where_a_trial_could_have_an_effect_or_read_too_much(
    config, rules, kernel, why
):
    found = why_no_trials(config, rules, kernel)

    assert found is None if why is None else why in found


def test_where_no_trial_can_be_confined_a_call_asks_about_its_text_and_doctor_says_why(gateway):
    call = gateway.session().bash("make")  # The in-memory sandbox confines none.

    assert (call["status"], call["decision"]["trial"]) == ("pending_approval", False)
    assert "A trial needs Linux" in " ".join(gateway.cli("doctor").stdout.split())
