"""Enforces deny rules in a $HOME that the gateway cannot watch. No I/O.

A mount can cover $HOME itself, or a name directly in it, whether or not the file exists yet.
Anything deeper could be reached again by renaming the folder above it.
"""

import posixpath
from dataclasses import replace

from gateway.core.boundary import BoundaryRules
from gateway.core.sessions import SANDBOX_HOME
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.mounts.base_mounts import BaseMounts, HomeMask, unmasked_in_home
from gateway.sandboxes.mounts.rules import MountRule, within


def with_unwatched_home(base: BaseMounts, rules: BoundaryRules) -> BaseMounts:
    (home,) = (root for root in base.roots if root.target == SANDBOX_HOME)
    roots = tuple(root for root in base.roots if root is not home)
    taken = [base.workspace_link or "", *(root.target for root in roots)]
    taken += [mount.target for mount in base.fixed_mounts]
    wanted = [MountRule(pattern, hides=True) for pattern in rules.read_denied]
    wanted += [MountRule(pattern, hides=False) for pattern in rules.edit_denied]
    masks: dict[str, HomeMask] = {}
    for mask in filter(None, map(_mask_for, wanted)):
        if not any(within(target, mask.path) for target in taken):
            masks.setdefault(mask.path, mask)
    whole = masks.get(SANDBOX_HOME)
    notes = unmasked_in_home(rule.pattern for rule in wanted if not _is_covered(rule, masks))
    return replace(
        base,
        roots=roots,
        fixed_mounts=(*base.fixed_mounts, Mount(str(home.source), SANDBOX_HOME, read_only=False)),
        # Nothing can be mounted in a home that is hidden.
        home_masks=(whole,) if whole and whole.hides else tuple(masks.values()),
        unenforced=(*base.unenforced, *notes),
    )


def _mask_for(rule: MountRule) -> HomeMask | None:
    if rule.masks(SANDBOX_HOME, is_dir=True):
        return HomeMask(SANDBOX_HOME, rule.hides, is_dir=True)
    path = rule.pattern.root
    if posixpath.dirname(path) != SANDBOX_HOME or not rule.is_literal:
        return None
    return HomeMask(path, rule.hides, is_dir=rule.pattern.rule.endswith(("/)", "/**)")))


def _is_covered(rule: MountRule, masks: dict[str, HomeMask]) -> bool:
    root = SANDBOX_HOME if within(SANDBOX_HOME, rule.pattern.root) else rule.pattern.root
    above = (mask for mask in masks.values() if within(root, mask.path))
    return any(mask.hides or not rule.hides for mask in above)
