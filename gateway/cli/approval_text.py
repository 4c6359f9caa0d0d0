"""Formats an approval for the terminal.

Every line of the call's input is prefixed with a bar, so that the model's text cannot pass for the
gateway's own.
"""

import json
from collections.abc import Iterator

from rich.cells import chop_cells
from rich.text import Text

from gateway.cli.diff_text import brief
from gateway.cli.output import summary
from gateway.core.api_models import Approval
from gateway.core.calls import Call
from gateway.core.patches import classified
from gateway.core.text import shorten, visible
from gateway.core.tools.builtin import TOOLS, action_of
from gateway.core.tools.spec import Action

_BAR = "│ "
_DIFF_STYLES = {
    "added": "green",
    "removed": "red",
    "hunk": "cyan",
    "note": "yellow",
    "header": "bold",
}
_MAX_PARTS = 10
_SCREEN_LINES = 15


def describe(approval: Approval, width: int) -> Text:
    """The whole input, then the facts and the reason, where a long input cannot scroll them off."""
    heading = f"{approval.tool} from {approval.principal} in {approval.workspace}:{approval.cwd}"
    lines = [Text(visible(heading), style="bold")]
    body = [
        Text.assemble((_BAR, "dim"), (piece, style))
        for line, style in _body(approval)
        for piece in _wrap(visible(line, keep="\t").expandtabs(4), width - len(_BAR))
    ]
    lines += body
    if len(body) > _SCREEN_LINES:
        lines.append(Text(f"That is {len(body)} lines: scroll up to read them all.", "yellow"))
    lines += [
        Text.assemble((f"{fact.label}: ", "cyan") if not row else "  ", piece)
        for fact in approval.facts
        for row, piece in enumerate(_wrap(visible(fact.text), width - len(fact.label) - 2))
    ]
    undecided = [part.text for part in approval.parts if part.verdict == "ask"]
    if len(undecided) < len(approval.parts):
        lines += [_labelled("Undecided", text) for text in undecided[:_MAX_PARTS]]
        if len(undecided) > _MAX_PARTS:
            lines.append(_labelled("Undecided", f"and {len(undecided) - _MAX_PARTS} more"))
    lines.append(_labelled("Why", approval.reason))
    expiry = approval.expires_at.astimezone().strftime("%b %d %H:%M:%S")
    lines.append(Text(f"{approval.id} expires {expiry}", style="dim"))
    return Text("\n").join(lines)


def waiting_notice(call: Call) -> str:
    """What a call waits for, and how to answer it from another terminal."""
    if call.effects is not None and call.effects.state == "pending":
        lines = [brief(call.effects), "Waiting for approval of these changes:"]
    else:
        assert call.decision is not None
        lines = [f"Waiting for approval: {visible(call.decision.reason)}"]
    commands = (f"  callgate approvals {verb} {call.approval_id}" for verb in ("show", "allow"))
    return "\n".join([*lines, *commands])


def _body(approval: Approval) -> Iterator[tuple[str, str]]:
    given = dict(approval.input)
    if approval.diff is not None:
        if approval.change_set_id and given:
            yield f"It ran: {summary(given, 1000)}", "dim"
        yield from ((line, _DIFF_STYLES.get(kind, "")) for kind, line in classified(approval.diff))
        return
    is_long = action_of(approval.tool) in (Action.SHELL, Action.EXIT_PLAN)
    main = TOOLS[approval.tool].main_field if is_long else None
    if main is not None:
        yield from ((line, "") for line in given.pop(main).split("\n"))
    for name, value in given.items():
        yield f"{name}: {json.dumps(value, ensure_ascii=False)}", "dim" if main else ""


def _wrap(line: str, width: int) -> list[str]:
    return chop_cells(line, max(width, 10)) or [""]


def _labelled(label: str, text: str) -> Text:
    return Text.assemble((f"{label}: ", "yellow"), shorten(visible(text), 300))
