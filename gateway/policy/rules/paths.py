"""Path rules in gitignore's style, compiled to regexes over absolute sandbox paths."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from unicodedata import normalize

from gateway.core.path_pattern import PathPattern
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT
from gateway.policy.rules.index import GAP, Pattern

# Python's regexes backtrack, and the mounts try these on every file of a workspace.
MAX_WILDCARDS = 4
MAX_ALTERNATIVES = 64

_TOKEN = re.compile(r"\\.|\*+|\?|\[[!^]?[^\]\[]+\]|.", re.DOTALL)
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_REGULAR_EXPRESSION = re.compile(r"^\^|(?<!\\)\$$|\.[*+]\\\.")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_LABEL = re.compile(r"^(?:file|path|pattern|glob)\s*[:=]\s*")
_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
_ANY_FOLDERS = "(?:/.*)?"


@dataclass(frozen=True, slots=True)
class PathGlob:
    """`names` are globs for each step down from the literal folder `base`; `**` is any number."""

    base: str
    names: tuple[str, ...]
    # Written with no `/`, `//` or `~/` in front, so a later `!` rule may carve from it.
    relative: bool = False
    wildcard: bool = False
    # Written as `folder/` or `folder/**`.
    whole_folder: bool = False

    def exactly(self) -> Pattern:
        """Matches what the glob names, and nothing below it."""
        steps = [_step(name) for name in self.names]
        regex = re.escape(self.base.rstrip("/")) + "".join(step.regex for step in steps)
        return Pattern(f"(?s)^{regex}$", "/".join(step.outline for step in steps) or self.base)

    def and_below(self) -> Pattern:
        """Matches what the glob names and all that is in it; for `folder/**`, the folder too."""
        pattern = self._folder().exactly()
        return Pattern(f"{pattern.regex[:-1]}{_ANY_FOLDERS}$", pattern.outline)

    def when_allowing(self) -> Pattern:
        """`src/*` stops at one level, though gitignore would go on into the folders there."""
        one_level = self.names and not self.whole_folder and GAP in _step(self.names[-1]).outline
        return self.exactly() if one_level else self.and_below()

    def restricting(self, rule: str, exceptions: tuple[str, ...]) -> PathPattern:
        """What a deny or ask rule matches."""
        root = posixpath.join(self.base, *self._literal_names())
        return PathPattern(rule, self.and_below().regex, exceptions, (), root, self.wildcard)

    def is_reopened_by(self, carving: "PathGlob") -> bool:
        """As in gitignore, nothing can be reopened inside a folder that is blocked as a whole."""
        if not self.relative or self.whole_folder or not self.names or not carving.names:
            return False
        last = _step(self.names[-1]).outline
        return GAP in last or bool(re.fullmatch(_step(carving.names[-1]).regex, f"/{last}"))

    def _folder(self) -> "PathGlob":
        return PathGlob(self.base, self.names[:-1]) if self.names[-1:] == ("**",) else self

    def _literal_names(self) -> Iterator[str]:
        for name in self.names:
            if GAP in (outline := _step(name).outline):
                return
            yield outline


def read_globs(specifier: str, *, restricts: bool) -> tuple[PathGlob, ...]:
    """Where text can be read two ways, a rule that `restricts` gets both. Raises ValueError."""
    if restricts:
        specifier = _checked(specifier)
    if re.search(r"\\[A-Za-z0-9]|\\$", specifier):
        raise ValueError("separate folders with /, since a backslash escapes the next character")
    if re.match(r"\$\{?[A-Z_]+\}?(/|$)|~[^/$]+/", specifier):
        raise ValueError("variables are not expanded; start with / for the workspace or ~/")
    texts = _expand_braces(specifier)
    if restricts:
        texts += [each for text in texts for each in _other_readings(text)]
        # An accented name can be stored composed or not, and both look the same.
        forms = (normalize(form, text) for text in texts for form in ("NFC", "NFD"))
        texts = list(dict.fromkeys((*texts, *forms)))
        texts += [f"/{text}" for text in texts if f"{text}/".startswith(f"{WORKSPACE_ROOT}/")]
    return tuple(_read_glob(text, restricts) for text in texts)


def seen_from_sandbox(glob: PathGlob, host_folder: PurePath) -> PathGlob | None:
    """The same files under /workspace, if the glob names them by their path on the host."""
    if glob.base != "/" or glob.names[:1] == ("**",):
        return None
    names = glob.names
    for parent in host_folder.parts[1:]:
        # `//home/**` is about the rest of that folder: binding a workspace there opens it.
        if names[:1] == ("**",) and len(names) > 1:
            break
        if names in ((), ("**",)) or not re.fullmatch(_step(names[0]).regex, f"/{parent}"):
            return None
        names = names[1:]
    return PathGlob(WORKSPACE_ROOT, names, wildcard=glob.wildcard, whole_folder=glob.whole_folder)


def as_on_host(glob: PathGlob, home: PurePath, folders: Sequence[PurePath]) -> PathGlob | None:
    """`~/project/x` or `/home/ann/project/x`, read as a path in one of these host folders."""
    if glob.relative or glob.base == "/":
        return None
    names = (*map(escape_glob, home.parts[1:] if glob.base == SANDBOX_HOME else ()), *glob.names)
    absolute = PathGlob("/", names, wildcard=glob.wildcard, whole_folder=glob.whole_folder)
    # `/*.pem` and `/**/x` mean the workspace's own top, not a way through the host's.
    plausible = glob.base == SANDBOX_HOME or not (names and GAP in _step(names[0]).outline)
    inside = plausible and any(seen_from_sandbox(absolute, folder) for folder in folders)
    return absolute if inside else None


def specifier_for(path: str) -> str:
    """How a rule spells an absolute sandbox path."""
    inside = path.startswith(f"{WORKSPACE_ROOT}/")
    return path.removeprefix(WORKSPACE_ROOT) if inside else f"/{path}"


def literal_path(specifier: str) -> Pattern:
    """Matches only the path that `specifier_for` spelt."""
    path = specifier[1:] if specifier.startswith("//") else WORKSPACE_ROOT + specifier
    return Pattern(f"^{re.escape(path)}$", path)


def escape_glob(text: str) -> str:
    return re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", text)


def _checked(specifier: str) -> str:
    """Raises ValueError for text that is plainly no glob, and so would deny nothing."""
    if _REGULAR_EXPRESSION.search(specifier):
        raise ValueError("a path is a glob such as *.pem, not a regular expression")
    if _DRIVE.match(specifier):
        # A path of another machine: it names nothing here, and is no mistake.
        return specifier.replace("\\", "/")
    return specifier


def _other_readings(text: str) -> Iterator[str]:
    """Without the quotes or the label that people put round a path, and each path of a list."""
    pieces = (each.strip() for each in re.split(r"[,;|]|(?<=['\"])\s+(?=['\"])", text))
    for piece in dict.fromkeys((text, *pieces)):
        bare = _LABEL.sub("", piece).strip(_QUOTES)
        if bare != text and bare.strip("/."):
            yield bare


def _expand_braces(text: str) -> list[str]:
    done, pending = [], [text]
    while pending:
        current = pending.pop()
        if group := _BRACES.search(current):
            before, after = current[: group.start()], current[group.end() :]
            pending += [before + choice + after for choice in reversed(group[1].split(","))]
        else:
            done.append(current)
        if len(done) + len(pending) > MAX_ALTERNATIVES:
            raise ValueError(f"its braces spell more than {MAX_ALTERNATIVES} paths")
    return done


def _read_glob(text: str, restricts: bool) -> PathGlob:
    base, rest = _split_base(text)
    names = _tidy(rest.split("/"))
    while names[:1] == [".."]:
        base, names = posixpath.dirname(base), names[1:]
    _check_size(names)
    whole_folder = rest.endswith("/") or names[-1:] == ["**"]
    named = names[:-1] if names[-1:] == ["**"] else names
    wildcard = any(GAP in _step(name).outline for name in named)
    relative = rest == text
    if relative and base == WORKSPACE_ROOT and _floats(text, names, restricts):
        names = _tidy(["**", *names])
    return PathGlob(base, tuple(names), relative, wildcard, whole_folder)


def _split_base(text: str) -> tuple[str, str]:
    if text.startswith("//"):
        return "/", text[2:]
    if text == "~" or text.startswith("~/"):
        return SANDBOX_HOME, text[2:]
    return WORKSPACE_ROOT, text.removeprefix("/")


def _tidy(names: Sequence[str]) -> list[str]:
    path = re.sub(r"(?<![^/])\*\*(/\*\*)+(?![^/])", "**", "/".join(filter(None, names)))
    return [name for name in posixpath.normpath(path).split("/") if name != "."]


def _floats(text: str, names: Sequence[str], restricts: bool) -> bool:
    """Whether a relative glob matches at any depth."""
    if restricts:
        return len(names) == 1 or (len(names) == 2 and names[1] == "**")
    return len(names) == 1 and not text.startswith("./")


def _check_size(names: Sequence[str]) -> None:
    most = max((len(re.findall(r"(?<!\\)\*+", name)) for name in names), default=0)
    if max(most, names.count("**")) > MAX_WILDCARDS:
        raise ValueError(f"use at most {MAX_WILDCARDS} * in a name and {MAX_WILDCARDS} ** in all")


def _step(name: str) -> Pattern:
    if name == "**":
        return Pattern(_ANY_FOLDERS, GAP)
    tokens = [_token(token) for token in _TOKEN.findall(name)]
    return Pattern(
        "/" + "".join(token.regex for token in tokens), "".join(token.outline for token in tokens)
    )


def _token(token: str) -> Pattern:
    if token.startswith("*"):
        return Pattern("[^/]*", GAP)
    if token == "?":
        return Pattern("[^/]", GAP)
    if token.startswith("[") and len(token) > 1:
        # Web frameworks name folders `[id]`, and people do not escape them.
        return Pattern(f"(?:{_character_class(token[1:-1])}|{re.escape(token)})", GAP)
    return Pattern(re.escape(token[-1]), token[-1])


def _character_class(body: str) -> str:
    negated = body[0] in "!^" and len(body) > 1
    members = [
        f"{re.escape(first)}-{re.escape(last)}" if first <= last else re.escape(first + dash + last)
        for first, dash, last in re.findall(r"(.)(?:(-)(.))?", body[negated:], re.DOTALL)
    ]
    return f"[{'^/' if negated else ''}{''.join(members)}]"
