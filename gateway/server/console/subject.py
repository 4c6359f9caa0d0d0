"""A call's input, laid out for reading. Every field appears. No I/O."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from gateway.core.cutting import was_cut
from gateway.core.decisions import Part
from gateway.core.network import NETWORK
from gateway.core.text import shorten
from gateway.core.tools.call import MAIN_FIELDS, main_text
from gateway.core.values import JsonObject
from gateway.server.console.text import coloured_diff, hidden_in, marked, shown

# A list truncates a field that exceeds these limits. Such a call can be approved only on its own
# page, which shows all of it.
_BRIEF_CHARACTERS = 3000
_BRIEF_LINES = 40
_CUT_TO_CHARACTERS = 800
_CUT_TO_LINES = 10
_FILE_TEXT = ("content", "old_string", "new_string", "input")
_AGENT_SAYS = "The agent says"
_LABELS = {
    "command": "Command",
    "description": _AGENT_SAYS,
    "reason": _AGENT_SAYS,
    "file_path": "File",
    "content": "Whole content",
    "old_string": "Text to replace",
    "new_string": "Replacement",
    "url": "URL",
    "host": "Host",
    "plan": "Plan",
    "allowedPrompts": "Expects to run (not granted by this approval)",
    "input": "Patch",
    "workdir": "In the folder",
}


@dataclass(frozen=True, slots=True)
class Block:
    label: str
    html: Markup
    # `code` or `diff`; `line` or `words` for a short value that sits beside its label.
    kind: str
    lines: int
    characters: int
    cut: bool
    # The list that it came from had cut it already, so it is longer than was counted.
    at_least: bool


@dataclass(frozen=True, slots=True)
class Subject:
    blocks: list[Block]
    # The input fields that the diff was computed from.
    sources: list[Block]
    has_hidden: bool

    @property
    def cut(self) -> bool:
        return any(block.cut for block in (*self.blocks, *self.sources))


def lay_out(
    tool: str,
    fields: JsonObject,
    parts: Sequence[Part] = (),
    diff: str | None = None,
    *,
    brief: bool = False,
) -> Subject:
    texts = {name: _text(fields[name]) for name in sorted(fields, key=_rank)}
    # An upstream tool's field names may mean anything, so they are not relabelled.
    labels = {} if tool.startswith("mcp__") else _LABELS
    if tool == NETWORK:
        labels = {name: name.capitalize() for name in fields}
    blocks: list[Block] = []
    sources: list[Block] = []
    for name, text in texts.items():
        is_command = (tool, name) == ("Bash", "command")
        short = len(text) <= 120 and "\n" not in text and name not in (*_FILE_TEXT, "plan")
        head = _head(text, brief)
        html = marked(text, parts, len(head)) if is_command else shown(head)
        kind = "line" if short and not is_command else "code"
        label = labels.get(name, name)
        block = _block(label, html, "words" if short and label == _AGENT_SAYS else kind, text, head)
        (sources if diff and name in _FILE_TEXT else blocks).append(block)
    if diff:
        head = _head(diff, brief)
        blocks.append(_block("Change", coloured_diff(head), "diff", diff, head))
    return Subject(blocks, sources, any(map(hidden_in, texts.values())))


def gist(fields: JsonObject) -> str:
    """A one-line summary of a call's input, for lists."""
    return shorten(main_text(fields), 200).replace("\n", " ↵ ")


def _rank(name: str) -> int:
    return MAIN_FIELDS.index(name) if name in MAIN_FIELDS else len(MAIN_FIELDS)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _head(text: str, brief: bool) -> str:
    if brief and (len(text) > _BRIEF_CHARACTERS or text.count("\n") > _BRIEF_LINES):
        return "\n".join(text[:_CUT_TO_CHARACTERS].split("\n")[:_CUT_TO_LINES])
    return text


def _block(label: str, html: Markup, kind: str, text: str, head: str) -> Block:
    lines = text.removesuffix("\n").count("\n") + 1
    cut = len(head) < len(text)
    return Block(label, html, kind, lines, len(text), cut, at_least=cut and was_cut(text))
