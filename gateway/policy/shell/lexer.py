"""Splits shell text into leaves (simple commands, tests) and the skeleton that joins them.

tree-sitter-bash misreads words and here-documents without reporting an error. So it is shown only
the skeleton, such as `if c0 ; then c1 | c2 ; fi`, in which `c1` stands for the second leaf.
"""

import re
from contextlib import suppress

from gateway.policy.shell.grammar import Skeleton
from gateway.policy.shell.limits import Reading, Unreadable
from gateway.policy.shell.syntax import (
    Each,
    Expansion,
    Node,
    Redirect,
    Sequence,
    Simple,
    Test,
    Text,
    Word,
)
from gateway.policy.shell.words import HERE_DOCUMENT, WordScanner

_BLANKS = re.compile(r"(?>(?:[ \t]++|\\\n)*)(?:#[^\n]*+)?")
_CONTROL = re.compile(r";;&|;;|;&|;|&&|\|\||\|&|\||&(?!>)")
_REDIRECT = re.compile(r"(?:[0-9]{0,9}(<<<|<<-|<<|<>|<&|>&|>>|>\||[<>](?!\())|(&>>?))")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()|]|[<>](?!\()")
_EMPTY_PARENTHESES = re.compile(r"[ \t]*\([ \t]*\)")
_TIME_OPTIONS = re.compile(r"(?:[ \t]+(?:-p|--)(?=[ \t]))*")
_TIMED_COMPOUND = re.compile(
    r"[ \t]*(?:\(|(?:[{!]|\[\[|if|for|while|until|case|time|coproc)\s|\w+\+?=)"
)
_ARRAY_START = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NUMERIC_TESTS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_CLOSERS = {"{": "}", "(": ")", "if": "fi", "while": "done", "until": "done", "case": "esac"}
_ALL_ARGUMENTS = Word('"$@"', (Expansion("$@", quoted=True, many=True),))
_CONTINUATION = re.compile(r"(\\\\)|\\\n")
_MAX_DELIMITER = 200


def parse(text: str, reading: Reading) -> Node:
    """If the text does not parse, marks the script opaque and returns the commands found."""
    lexer = _Lexer(text, reading)
    try:
        return lexer.commands()
    except Unreadable as error:
        reading.opaque_reasons.append(f"the text could not be parsed: {error}")
        return Sequence(list(lexer.skeleton.leaves))


class _Lexer(WordScanner):
    def __init__(self, text: str, reading: Reading, position: int = 0, enclosed: bool = False):
        super().__init__(text, reading, position)
        self.skeleton = Skeleton(reading)
        self._enclosed = enclosed
        self._awaited: list[str] = []
        self._here_documents: list[Redirect] = []

    def substitution(self) -> Node:
        inner = _Lexer(self.text, self.reading, self.position, enclosed=True)
        try:
            node = inner.commands()
        except Unreadable:
            self.skeleton.leaves += inner.skeleton.leaves
            raise
        self.position = inner.position
        return node

    def script(self, text: str) -> Node:
        return parse(text, self.reading)

    def commands(self) -> Node:
        while True:
            self.reading.step()
            self.take(_BLANKS)
            if self.position >= len(self.text) or (self.at(")") and not self._awaited):
                break
            self._token()
        if self._enclosed:
            self.expect(")")
        elif self.at(")"):
            raise Unreadable("a ) closes nothing")
        if self._awaited:
            raise Unreadable(f"a closing {self._awaited[-1]} is missing")
        if self._here_documents:
            raise Unreadable("a here-document has no body")
        return self.skeleton.tree()

    def _token(self) -> None:
        if self.at("\n"):
            self._newline()
            self.skeleton.end_line()
        elif control := self.take(_CONTROL):
            self._control(control[0])
        elif self.at("((") and (expression := self.arithmetic()):
            self._compound_leaf(Test([], [expression]))
        elif self.at(("(", ")")):
            self.position += 1
            self._keyword(self.text[self.position - 1])
        elif _REDIRECT.match(self.text, self.position):
            self._simple(self.position, [])
        else:
            start, word = self.position, self._required_word()
            if not self._keyword(word.bare):
                self._simple(start, [self._with_array(word)])

    def _control(self, operator: str) -> None:
        if operator not in (";;", ";&", ";;&"):
            self.skeleton.add("|" if operator == "|&" else operator)
        elif self._awaited[-1:] == ["esac"]:
            self.skeleton.add(";;")
            self._case_patterns()
        else:
            raise Unreadable(f"{operator} stands outside `case`")

    def _keyword(self, keyword: str | None) -> bool:
        match keyword:
            case "{" | "(" | "if" | "while" | "until":
                self._open(keyword)
            case "}" | ")" | "fi" | "done" | "esac":
                self._close(keyword)
            case "then" | "elif" | "else" | "do" | "!":
                self.skeleton.add(keyword)
            case "for":
                self._for()
            case "case":
                self._case()
            case "[[":
                self._compound_leaf(self._test())
            case "function":
                self._function(self._required_word())
            case "time":
                return self._times_compound()
            case "coproc" | "select":
                self.reading.mark_opaque(keyword, "is not read; use `&` or a plain loop")
            case _:
                return False
        return True

    def _times_compound(self) -> bool:
        """Whether `time` is a keyword here. Before a simple command it is read as a wrapper."""
        start = self.position
        self.take(_TIME_OPTIONS)
        if _TIMED_COMPOUND.match(self.text, self.position):
            return True
        self.position = start
        return False

    def _open(self, keyword: str) -> None:
        self._awaited.append(_CLOSERS[keyword])
        self.skeleton.add(keyword)

    def _close(self, keyword: str) -> None:
        if self._awaited[-1:] != [keyword]:
            raise Unreadable(f"{keyword} closes nothing")
        self._awaited.pop()
        self.skeleton.add(keyword)
        start, redirects = self.position, []
        while redirect := self._redirect():
            redirects.append(redirect)
        if redirects:
            self.skeleton.redirect(Simple(self.text[start : self.position].strip(), [], redirects))

    def _compound_leaf(self, leaf: Test) -> None:
        self._open("{")
        self.skeleton.add_leaf(leaf)
        self.skeleton.add(";")
        self._close("}")

    def _simple(self, start: int, words: list[Word]) -> None:
        if words and _EMPTY_PARENTHESES.match(self.text, self.position):
            self._function(words[0])
            return
        simple = Simple("", words, [])
        end = self.position
        try:
            while True:
                if redirect := self._redirect():
                    simple.redirects.append(redirect)
                elif (word := self.word()).parts:
                    if (
                        word.source.startswith("{")
                        and word.source.endswith("}")
                        and self.at(("<", ">"))
                    ):
                        self._named_descriptor(word)
                    words.append(self._with_array(word))
                else:
                    break
                end = self.position
        finally:
            simple.source = self.text[start:end]
            self.skeleton.add_leaf(simple)

    def _named_descriptor(self, word: Word) -> None:
        if word.source != "{}":
            self.reading.mark_opaque(word.source, "names a descriptor; give it a number")

    def _redirect(self) -> Redirect | None:
        self.take(_BLANKS)
        found = self.take(_REDIRECT)
        if not found:
            return None
        redirect = Redirect(found[0], found[1] or found[2], self._required_word())
        if redirect.operator in ("<<", "<<-"):
            self._here_documents.append(redirect)
        elif redirect.operator.endswith("&") and re.match(r"-.", redirect.target.source):
            raise Unreadable("a closed descriptor runs into the next word")
        return redirect

    def _required_word(self) -> Word:
        self.take(_BLANKS)
        word = self.word()
        if not word.parts:
            following = self.text[self.position : self.position + 10]
            raise Unreadable(f"a word is missing before {following!r}")
        return word

    def _with_array(self, word: Word) -> Word:
        if not (self.at("(") and _ARRAY_START.fullmatch(word.source)):
            return word
        start = self.position
        self.position += 1
        elements = []
        while self._skip_lines() != ")":
            elements.append(self._required_word())
        self.position += 1
        source = self.text[start : self.position]
        if any(element.source.startswith("[") for element in elements):
            self.reading.mark_opaque(source, "has subscripts, which can run code; list the values")
        if self.word().parts:
            raise Unreadable("text follows an array's closing parenthesis")
        return Word(word.source + source, (*word.parts, Expansion(source, True, words=elements)))

    def _newline(self) -> None:
        self.position += 1
        waiting, self._here_documents = self._here_documents, []
        for redirect in waiting:
            body, self.position = _cut_body(
                self.text, self.position, redirect, enclosed=self._enclosed
            )
            redirect.body = Word(body, (Text(body, True),))
            if not _is_quoted(redirect):
                redirect.body = _Lexer(body, self.reading).word(HERE_DOCUMENT)

    def _skip_lines(self) -> str:
        """Skips blanks, comments and newlines, and returns the next character."""
        while self.take(_BLANKS) and self.at("\n"):
            self.reading.step()
            self._newline()
        return self.text[self.position : self.position + 1]

    def _take_keyword(self, keyword: str) -> bool:
        self._skip_lines()
        start = self.position
        with suppress(Unreadable):
            if self.at(keyword[0]) and self.word().bare == keyword:
                return True
        self.position = start
        return False

    def _function(self, name: Word) -> None:
        if not name.bare or "=" in name.bare:
            raise Unreadable("a function's name is not a plain word")
        self.take(_EMPTY_PARENTHESES)
        self._skip_lines()
        self.skeleton.add_function(name.bare)

    def _for(self) -> None:
        """Every `for` is shown to the grammar as `while HEAD`."""
        self._open("while")
        self.take(_BLANKS)
        if self.at("((") and (expression := self.arithmetic()):
            self.skeleton.add_leaf(Test([], [expression]))
        else:
            name = self._required_word().source
            if not _NAME.fullmatch(name):
                raise Unreadable("`for` is not followed by a name")
            words = [_ALL_ARGUMENTS]
            if self._take_keyword("in"):
                words = []
                while self.take(_BLANKS) and not self.at((";", "\n")):
                    words.append(self._required_word())
            self.skeleton.add_leaf(Each(name, words))
        if self._skip_lines() == ";":
            self.position += 1
        if not self._take_keyword("do"):
            raise Unreadable("`for` has no `do`")
        self.skeleton.add("; do")

    def _case(self) -> None:
        self._open("case")
        self.skeleton.add("w in w)")
        self.skeleton.add_leaf(Test([self._required_word()]))
        self.skeleton.add(";;")
        if not self._take_keyword("in"):
            raise Unreadable("`case` has no `in`")
        self._case_patterns()

    def _case_patterns(self) -> None:
        if self._take_keyword("esac"):
            self._close("esac")
            return
        self.position += self.at("(")
        patterns = [self._required_word()]
        while self.take(_BLANKS) and self.at("|"):
            self.position += 1
            patterns.append(self._required_word())
        self.expect(")")
        self.skeleton.add("w)")
        self.skeleton.add_leaf(Test(patterns))
        self.skeleton.add(";")

    def _test(self) -> Test:
        words: list[Word] = []
        depth = 0
        while not (self._take_keyword("]]")):
            self.reading.step()
            if not (operator := self.take(_TEST_OPERATOR)):
                words.append(self._required_word())
                continue
            depth += (operator[0] == "(") - (operator[0] == ")")
            if self.at("#"):
                raise Unreadable("a # in `[[ … ]]` may or may not begin a comment; quote it")
        if depth:
            raise Unreadable("parentheses in `[[ … ]]` do not pair up")
        test = Test(words)
        for before, word, after in zip([*words[:1], *words], words, words[1:], strict=False):
            if word.bare in _NUMERIC_TESTS:
                test.arithmetic += (before, after)
            elif word.bare == "-v" and not _NAME.fullmatch(after.bare or ""):
                self.reading.mark_opaque(f"-v {after.source}", "can run code; give a plain name")
        return test


def _is_quoted(redirect: Redirect) -> bool:
    """Whether a here-document's delimiter is quoted, so that nothing in its body is expanded."""
    return redirect.target.bare is None


def _cut_body(text: str, start: int, redirect: Redirect, *, enclosed: bool) -> tuple[str, int]:
    """The here-document that begins at `start`, and the position after its closing line."""
    tabs = r"\t*+" if redirect.operator == "<<-" else ""
    opening = f"^{tabs}{re.escape(_delimiter(redirect))}"
    closing = re.compile(rf"{opening}(?:\n|\Z)", re.M)
    found = closing.search(text, start)
    body = text[start : found.start()] if found else text[start:]
    if not _is_quoted(redirect) and "\\\n" in body:
        body = _CONTINUATION.sub(r"\1", body)
        if closing.search(body) or (found and not body.endswith("\n")):
            raise Unreadable("a continued line runs into the end of a here-document")
    # Inside `$(…)`, bash also ends the body at a line such as `END)`.
    if enclosed and re.search(rf"{opening}.*\)", body, re.M):
        raise Unreadable("a here-document inside `$(…)` must end on a line of its own")
    return body, found.end() if found else len(text)


def _delimiter(redirect: Redirect) -> str:
    word = redirect.target
    if re.search(r"[$`\n]|[<>]\(", word.source) or len(word.source) > _MAX_DELIMITER:
        raise Unreadable("a here-document's delimiter is not a plain word")
    return "".join(part.value for part in word.parts if isinstance(part, Text))
