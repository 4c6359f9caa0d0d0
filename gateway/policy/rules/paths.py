"""Path rules in gitignore's style, compiled to regexes over absolute sandbox paths."""

import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from unicodedata import normalize

from gateway.core.automaton import fits
from gateway.core.bounded import MB, memoized
from gateway.core.path_pattern import PathPattern, folded
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT
from gateway.policy.pattern_index import GAP, Pattern

# Each wildcard multiplies the states that matching may need.
MAX_WILDCARDS = 4
MAX_ALTERNATIVES = 64

_TOKEN = re.compile(r"\\.|\*+|\?|\[[!^]?[^\]\[]+\]|.", re.DOTALL)
_SPECIAL = re.compile(r"[\\*?\[]")
_BRACES = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")
_REGULAR_EXPRESSION = re.compile(r"^\^|(?<!\\)\$$|\.[*+]\\\.")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_LABEL = re.compile(r"^(?:file|path|pattern|glob)\s*[:=]\s*")
_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
_ANY_FOLDERS = "(?:/.*)?"


@dataclass(frozen=True, slots=True)
class PathGlob:
    """A glob below the literal folder `base`.

    `names` has one glob for each path segment, and `**` matches any number of segments.
    """

    base: str
    names: tuple[str, ...]
    # Written with no `/`, `//` or `~/` in front, so a later `!` rule may make exceptions to it.
    relative: bool = False
    wildcard: bool = False
    # Written as `folder/` or `folder/**`.
    whole_folder: bool = False
    # It is in `folded` form, and is tried on paths in that form too.
    folds: bool = False

    def as_folded(self) -> "PathGlob":
        names = tuple(map(folded, self.names))
        return replace(self, base=folded(self.base), names=names, folds=True)

    def exactly(self) -> Pattern:
        """Matches what the glob names, and nothing below it."""
        segments = [_segment(name) for name in self.names]
        regex = re.escape(self.base.rstrip("/")) + "".join(each.regex for each in segments)
        return Pattern(f"(?s)^{regex}$", "/".join(each.template for each in segments) or self.base)

    def and_below(self) -> Pattern:
        """Matches what the glob names and all that is in it; for `folder/**`, the folder too."""
        pattern = self._folder().exactly()
        return Pattern(f"{pattern.regex[:-1]}{_ANY_FOLDERS}$", pattern.template)

    def allow_pattern(self) -> Pattern:
        """The pattern for an allow rule. Unlike in gitignore, `src/*` matches one level only."""
        one_level = (
            self.names and not self.whole_folder and GAP in _segment(self.names[-1]).template
        )
        return self.exactly() if one_level else self.and_below()

    def restricting(self, rule: str, exceptions: tuple[str, ...]) -> PathPattern:
        """The pattern for a deny or ask rule, in the form that the mounts and the runner use."""
        root = posixpath.join(self.base, *self._literal_names())
        found = self.and_below()
        return PathPattern(
            rule, found.regex, exceptions, (), root, self.wildcard, found.pieces, self.folds
        )

    def is_reopened_by(self, negation: "PathGlob") -> bool:
        """As in gitignore, nothing can be reopened inside a folder that is blocked as a whole."""
        if not self.relative or self.whole_folder or not self.names or not negation.names:
            return False
        last = _segment(self.names[-1]).template
        return GAP in last or fits(_segment(negation.names[-1]).regex, f"/{last}")

    def _folder(self) -> "PathGlob":
        return PathGlob(self.base, self.names[:-1]) if self.names[-1:] == ("**",) else self

    def _literal_names(self) -> Iterator[str]:
        for name in self.names:
            if GAP in (template := _segment(name).template):
                return
            yield template


def read_globs(specifier: str, *, restricts: bool) -> tuple[PathGlob, ...]:
    """Ambiguous text gives a glob for each reading if the rule `restricts`. Raises ValueError."""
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
        if names in ((), ("**",)) or not fits(_segment(names[0]).regex, f"/{parent}"):
            return None
        names = names[1:]
    return PathGlob(WORKSPACE_ROOT, names, wildcard=glob.wildcard, whole_folder=glob.whole_folder)


