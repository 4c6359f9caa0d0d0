"""Expands words into arguments: braces, `~`, variables whose value is known, and wildcards."""

import re
from collections.abc import Iterator
from itertools import product
from math import prod

from gateway.policy.shell.arguments import Argument, Kind, Piece
from gateway.policy.shell.flow import Flow, Vague, Value, is_number, is_untainted
from gateway.policy.shell.limits import Reading
from gateway.policy.shell.syntax import Expansion, Part, Pipeline, Simple, Text, Word

_MAX_ALTERNATIVES = 64
_MAX_MESSAGE = 16_384
_SPECIAL = re.compile(r"[*?\[{~]")
_WILDCARD = re.compile(r"(\*+|\?|\[\[:\w+:\]\]|\[[!^]?[^]\[/]+\])")
_BRACES = re.compile(r"(\{[^{}]*\})")
_RANGE = re.compile(r"\{(0|[1-9][0-9]{0,8})\.\.(0|[1-9][0-9]{0,8})\}")
_ASSIGNED = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
_PRINTS_NUMBER = re.compile(
    r"wc -[lcwm]( *< *[\w./\"$-]+)?|date( -u)? ['\"]?\+%s(%3?N)?['\"]?|nproc|id -[ug]|seq( [0-9]+)+"
)


