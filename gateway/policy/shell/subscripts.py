"""Whether a builtin can be handed a name like `a[$(…)]`, whose subscript bash runs."""

import re
from collections.abc import Sequence

from gateway.policy.shell.arguments import Argument, Kind, Piece
from gateway.policy.shell.flow import Flow
from gateway.policy.shell.options import split_options


def may_run_subscript(builtin: str, arguments: Sequence[Argument], flow: Flow) -> bool:
    """For `test`, `[`, `printf` and `wait`, which take a name only after a flag."""
    words = [_as_split(argument, flow) for argument in arguments]
    if builtin in ("test", "["):
        # A number is neither flag nor name, but an empty one brings its neighbours together.
        return _tests_subscript([word for word in words if not _is_number(word)])
    valued = "-v" if builtin == "printf" else "-p"
    rest = split_options(words, valued, mixed=False).operands
    before = words[: len(words) - len(rest)]
    if not all(word.known for word in before):
        return True
    if before and before[-1].text == "--":
        return False
    for position, word in enumerate(rest):
        if word.splits:
            return True
        # `wait -npNAME` needs no further argument, but `printf -vNAME` needs a format.
        enough = builtin == "wait" or word.several or position + 1 < len(rest)
        if enough and word.may_be_any_option and _may_end_in_name(word):
            return True
        if not (_is_number(word) or word.several):
            return False
    return False


def _tests_subscript(words: Sequence[Argument]) -> bool:
    after_flag = False
    for word in words:
        flag = _may_be_dash_v(word)
        if word.splits or ((after_flag or (flag and word.several)) and _may_be_subscript(word)):
            return True
        # With `nullglob`, a glob can vanish.
        after_flag = flag or (after_flag and word.several)
    return False


def _as_split(argument: Argument, flow: Flow) -> Argument:
    """With a digit in `IFS`, a number cuts the word around it in two."""
    cut = "IFS" in flow.values and argument.has(Kind.NUMBER) and not _is_number(argument)
    if cut and not re.fullmatch(r'"[^"]*"', argument.source):
        return Argument.of(argument.source, [Piece(Kind.WORDS, argument.text)])
    return argument


def _is_number(word: Argument) -> bool:
    return not word.known and all(kind is Kind.NUMBER for kind, text in word.pieces if text)


def _may_be_dash_v(word: Argument) -> bool:
    if word.known:
        return word.text == "-v"
    written = "".join(text for kind, text in word.pieces if kind is Kind.LITERAL)
    return written in "-v" and not word.has(Kind.PATH)


def _may_end_in_name(word: Argument) -> bool:
    return word.tail.endswith("]") or bool(re.fullmatch(r"\w*", word.tail))


def _may_be_subscript(word: Argument) -> bool:
    return "[" in word.text if word.known else word.tail[-1:] in ("", "]")
