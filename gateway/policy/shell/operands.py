"""Which arguments of well-known programs are files, and what happens to them.

Also checks whether a `sed` or `awk` program only filters its input.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gateway.policy.shell.arguments import Argument, Kind, Piece
from gateway.policy.shell.options import Options, names, split_options
from gateway.policy.shell.script import MAX_PATH

_UNKNOWN_PATH = Argument.of("…", [Piece(Kind.UNKNOWN, "…")])
_GREP_VALUED = (
    "-e -f -m -A -B -C -d -D --regexp --file --max-count --after-context --before-context "
    "--context --include --exclude --exclude-dir --exclude-from --label"
)
_RG_VALUED = (
    "-e -f -m -A -B -C -g -t -T -j -M -r -d -E --regexp --file --max-count --after-context "
    "--before-context --context --glob --iglob --type --type-not --max-depth --replace "
    "--sort --color"
)
_PLAIN_READERS = names("""
    cat tac rev less more base32 base64 cksum b2sum md5sum sha1sum sha224sum sha256sum sha384sum
    sha512sum sum wc cmp comm file zcat bzcat xzcat expand unexpand fmt tsort
""")
# Programs that read every operand, with their flags that take a value.
_READERS = {
    **dict.fromkeys(_PLAIN_READERS, ""),
    "head": "-n -c --lines --bytes",
    "tail": "-n -c -s --lines --bytes --pid",
    "cut": "-b -c -d -f --bytes --characters --delimiter --fields --output-delimiter",
    "diff": "-U -C -I -x -X -L -W --exclude --label",
    "nl": "-b -s -w -v -i -n",
    "od": "-A -j -N -t",
    "hexdump": "-n -s -e",
    "strings": "-n -t -e",
    "paste": "-d",
    "join": "-1 -2 -j -t -a -v -e -o",
    "column": "-s -c -o -N",
    "fold": "-w",
}
# Programs that change every operand.
_WRITERS = {
    "mkdir": "-m --mode",
    "touch": "-d -r -t --date --reference --time",
    "truncate": "-s -r --size --reference",
    "shred": "-n -s --iterations --size",
}
_MAX_PROGRAM = 8_192
_BRACKET = r"\[\^?\]?(?>(?:\[:\w+:\]|(?!\[[:.=])[^]\n])*)\]"
_ADDRESS = rf"(?:[0-9]+(?:~[0-9]+)?|\$|[+~][0-9]+|/(?>(?:{_BRACKET}|\\.|[^/\\\n\[])*)/[IM]*)"
_SED_COMMAND = re.compile(
    rf"""[\s;]*+(?:{_ADDRESS}(?:\ *,\ *{_ADDRESS})?)?[\ !]*+
    (?: [{{}}]
      | [pPdDnNgGhHxz=F] | [qQl]\ *[0-9]*
      | [:btT]\ *\w*+(?=[;\n]|\Z)
      | [aic](?>(?:\\[\s\S]|[^\\\n])*)
      | \#.*
      | s(?P<s>[^\w\s\\\[\]]) (?>(?:{_BRACKET}|\\.|(?!(?P=s))[^\\\n\[])*) (?P=s)
          (?>(?:\\[\s\S]|(?!(?P=s))[^\\\n])*) (?P=s) [gpiImM0-9\ \t]*+ (?=[;}}\n\#]|\Z)
      | y(?P<y>[^\w\s\\]) (?:(?>(?:\\.|(?!(?P=y))[^\\\n])*)(?P=y)){{2}}
    )[\s;]*+""",
    re.X,
)
# A `/` begins a regular expression only where it cannot be a division.
_AWK_LITERAL = re.compile(
    r'"(?>(?:\\.|[^"\\\n])*)"|(?:^|(?<=[~(,!{};&|]))\s*+/(?>(?:\\.|\[[^]/\n]*+\]|[^/\\\n\[])+)/'
)
_AWK_EFFECT = re.compile(r"system|getline|ARGV|SYMTAB|@|(?<!\|)\|(?!\|)")
_AWK_REDIRECT = re.compile(r"print[^;{}]*>")


@dataclass(slots=True)
class Effects:
    reads: list[Argument] = field(default_factory=list)
    writes: list[Argument] = field(default_factory=list)
    removes: list[Argument] = field(default_factory=list)
    redirects: list[Argument] = field(default_factory=list)
    # False if the arguments include a sed or awk program that may do more than these lists show.
    inert: bool = True


def effects_of(program: str, arguments: Sequence[Argument]) -> Effects:
    if program in _READERS:
        return Effects(reads=_files(split_options(arguments, _READERS[program]).operands))
    if program in _WRITERS:
        return Effects(writes=split_options(arguments, _WRITERS[program]).operands)
    handler = _HANDLERS.get(program)
    return handler(program, arguments) if handler else Effects()


def git_effects(arguments: Sequence[Argument]) -> Effects:
    """`arguments` start at the subcommand. A revision is treated as a file, which is safe."""
    subcommand = arguments[0].text if arguments else ""
    options = split_options(arguments[1:], "-n -S -G -L -e --output --grep --author --since")
    if subcommand in ("diff", "show", "log", "blame", "cat-file"):
        reads = [a.after(a.head.find(":") + 1) for a in options.operands if a.head[:2] != ":!"]
        return Effects(reads=reads, writes=options.values("--output"))
    if subcommand == "rm" and not options.has("--cached -n --dry-run"):
        return Effects(removes=options.operands)
    return _transfer("mv", arguments[1:]) if subcommand == "mv" else Effects()


def _files(operands: Sequence[Argument]) -> list[Argument]:
    return [operand for operand in operands if operand.text != "-"]


def _program_and_files(
    options: Options, inline: str, from_file: str
) -> tuple[list[Argument], list[Argument]]:
    """The first operand is the pattern or program, unless a flag gave one."""
    if options.has(f"{inline} {from_file}"):
        return options.values(inline), _files(options.operands)
    return options.operands[:1], _files(options.operands[1:])


def _search(program: str, arguments: Sequence[Argument]) -> Effects:
    options = split_options(arguments, _RG_VALUED if program == "rg" else _GREP_VALUED)
    _, files = _program_and_files(options, "-e --regexp", "-f --file")
    return Effects(reads=files + options.values("-f --file"))


def _jq(_: str, arguments: Sequence[Argument]) -> Effects:
    rest, reads, plain = iter(arguments), [], []
    for argument in rest:
        if argument.text in ("--arg", "--argjson", "--slurpfile", "--rawfile"):
            pair = [value for _, value in zip(range(2), rest, strict=False)]
            reads += pair[1:] if argument.text.endswith("file") else []
        else:
            plain.append(argument)
    options = split_options(plain, "-f -L --from-file --indent")
    files = _program_and_files(options, "", "-f --from-file")[1]
    return Effects(reads=reads + files + options.values("-f --from-file"))


def _sed(_: str, arguments: Sequence[Argument]) -> Effects:
    options = split_options(arguments, "-e -f -l --expression --file --line-length", attached="-i")
    scripts, files = _program_and_files(options, "-e --expression", "-f --file")
    samples = [script.sample for script in scripts]
    filters = all(sample is not None and _sed_only_filters(sample) for sample in samples)
    effects = Effects(reads=files + options.values("-f --file"))
    effects.inert = filters and not options.has("-f --file") and not options.unsure
    if options.has("-i --in-place"):
        effects.writes = list(files)
        for suffix in options.values("-i --in-place")[-1:]:
            # A suffix with `*` or `/` can put the backup anywhere.
            plain = re.fullmatch(r"[\w.~-]{0,32}", suffix.text)
            effects.writes += [
                _joined(file, suffix.text) if plain else _UNKNOWN_PATH for file in files
            ]
    return effects


def _awk(_: str, arguments: Sequence[Argument]) -> Effects:
    options = split_options(arguments, "-F -v -f", mixed=False)
    programs, files = _program_and_files(options, "", "-f")
    plain = all(flag in ("-F", "-v") for flag, _ in options.flags) and not options.unsure
    samples = [program.sample for program in programs]
    inert = plain and all(sample is not None and _awk_only_filters(sample) for sample in samples)
    return Effects(reads=files + options.values("-f"), inert=inert)


def _sort(_: str, arguments: Sequence[Argument]) -> Effects:
    options = split_options(arguments, "-k -t -o -S -T --key --field-separator --output")
    return Effects(reads=_files(options.operands), writes=options.values("-o --output"))


def _input_output(program: str, arguments: Sequence[Argument]) -> Effects:
    valued = "-f -s -w" if program == "uniq" else "-c -g -l -o -s -n"
    operands = split_options(arguments, valued).operands
    return Effects(reads=_files(operands[:1]), writes=_files(operands[1:]))


def _remove(program: str, arguments: Sequence[Argument]) -> Effects:
    return Effects(removes=[a for a in split_options(arguments).operands if a.text])


def _transfer(program: str, arguments: Sequence[Argument]) -> Effects:
    valued = "-t -S --target-directory --suffix" + (" -m -o -g" if program == "install" else "")
    options = split_options(arguments, valued)
    sources, places = options.operands, options.values("-t --target-directory")
    if not places and len(sources) > 1:
        sources, places = sources[:-1], sources[-1:]
    elif not places:
        places = [Argument.literal(".")] if program == "ln" else sources
    # The text does not show whether the destination is a folder, so both cases are reported.
    writes = places + [_inside(place, source) for place in places[-1:] for source in sources]
    if any(operand.has(Kind.UNKNOWN, Kind.WORDS) for operand in sources):
        writes.append(_UNKNOWN_PATH)
    reads = [] if program == "ln" else sources
    return Effects(reads=reads, writes=writes, removes=sources if program == "mv" else [])


def _inside(folder: Argument, source: Argument) -> Argument:
    if len(folder.text) > MAX_PATH:
        return _UNKNOWN_PATH
    name: list[Piece] = []
    for index, (kind, text) in enumerate(reversed(source.pieces)):
        _, slash, last = (text if index else text.rstrip("/")).rpartition("/")
        name.insert(0, Piece(kind, last))
        if slash:
            break
    return Argument.of(folder.source, [*folder.pieces, Piece(Kind.LITERAL, "/"), *name])


def _joined(argument: Argument, suffix: str) -> Argument:
    return Argument.of(argument.source, [*argument.pieces, Piece(Kind.LITERAL, suffix)])


def _change_attributes(_: str, arguments: Sequence[Argument]) -> Effects:
    options = split_options(arguments)
    mode_is_flag = options.has("-r -w -x --reference")
    return Effects(writes=options.operands if mode_is_flag else options.operands[1:])


def _dd(_: str, arguments: Sequence[Argument]) -> Effects:
    return Effects(
        reads=[argument.after(3) for argument in arguments if argument.head.startswith("if=")],
        writes=[argument.after(3) for argument in arguments if argument.head.startswith("of=")],
    )


def _tee(_: str, arguments: Sequence[Argument]) -> Effects:
    return Effects(redirects=split_options(arguments).operands)


def _source(_: str, arguments: Sequence[Argument]) -> Effects:
    return Effects(reads=list(arguments[:1]))


def _find(_: str, arguments: Sequence[Argument]) -> Effects:
    effects = Effects()
    for flag, value in itertools.pairwise(arguments):
        if flag.text in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            effects.writes.append(value)
    texts = [argument.text for argument in arguments]
    if "-delete" in texts:
        first = next(index for index, text in enumerate(texts) if text.startswith(("-", "(", "!")))
        everything = set(texts[first:]) <= {"-delete", "-depth", "-mindepth", "1", "-type", "f"}
        starts = list(arguments[:first]) or [Argument.literal(".")]
        effects.removes = starts if everything else [_UNKNOWN_PATH]
    return effects


_HANDLERS: dict[str, Callable[[str, Sequence[Argument]], Effects]] = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg"), _search),
    **dict.fromkeys(("awk", "gawk", "mawk"), _awk),
    **dict.fromkeys(("uniq", "xxd"), _input_output),
    **dict.fromkeys(("rm", "rmdir", "unlink"), _remove),
    **dict.fromkeys(("cp", "mv", "ln", "install"), _transfer),
    **dict.fromkeys(("chmod", "chown", "chgrp"), _change_attributes),
    **dict.fromkeys(("source", "."), _source),
    "jq": _jq,
    "sed": _sed,
    "sort": _sort,
    "dd": _dd,
    "tee": _tee,
    "find": _find,
}


def _sed_only_filters(program: str) -> bool:
    """False for `e`, `w`, `W`, `r` and `R`, as commands or as flags of `s`."""
    if len(program) > _MAX_PROGRAM:
        return False
    position = 0
    while position < len(program):
        command = _SED_COMMAND.match(program, position)
        if not command:
            return False
        position = command.end()
    return True


def _awk_only_filters(program: str) -> bool:
    """False for `system`, `getline`, pipes and redirected output."""
    if len(program) > _MAX_PROGRAM or re.search(r"system|\\\n", program):
        return False
    code = _AWK_LITERAL.sub("0", program)
    # After a comment or an ambiguous slash it is unclear which quotes pair up, so the string
    # literals are searched too.
    if "#" in code or '"' in code or ("/" in code and '"' in program):
        return not (_AWK_EFFECT.search(program) or ">" in program.partition("print")[2])
    return not (_AWK_EFFECT.search(code) or _AWK_REDIRECT.search(code))
