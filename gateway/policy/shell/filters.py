"""Whether a `sed` or `awk` program certainly does nothing but turn input into output."""

import re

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


def sed_only_filters(program: str) -> bool:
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


def awk_only_filters(program: str) -> bool:
    """False for `system`, `getline`, pipes and redirected output."""
    if len(program) > _MAX_PROGRAM or re.search(r"system|\\\n", program):
        return False
    code = _AWK_LITERAL.sub("0", program)
    # Past a comment or a doubtful slash, it is not certain which quotes pair up.
    if "#" in code or '"' in code or ("/" in code and '"' in program):
        return not (_AWK_EFFECT.search(program) or ">" in program.partition("print")[2])
    return not (_AWK_EFFECT.search(code) or _AWK_REDIRECT.search(code))
