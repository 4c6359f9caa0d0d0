"""Tells state of an unfinished command that would make the user's git run a program. No I/O."""

import re

from gateway.sandboxes.git.names import PROGRESS_FOLDERS

_TO_DO = re.compile(
    rb"[ \t]*(?:#.*|(?:pick|revert|reword|edit|squash|fixup|drop|label|reset|merge|update-ref"
    rb"|[presfdltmu])[ \t].*|break|b|noop)?\r?"
)
_STRATEGY = rb"(?:ort|recursive|resolve|octopus|ours|subtree)"
_HARMLESS_LINES = {
    "git-rebase-todo": _TO_DO,
    "todo": _TO_DO,
    "strategy": re.compile(_STRATEGY + b"?"),
    "strategy_opts": re.compile(rb"""[ '"\w=%-]*"""),
    "gpg_sign_opt": re.compile(rb"(?:-S\w*)?"),
    "apply-opt": re.compile(rb"(?: ?'(?:-[pC]\d+|--whitespace=[\w-]+|--ignore-[a-z-]+)')* ?"),
    "opts": re.compile(
        rb"(?:\[options\]|\t(?:strategy = %b|(?!strategy )[a-z-]+ = [\w=-]+))?" % _STRATEGY
    ),
}
_ONLY_DATA = re.compile(
    r"\d+|abort-safety|allow_rerere_autoupdate|amend|applying|author-script|autostash"
    r"|cdate_is_adate|current-fixups|dirtyindex|done|(?:drop|keep)_redundant_commits|end"
    r"|final-commit|git-rebase-todo\.backup|head|head-name|ignore_date|info|interactive|keep|last"
    r"|message(?:-fixup|-squash|id)?|msg|msgnum|next|(?:no-)?reschedule-failed-exec|onto|orig-head"
    r"|original-commit|patch|patch-merge-index|quiet|quoted-cr|rebasing|refs-to-delete"
    r"|rerere-autoupdate|rewritten(?:-list|-pending)?|scissors|sign|signoff|squash-onto"
    r"|stopped-sha|threeway|update-refs|utf8|verbose"
)


def may_run_programs(name: str, old: bytes, new: bytes) -> bool:
    """Only lines that the base lacks count. A file that git is not known to write always does."""
    folder, _, file = name.partition("/")
    if folder not in PROGRESS_FOLDERS or _ONLY_DATA.fullmatch(file):
        return False
    if (harmless := _HARMLESS_LINES.get(file)) is None:
        return True
    return not all(map(harmless.fullmatch, set(new.split(b"\n")) - set(old.split(b"\n"))))
