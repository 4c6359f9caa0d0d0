"""Standing approvals of the kind "this command, when it changes only these folders". No I/O."""

import hashlib
import json
import posixpath
from collections.abc import Collection, Sequence

from gateway.core.changes import Bases, ChangeSet
from gateway.core.grants import Grant, GrantRule
from gateway.core.text import encodable
from gateway.core.trials import Trial
from gateway.policy.change_rego import folders_above
from gateway.policy.grants import MAX_INPUT_CHARACTERS
from gateway.policy.request import PolicyRequest

# An approver must be able to read what they grant.
_MAX_PLACES = 12


def with_grants(trial: Trial, request: PolicyRequest, grants: Sequence[Grant]) -> Trial:
    """A grant holds for the whole command line, in the same folder, with the same variables."""
    command, shell = request.analyses[0].call.input["command"], request.session.shell
    if len(command) > MAX_INPUT_CHARACTERS:
        return trial
    variables = json.dumps(dict(shell.env), sort_keys=True).encode()
    offer = GrantRule(
        tool="Bash",
        specifier=command,
        folders=(request.resolved_paths.real(shell.cwd),),
        context=hashlib.sha256(variables).hexdigest() if shell.env else None,
    )
    granted = {
        grant.id: rule.changes
        for grant in grants
        for rule in grant.rules
        if rule.changes and rule.model_copy(update={"changes": ()}) == offer
    }
    return Trial(alone=trial.alone, offer=offer, granted=granted)


def offer_for(trial: Trial, changes: ChangeSet, bases: Bases) -> tuple[GrantRule, ...]:
    """It names the folders of the changed files. At the top of a base, it names the files."""
    if trial.offer is None:
        return ()

    def widened(path: str) -> str:
        return path if (folder := posixpath.dirname(path)) in bases else folder

    folders = {each.path for each in changes.files if each.after and each.after.kind == "folder"}
    places = {path if path in folders else widened(path) for path in _files(changes)}
    places |= {each.git_folder for each in changes.repositories}
    while len(places := _outermost(places)) > _MAX_PLACES:
        if places == (wider := set(map(widened, places))):
            return ()
        places = wider
    if any(encodable(path) != path for path in places):
        return ()
    return (trial.offer.model_copy(update={"changes": tuple(sorted(places))}),)


def covering_grant(trial: Trial, changes: ChangeSet) -> str | None:
    """The id of a standing approval that names a place for every change."""
    paths = [*_files(changes), *(each.git_folder for each in changes.repositories)]
    for grant_id, places in trial.granted.items():
        if all(path in places or folders_above(path, places) for path in paths):
            return grant_id
    return None


def _files(changes: ChangeSet) -> set[str]:
    """A folder that is made or removed only along with what is in it does not count."""
    altered = (each for each in changes.files if each.before and each.after)
    return {each.path for each in (*changes.listed(), *altered)}


def _outermost(places: Collection[str]) -> set[str]:
    return {path for path in places if not folders_above(path, places)}
