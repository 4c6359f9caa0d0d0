"""Just enough of a Rego file's shape to spot mistakes. OPA has already parsed it."""

import re
from dataclasses import dataclass

_COMMENT_OR_STRING = re.compile(r'#[^\n]*|"(?:[^"\\\n]|\\.)*"|`[^`]*`')
_PACKAGE = re.compile(r"^\s*(package)\s+([^\s#]+)", re.MULTILINE)
_BRACKET_OR_HEAD = re.compile(
    r"[\[({]|[\])}]|^[ \t]*(?:default[ \t]+)?(?P<name>[A-Za-z_]\w*)(?P<contains>\s+contains\b)?",
    re.MULTILINE,
)
_NOT_RULES = frozenset({"package", "import", "else", "if"})


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    line: int
    is_set: bool


@dataclass(frozen=True, slots=True)
class Outline:
    file: str
    text: str
    # The text with comments and strings blanked, every other character staying in its place.
    code: str
    package: str
    package_line: int
    rules: tuple[Rule, ...]

    def place(self, offset: int) -> str:
        return f"{self.file}:{_line(self.text, offset)}"


def outline(file: str, text: str) -> Outline:
    code = _COMMENT_OR_STRING.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
    keyword = _PACKAGE.search(code)
    start = keyword.start(1) if keyword else 0
    written = re.match(r"package\s+([^\s#]+)", text[start:])
    package = re.sub(r'\["([^"]*)"\]', r".\1", written[1]) if written else ""
    return Outline(file, text, code, package, _line(text, start), _rules(code))


def _rules(code: str) -> tuple[Rule, ...]:
    rules, depth, line, counted = [], 0, 1, 0
    for found in _BRACKET_OR_HEAD.finditer(code):
        if not found["name"]:
            depth += 1 if found[0] in "[({" else -1
        elif depth == 0 and found["name"] not in _NOT_RULES:
            line, counted = line + code.count("\n", counted, found.start()), found.start()
            rules.append(Rule(found["name"], line, is_set=bool(found["contains"])))
    return tuple(rules)


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