def expand(word: Word, flow: Flow, reading: Reading) -> list[Argument]:
    match word.parts:
        case (Text(value, quoted),) if quoted or not _SPECIAL.search(value):
            return [Argument.literal(value, word.source)]
        case (Expansion(variable=str(name)),) if isinstance(match := flow.value(name), Argument):
            return [Argument.of(word.source, match.pieces)]
    unquoted = (part.value for part in word.parts if isinstance(part, Text) and not part.quoted)
    reading.step(sum(text.count(special) for text in unquoted for special in "*?["))
    alternatives = _braces(word, reading)
    if alternatives is None:
        kind = Kind.NUMBER if _RANGE.fullmatch(word.source) else Kind.WORDS
        return [Argument.of(word.source, [Piece(kind, word.source)])]
    reading.step(len(alternatives) * (len(word.parts) + len(word.source) // 256))
    arguments = [Argument.of(word.source, _pieces(parts, flow)) for parts in alternatives if parts]
    reading.step(sum(len(argument.pieces) + len(argument.text) // 256 for argument in arguments))
    if len(alternatives) > 1:
        return [Argument.of(argument.canonical, argument.pieces) for argument in arguments]
    return arguments


def expand_assignment(word: Word, flow: Flow) -> Argument:
    """Expands `NAME=value`, where bash does no word splitting or globbing."""
    return Argument.of(word.source, _pieces(word.parts, flow, splits=False))


def value_of(argument: Argument) -> Value:
    if argument.known:
        return argument.text
    if (sample := argument.sample) and is_number(sample):
        return Vague.NUMBER
    return Vague.ANYTHING


def arithmetic_names(word: Word, flow: Flow) -> list[str] | None:
    """The variables that an expression names, or None if it may evaluate unknown text.

    Bash evaluates a variable's value as an expression too, and an array subscript in that value can
    run a command.
    """
    text = ""
    for part in word.parts:
        if isinstance(part, Text):
            text += part.value
        elif _is_numeric(part) or is_untainted(flow.value(_variable_in(part))):
            text += "\0"
        else:
            return None
    names = re.findall(r"(?<![\w#])[A-Za-z_][\w\0]*", text)
    if re.search(r"[$`]|\0[A-Za-z_]", text) or any("\0" in name for name in names):
        return None
    return names if all(is_untainted(flow.value(name)) for name in names) else None


def subscripted(text: str) -> list[str]:
    """The names that have a subscript in `text`. Assigning to one makes it an array."""
    return re.findall(r"\b(\w++)\[", text.replace('"', ""))


def _variable_in(expansion: Expansion) -> str:
    found = re.fullmatch(r"\$\{(\w+)(?::?-[0-9]+|\[[0-9]+\])\}", expansion.source)
    return expansion.variable or (found[1] if found else "_")


def _is_numeric(expansion: Expansion) -> bool:
    script = expansion.script
    last = script.stages[-1] if isinstance(script, Pipeline) else script
    if isinstance(script, Pipeline) and any(
        "&" in getattr(s, "source", "&") for s in script.stages
    ):
        return False
    return expansion.numeric or (
        isinstance(last, Simple)
        and not expansion.pipe
        and bool(_PRINTS_NUMBER.fullmatch(last.source))
    )


def _braces(word: Word, reading: Reading) -> list[tuple[Part, ...]] | None:
    """Brace expansion. None if the braces are nested or unusual, or give too many words."""
    # Quoted text and expansions are replaced by their index between NULs, which no command
    # contains.
    text = "".join(
        part.value if isinstance(part, Text) and not part.quoted else f"\0{index}\0"
        for index, part in enumerate(word.parts)
    )
    if "{" not in text or not ("," in text or ".." in text):
        return [word.parts]
    if "$" in text or re.search(r"\{[A-Z]\.\.[a-z]|\{[a-z]\.\.[A-Z]", text):
        reading.mark_opaque(word.source, "builds an expansion out of braces; write the words out")
    reading.step(text.count("{") + text.count(","))
    choices = [_choices(segment) for segment in _BRACES.split(text)]
    if not 0 < prod(map(len, choices)) <= _MAX_ALTERNATIVES or re.search(
        r"\$\w+[{,}]", word.source
    ):
        return None
    return [
        tuple(
            word.parts[int(chunk)] if index % 2 else Text(chunk, False)
            for index, chunk in enumerate("".join(chosen).split("\0"))
            if chunk
        )
        for chosen in product(*choices)
    ]


def _choices(segment: str) -> list[str]:
    if not _BRACES.fullmatch(segment):
        return [] if "{" in segment or "}" in segment else [segment]
    if "," in segment:
        return segment[1:-1].split(",")
    if found := _RANGE.fullmatch(segment):
        numbers = range(int(found[1]), int(found[2]) + 1)
        return [str(number) for number in numbers[: _MAX_ALTERNATIVES + 1]]
    return [] if ".." in segment else [segment]


def _pieces(parts: tuple[Part, ...], flow: Flow, *, splits: bool = True) -> Iterator[Piece]:
    for index, part in enumerate(parts):
        if isinstance(part, Expansion):
            yield _expanded(part, flow, splits and (part.many or not part.quoted))
            continue
        text = part.value
        if index == 0 and not part.quoted and "~" in text:
            start, text = _tilde(text, flow, alone=len(parts) == 1)
            yield from start
        if part.quoted or not splits:
            yield Piece(Kind.LITERAL, text)
            continue
        chunks = _WILDCARD.split(text)
        # A `[…]` that spans quotes or other brackets is a wildcard too. What it matches is unclear,
        # so it is treated as any words.
        if any("[" in chunk for chunk in chunks[::2]) and _closes_bracket(parts[index:]):
            yield Piece(Kind.WORDS, text)
            continue
        for position, chunk in enumerate(chunks):
            if chunk:
                yield Piece(Kind.WILDCARD if position % 2 else Kind.LITERAL, chunk)


def _closes_bracket(parts: tuple[Part, ...]) -> bool:
    first, *rest = parts
    later = any(isinstance(part, Text) and "]" in part.value for part in rest)
    return later or (isinstance(first, Text) and bool(re.search(r"\[.[^]]*\]", first.value[:256])))


def _tilde(text: str, flow: Flow, *, alone: bool) -> tuple[list[Piece], str]:
    """The pieces up to the end of a leading `~`, and the text after them."""
    assigned = _ASSIGNED.match(text)
    before = assigned[0] if assigned else ""
    rest = text[len(before) :]
    if assigned and ":~" in rest:
        return [Piece(Kind.LITERAL, before), Piece(Kind.UNKNOWN, rest)], ""
    prefix, slash, tail = rest.partition("/")
    if not prefix.startswith("~") or not (slash or alone):
        return [], text
    home = flow.value("HOME")
    known = prefix == "~" and isinstance(home, str)
    piece = Piece(Kind.LITERAL, str(home)) if known else Piece(Kind.UNKNOWN, prefix)
    return [Piece(Kind.LITERAL, before), piece], slash + tail


def _expanded(expansion: Expansion, flow: Flow, splits: bool) -> Piece:
    value = flow.value(expansion.variable) if expansion.variable else _printed(expansion)
    if expansion.pipe:
        return Piece(Kind.PATH, expansion.source)
    if value is Vague.NUMBER or _is_numeric(expansion):
        return Piece(Kind.NUMBER, expansion.source)
    if isinstance(value, str) and not splits:
        return Piece(Kind.LITERAL, value)
    if isinstance(value, str) and "IFS" not in flow.values and re.fullmatch(r"[^\s*?\[\\]+", value):
        return Piece(Kind.LITERAL, value)
    return Piece(Kind.WORDS if splits else Kind.UNKNOWN, expansion.source)


def _printed(expansion: Expansion) -> Value:
    """The value of `$(cat <<'END' … END)`, which is how agents write a commit message."""
    match expansion.script:
        case Simple(words=[Word("cat")], redirects=[here]) if here.source == "<<" and here.body:
            if here.target.bare is None and len(here.body.source) < _MAX_MESSAGE:
                return here.body.source.rstrip("\n")
    return Vague.ANYTHING
