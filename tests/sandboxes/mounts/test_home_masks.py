"""Which deny rules hold in a home that the gateway cannot watch."""

from pathlib import Path

import pytest

from gateway.core.boundary import BoundaryRules
from gateway.sandboxes.backends.base import User
from gateway.sandboxes.mounts.base_mounts import BaseMounts, Root
from gateway.sandboxes.mounts.home_masks import with_unwatched_home
from gateway.sandboxes.mounts.rules import literal

HOME = "/home/agent"


@pytest.mark.parametrize(
    ("read", "edit", "masks", "listed"),
    [
        (["~/a"], ["~/a", "~/b"], {"~/a": True, "~/b": False}, None),
        (["~/a", "~/a/deep"], ["~/a/deep"], {"~/a": True}, None),
        (["~/a/deep"], ["~/a"], {"~/a": False}, "~/a/deep"),
        (["~/a", "~/b/deep"], ["~"], {"~/a": True, "~": False}, "~/b/deep"),
        (["/home", "~/a"], ["~/b/deep"], {"~": True}, None),
        (["/workspace/a", "/etc/a"], [], {}, None),
    ],
)
def test_a_rule_is_either_masked_or_listed(read, edit, masks, listed):
    found = adapted(read, edit)
    assert {mask.path.replace(HOME, "~"): mask.hides for mask in found.home_masks} == masks
    assert [note.rpartition(": ")[2] for note in found.unenforced] == [f"{listed}."] * bool(listed)


def test_no_mask_covers_a_direct_mount():
    found = adapted(["~/.m2"], [], f"{HOME}/.m2/repository")
    assert not found.home_masks
    assert found.unenforced[0].endswith(": ~/.m2.")


def adapted(read, edit, *mounts):
    def patterns(paths):
        return tuple(literal(each, each.replace("~", HOME), hides=True).pattern for each in paths)

    roots = tuple(Root(Path("/source"), 1, target, False, ()) for target in (HOME, *mounts))
    rules = BoundaryRules(read_denied=patterns(read), edit_denied=patterns(edit))
    return with_unwatched_home(BaseMounts(User(1000, 1000), roots, (), ()), rules)
