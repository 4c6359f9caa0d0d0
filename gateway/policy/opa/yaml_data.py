"""Reads a YAML data file without silently converting any value.

YAML 1.1 reads `22:22` as 1342, `no` as false and `010` as 8, so none would match in a denylist.
"""

import re
from copy import copy
from typing import Any

import yaml
from yaml.composer import ComposerError

_TAG = "tag:yaml.org,2002:"
_WHOLE = r"0|-?[1-9][0-9]*"
_FRACTION = r"-?(0|[1-9][0-9]*)\.[0-9]+"
# OPA and other YAML parsers read these as numbers or booleans, but the author may have meant text.
_AMBIGUOUS = re.compile(
    r"[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF"
    r"|[-+]?(0[xX][0-9a-fA-F_]+|0[oO][0-7_]+|0[bB][01_]+|\.(inf|Inf|INF|nan|NaN|NAN))"
    r"|[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?"
)


def parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        if isinstance(parent, yaml.MappingNode) and index is None:
            return _as_key(node, event)
        if isinstance(event, yaml.ScalarEvent) and isinstance(node, yaml.ScalarNode):
            if event.tag == "!":
                node.tag = f"{_TAG}str"
            elif event.tag is None and not event.style:
                node.tag = _TAG + _type_of(node, in_list=isinstance(parent, yaml.SequenceNode))
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Looks for duplicate keys before merges (`<<`), since a merged key may be overridden."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise _problem(f"the key {key.value!r} appears twice", key)
            seen.add(key.value)
        return node


def _as_key(node: yaml.Node, event: Any) -> yaml.Node:
    """Keeps a key as the text that was written, since JSON keys are always strings."""
    if not isinstance(node, yaml.ScalarNode):
        raise _problem("a key must be text; put it in quotes", event)
    if isinstance(event, yaml.AliasEvent):  # The node is also a value somewhere else.
        node = copy(node)
        node.start_mark = event.start_mark or node.start_mark
    if node.tag != f"{_TAG}merge":
        node.tag = f"{_TAG}str"
    return node


def _type_of(node: yaml.ScalarNode, *, in_list: bool) -> str:
    """The YAML type of an unquoted scalar.

    In a list, it stays a string unless converting it loses nothing. Elsewhere an ambiguous one is
    refused: it may be a setting such as `enforce: no` or `limit: 1_000`, which as a string would
    invert a rule, so neither reading is safe.
    """
    text = node.value
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return "bool"
    if text in ("", "null") or (not in_list and text in ("~", "Null", "NULL")):
        return "null"
    if re.fullmatch(_WHOLE, text):
        return "int"
    if re.fullmatch(_FRACTION, text) and (not in_list or str(float(text)) == text):
        return "float"
    if not in_list and _AMBIGUOUS.fullmatch(text):
        other = "true or false" if text.isalpha() else "a plain decimal number"
        raise _problem(
            f'`{text}` is ambiguous; write "{text}" in quotes for text, or {other}', node
        )
    return "str"


def _problem(text: str, at: Any) -> ComposerError:
    return ComposerError(problem=text, problem_mark=at.start_mark)


# JSON has no dates, and OPA reads them as text.
_Loader.add_constructor(f"{_TAG}timestamp", lambda _, node: node.value)
