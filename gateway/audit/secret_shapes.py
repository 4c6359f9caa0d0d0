"""Regular expressions for common formats of secret.

Every pattern runs in linear time: each repeat is bounded, or can start only once in a run of its
characters. No match contains a command substitution, since redacting one would hide what an agent
ran.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_NAMES = (
    r"(?:pass(?:word|wd|phrase)|secret(?:[_-]?key(?:_base)?)?|token|credentials?"
    r"|(?:api|access|account|private|signing|encryption|audit_?)[_-]?key)"
)
# A quoted value may contain spaces or shell operators, but not both. Text with both is more likely
# the commands that lie between two quoted strings.
_QUOTED = r"(?>(?:[^\s\"'`$]|\$(?!\()){1,512})|[^\n\"'`$;&|]{1,512}+"
_BARE = r"[^\s\"'`;&|<>(){},\\]"
# An unquoted value followed by `(`, as in `token = next(words)`, is code and not a secret.
_VALUE = rf"(?:\\?[\"'](?!\$)({_QUOTED})[\"']|(?![$=:\[-])({_BARE}{{1,2048}}+)(?!\())"
_START = r"(?<![A-Za-z0-9])"

# For speed, a pattern is tried only if the lower-cased text contains one of its clues. The last
# group that matches is the secret.
_SHAPES = [
    (clues.split(), re.compile(pattern, re.ASCII))
    for clues, pattern in [
        (
            "cg_ github_pat_ glpat- sk- xox xapp- pypi- aiza ya29.",
            _START
            + r"((?:cg_|github_pat_|glpat-|sk-|xox[a-z]-|xapp-|pypi-|AIza|ya29\.)[\w-]{20,})",
        ),
        (
            "ghp_ gho_ ghu_ ghs_ ghr_ npm_ hf_ k_live_ k_test_",
            _START + r"((?:gh[pousr]|npm|hf|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20,})",
        ),
        ("whsec_", r"(whsec_[A-Za-z0-9+/=]{16,})"),
        ("akia asia", _START + r"(A[KS]IA[A-Z0-9]{16})"),
        ("eyj", r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"),
        (
            "-----begin",
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
            r"((?>(?:(?>(?:\s|\\[rn]){1,40})"
            r"(?:(?:Proc-Type|DEK-Info): [\w,-]+|[A-Za-z0-9+/=]{16,}+"
            r"|[A-Za-z0-9+/=]++(?=(?>(?:\s|\\[rn]){1,40})(?:=|-----END))))+))",
        ),
        (
            # A private key as Read and Grep print it, with a number or path before each line.
            "-----begin",
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
            r"((?>(?:\r?\n(?: *[0-9]+\t|/[^\s:;|&$`<>]{1,1000}+:(?:[0-9]+:)?)"
            r"(?:(?:Proc-Type|DEK-Info): [\w,-]+|[A-Za-z0-9+/=]*+(?=\r?\n|$)))+))",
        ),
        ("hooks.slack.com", r"hooks\.slack\.com/services/([\w/]+)"),
        ("://", r"://[^\s/:@]{0,256}+:(?!\$)((?:[^\s/\"'`$;|]|\$(?!\()){1,512})@"),
        ("curl", rf"\s(?:-u ?|--user[ =])[\"']?[\w.@-]{{0,256}}+:(?!\$)({_BARE}+)"),
        ("bearer", r"(?i)\bbearer ([\w.~+/=-]{16,})"),
        (
            "authorization",
            r"(?i)authorization[\"']?: {0,3}[\"']?(?>(?:basic|bearer|token) |)([\w.~+/=-]+)",
        ),
        ("cookie:", r"(?i)cookie: ((?:[\w.-]{1,256}+=[\w.~+/=%-]*+(?:; )?)+)"),
        ("sig= signature=", r"(?i)[?&](?:sig|x-amz-signature|x-goog-signature)=([\w%+/=-]+)"),
        (
            "pass secret token key credential",
            rf"(?i){_NAMES}(?:\\?[\"'])?(?: {{1,3}}= {{1,3}}|=|: {{0,3}}){_VALUE}",
        ),
        ("--", rf"(?i)--(?:[a-z]{{1,20}}-){{0,3}}{_NAMES} {_VALUE}"),
    ]
]
_SECRET_NAME = re.compile(rf"(?i)(?:{_NAMES}|authorization|cookie)$")


def secret_spans(text: str) -> Iterator[Span]:
    lowered = text.lower()
    for clues, pattern in _SHAPES:
        for clue in clues:
            if clue in lowered:
                yield from (match.span(match.lastindex or 0) for match in pattern.finditer(text))
                break


def names_a_secret(field: str) -> bool:
    return _SECRET_NAME.search(field) is not None
