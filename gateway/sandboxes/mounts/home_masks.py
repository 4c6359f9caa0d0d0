"""Enforces deny rules in a $HOME that the gateway cannot watch. No I/O.

A mount can cover $HOME itself, or a name directly in it, whether or not the file exists yet.
Anything deeper could be reached again by renaming the folder above it.
"""

import posixpath
from dataclasses import replace

from gateway.core.boundary import BoundaryRules
from gateway.core.sessions import SANDBOX_HOME
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.mounts.base_mounts import BaseMounts, HomeMask
from gateway.sandboxes.mounts.rules import MountRule, overlaps, within

_UNWATCHED = "$HOME is on the engine, where the gateway cannot watch it"


def with_unwatched_home(base: BaseMounts, rules: BoundaryRules) -> BaseMounts:
    (home,) = (root for root in base.roots if root.target == SANDBOX_HOME)
    roots = tuple(root for root in base.roots if root is not home)
    taken = [base.workspace_link or "", *(root.target for root in roots)]
    taken += [mount.target for mount in base.fixed_mounts]
    wanted = [MountRule(pattern, hides=True) for pattern in rules.read_denied]
    wanted += [MountRule(pattern, hides=False) for pattern in rules.edit_denied]
    masks: dict[str, HomeMask] = {}
    open_rules = []
    for rule in (each for each in wanted if overlaps(each.pattern, SANDBOX_HOME)):
        mask = _mask_for(rule)
        if mask and not any(within(target, mask.path) for target in taken):
            masks.setdefault(mask.path, mask)
        else:
            open_rules.append(rule)
    if whole := masks.get(SANDBOX_HOME):
        masks = {SANDBOX_HOME: whole}
        open_rules = [rule for rule in wanted if rule.hides and not whole.hides]
    named = dict.fromkeys(
        rule.pattern.rule
        for rule in open_rules
        if overlaps(rule.pattern, SANDBOX_HOME) and not _is_covered(rule, masks)
    )
    notes = [f"{_UNWATCHED}, so programs are not held to: {', '.join(named)}."] if named else []
    if any(overlaps(pattern, SANDBOX_HOME) for pattern in rules.secrets):
        notes.append(f"{_UNWATCHED}, so the built-in list of secret files hides nothing in it.")
    return replace(
        base,
        roots=roots,
        fixed_mounts=(*base.fixed_mounts, Mount(str(home.source), SANDBOX_HOME, read_only=False)),
        home_masks=tuple(masks.values()),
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
    above = (mask for mask in masks.values() if within(rule.pattern.root, mask.path))
    return any(mask.hides or not rule.hides for mask in above)