def as_on_host(glob: PathGlob, home: PurePath, folders: Sequence[PurePath]) -> PathGlob | None:
    """Rereads `~/project/x` or `/home/ann/project/x` as a host path, if it is in `folders`."""
    if glob.relative or glob.base == "/":
        return None
    names = (*map(escape_glob, home.parts[1:] if glob.base == SANDBOX_HOME else ()), *glob.names)
    absolute = PathGlob("/", names, wildcard=glob.wildcard, whole_folder=glob.whole_folder)
    # `/*.pem` and `/**/x` start at the workspace's root, and are not meant as host paths.
    plausible = glob.base == SANDBOX_HOME or not (names and GAP in _segment(names[0]).template)
    inside = plausible and any(seen_from_sandbox(absolute, folder) for folder in folders)
    return absolute if inside else None


def spelt_below(glob: PathGlob, host_folder: PurePath) -> list[str]:
    """Specifiers, starting at the folder, for what an absolute glob names in it.

    Unlike in `seen_from_sandbox`, a glob for a folder above it names all of it.
    """
    names = glob.names
    # How many of the names may have been used up so far.
    used = {0}
    for parent in host_folder.parts[1:]:
        used |= {n + 1 for n in used if names[n : n + 1] == ("**",)}
        used = {
            n if names[n : n + 1] in ((), ("**",)) else n + 1
            for n in used
            if n == len(names) or fits(_segment(names[n]).regex, f"/{parent}")
        }
    return ["/" + ("/".join(names[n:]) or "**") for n in sorted(used)]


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
    """Raises ValueError for a regular expression, which as a glob would deny nothing."""
    if _REGULAR_EXPRESSION.search(specifier):
        raise ValueError("a path is a glob such as *.pem, not a regular expression")
    if _DRIVE.match(specifier):
        # A Windows path from another machine's settings. It matches nothing here, but is not an
        # error.
        return specifier.replace("\\", "/")
    return specifier


def _other_readings(text: str) -> Iterator[str]:
    """The path without surrounding quotes or a `file:` label, and each path if it is a list."""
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
            raise ValueError(f"its braces expand to more than {MAX_ALTERNATIVES} paths")
    return done


def _read_glob(text: str, restricts: bool) -> PathGlob:
    base, rest = _split_base(text)
    names = _tidy(rest.split("/"))
    while names[:1] == [".."]:
        base, names = posixpath.dirname(base), names[1:]
    _check_size(names)
    whole_folder = rest.endswith("/") or names[-1:] == ["**"]
    named = names[:-1] if names[-1:] == ["**"] else names
    wildcard = any(GAP in _segment(name).template for name in named)
    relative = rest == text
    if relative and base == WORKSPACE_ROOT and _matches_any_depth(text, names, restricts):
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


def _matches_any_depth(text: str, names: Sequence[str], restricts: bool) -> bool:
    """Whether a relative glob matches at any depth."""
    if restricts:
        return len(names) == 1 or (len(names) == 2 and names[1] == "**")
    return len(names) == 1 and not text.startswith("./")


def _check_size(names: Sequence[str]) -> None:
    most = max((len(re.findall(r"(?<!\\)\*+", name)) for name in names), default=0)
    if max(most, names.count("**")) > MAX_WILDCARDS:
        raise ValueError(f"use at most {MAX_WILDCARDS} * in a name and {MAX_WILDCARDS} ** in all")


@memoized(4 * MB, lambda segment, name: 200 + 3 * sys.getsizeof(segment.regex))
def _segment(name: str) -> Pattern:
    if name == "**":
        return Pattern(_ANY_FOLDERS, GAP)
    if not _SPECIAL.search(name):
        return Pattern(f"/{re.escape(name)}", name)
    tokens = [_token(token) for token in _TOKEN.findall(name)]
    return Pattern(
        "/" + "".join(token.regex for token in tokens), "".join(token.template for token in tokens)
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
