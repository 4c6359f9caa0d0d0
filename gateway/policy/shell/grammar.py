"""A script's skeleton, parsed by tree-sitter-bash into lists, pipelines and control flow."""

from itertools import pairwise

import tree_sitter
import tree_sitter_bash

from gateway.policy.shell import syntax
from gateway.policy.shell.limits import MAX_COMMANDS, Reading, Unreadable, limit_error
from gateway.policy.shell.syntax import Leaf, Node, Sequence, Simple

_BASH = tree_sitter.Language(tree_sitter_bash.language())
_ENDS_COMMAND = frozenset({"}", ")", "fi", "done", "esac"})
_AFTER_COMMAND = _ENDS_COMMAND | {
    ";",
    ";;",
    "&",
    "&&",
    "||",
    "|",
    "then",
    "elif",
    "else",
    "do",
    "; do",
}


class Skeleton:
    """A script's keywords and operators, with a placeholder for each command. See `lexer`."""

    def __init__(self, reading: Reading) -> None:
        self.leaves: list[Leaf] = []
        self._reading = reading
        self._text = ""
        self._after_command = False
        self._functions: list[str] = []
        # Keyed by the offset in `_text` at which the redirected compound command ends.
        self._redirects: dict[int, Simple] = {}

    def add(self, token: str) -> None:
        if self._after_command and token not in _AFTER_COMMAND:
            raise Unreadable("two commands have no operator between them, or a ( is not quoted")
        if self._after_command and token in (
            "}",
            "fi",
            "done",
            "esac",
            "then",
            "elif",
            "else",
            "do",
        ):
            self._text += " ;"
        self._text += f" {token}"
        self._after_command = token in _ENDS_COMMAND

    def add_leaf(self, leaf: Leaf) -> None:
        if len(self.leaves) >= MAX_COMMANDS:
            raise limit_error(f"more than {MAX_COMMANDS:,} commands")
        self.leaves.append(leaf)
        self.add(f"c{len(self.leaves) - 1}")
        self._after_command = True

    def add_function(self, name: str) -> None:
        self.add(f"f{len(self._functions)}()")
        self._functions.append(name)

    def end_line(self) -> None:
        if self._after_command:
            self.add(";")

    def redirect(self, redirects: Simple) -> None:
        """Attaches redirects to the compound command that was just closed."""
        self._redirects[len(self._text)] = redirects
        self.leaves.append(redirects)

    def tree(self) -> Node:
        if self._text == " c0":
            return self.leaves[0]
        root = tree_sitter.Parser(_BASH).parse(f"{self._text}\n".encode()).root_node
        if root.has_error:
            raise Unreadable("an operator or keyword is missing or out of place")
        return self._sequence(root.children)

    def _sequence(self, children: list[tree_sitter.Node]) -> Node:
        items: list[Node] = []
        for child, following in pairwise([*children, None]):
            if child and child.is_named:
                node = self._node(child)
                in_background = following and following.type == "&"
                items.append(syntax.Subshell(node) if in_background else node)
        return items[0] if len(items) == 1 else Sequence(items)

    def _node(self, node: tree_sitter.Node) -> Node:
        if node.type == "command":
            name = self._text[node.start_byte : node.end_byte]
            if not (name[0] == "c" and name[1:].isdecimal()):
                raise Unreadable("a keyword is out of place")
            return self.leaves[int(name[1:])]
        with self._reading.nested():
            if node.type in ("list", "pipeline"):
                return self._chain(node)
            if node.type == "negated_command":
                return syntax.Not(self._node(node.children[1]))
            if node.type == "function_definition":
                name = self._text[node.start_byte + 1 : node.children[0].end_byte]
                return syntax.Function(self._functions[int(name)], self._node(node.children[-1]))
            body = self._compound(node)
        redirects = self._redirects.get(node.end_byte)
        return syntax.Redirected(body, redirects) if redirects else body

    def _chain(self, node: tree_sitter.Node) -> Node:
        """Flattens and regroups `&&`, `||` and `|`, which tree-sitter may group unlike bash."""
        groups: list[tuple[str, list[Node]]] = [("", [])]
        waiting = [node]
        while waiting:
            child = waiting.pop()
            if child.type in ("list", "pipeline"):
                waiting += reversed(child.children)
            elif child.is_named:
                groups[-1][1].append(self._node(child))
            elif child.type != "|":
                groups.append((child.type, []))
        (_, first), *rest = [
            (operator, syntax.Pipeline(stages) if len(stages) > 1 else stages[0])
            for operator, stages in groups
        ]
        return syntax.AndOr(first, rest) if rest else first

    def _compound(self, node: tree_sitter.Node) -> Node:
        children = node.children
        match node.type:
            case "compound_statement":
                return self._sequence(children)
            case "subshell":
                return syntax.Subshell(self._sequence(children))
            case "while_statement":
                body = self._sequence(children[-1].children)
                return syntax.Loop(self._sequence(children[:-1]), body)
            case "case_statement":
                arms = [child for child in children if child.type == "case_item"]
                return syntax.Case([self._sequence(arm.children[2:]) for arm in arms])
            case "if_statement":
                return self._if(children)
        raise Unreadable("a keyword is out of place")

    def _if(self, children: list[tree_sitter.Node]) -> Node:
        clauses = [[child for child in children if not child.type.endswith("_clause")]]
        clauses += [child.children for child in children if child.type == "elif_clause"]
        branches = []
        for clause in clauses:
            then = [child.type for child in clause].index("then")
            branches.append((self._sequence(clause[:then]), self._sequence(clause[then:])))
        last = children[-2]
        return syntax.If(
            branches, self._sequence(last.children if last.type == "else_clause" else [])
        )
