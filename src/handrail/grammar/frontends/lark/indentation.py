"""`%declare _INDENT _DEDENT`, with the meaning that Lark's `Indenter` gives it.

Lark reads a line's indentation as the end of the newline terminal before it. Here that terminal
stops at its last newline, and a `MARGIN` stands before the first terminal of each line. What lies
between `_INDENT` and `_DEDENT` becomes a `Block`. `margins` later fills in the blanks of each.
"""

from collections.abc import Callable
from enum import Enum

from handrail.errors import GrammarError
from handrail.grammar.cfg import resolved
from handrail.grammar.cfg.analysis import simplified
from handrail.grammar.cfg.emission import emit
from handrail.grammar.cfg.nodes import (
    EMPTY,
    NEVER,
    Choice,
    Leaf,
    Loop,
    Named,
    Node,
    Sequence,
    Text,
    Wrapped,
    choice,
    rebuilt,
    sequence,
)
from handrail.grammar.frontends.ebnf.cursor import Cursor, Rules
from handrail.grammar.frontends.lark.contexts import operand_of
from handrail.grammar.frontends.lark.lexer import Lexer
from handrail.grammar.frontends.lark.margins import MARGIN, Block, with_margins
from handrail.grammar.meter import spend
from handrail.grammar.terms import EMPTY as NO_TEXT

INDENT, DEDENT = Leaf(NO_TEXT), Leaf(NO_TEXT)

_NEWLINE_NAMES = ("_NEWLINE", "_NL", "NEWLINE", "NL")
_BRACKETS = {"(": ")", "[": "]", "{": "}"}


class _At(Enum):
    """Where the output stands between two terminals."""

    TEXT = "after some text of a line, or at the very start"
    LINE = "at the start of a line"
    BLOCK = "at the start of a block's first line"


def read_declaration(cursor: Cursor, rules: Rules) -> bool:
    """Reads `%declare A B`, and tells whether it declares indentation.

    Any other terminal would come from a program's own post-lexer, and so matches nothing here.
    """
    cursor.take()
    bodies: list[Node] = []
    while not bodies or cursor.peek()[:1] not in "\n}":
        name = cursor.peek().lstrip("_")
        if not name[:1].isupper():
            cursor.unexpected("the name of a terminal")
        bodies.append({"INDENT": INDENT, "DEDENT": DEDENT}.get(name, NEVER))
        rules.define(cursor.peek(), cursor.index, bodies[-1])
        cursor.take()
    return INDENT in bodies


def newline_terminal(rules: Rules) -> Node:
    for name in _NEWLINE_NAMES:
        if name in rules.definitions:
            return rules.nodes[name]
    raise GrammarError(f"indentation needs a terminal named {' or '.join(_NEWLINE_NAMES)}")


def indented(start: Node, lexer: Lexer) -> Node:
    """The grammar at `start`, once `lexer` has finished its terminals."""
    nesting = _Nesting(lexer)
    lines = _Lines(nesting.applied(start), nesting.rules, nesting.newline)
    (node,) = resolved([lines.applied()], lexer.context)
    return node if node is NEVER else Leaf(with_margins(emit(node)), node.nullable)


class _Nesting:
    """Copies a grammar with its blocks wrapped, and with newlines ignored inside brackets."""

    def __init__(self, lexer: Lexer) -> None:
        self._lexer = lexer
        self._copies: dict[tuple[Node, bool], Node] = {}
        self._pending: list[tuple[Node, bool]] = []
        self.rules: list[Node] = []
        self.newline = Named("")  # left unsettled, so that it is never fused with a neighbour
        assert lexer.line_end is not None
        self.newline.items.append(lexer.line_end)

    def applied(self, start: Node) -> Node:
        root = self._copy(start, False)
        while self._pending:
            rule, bracketed = key = self._pending.pop()
            self._copies[key].items.append(self._copy(rule.items[0], bracketed))
        return root

    def _copy(self, node: Node, bracketed: bool) -> Node:
        spend(10)
        lexer = self._lexer
        operand = operand_of(node)
        if operand in (INDENT, DEDENT):
            raise GrammarError("_INDENT and its _DEDENT must be in one alternative of one rule")
        if operand is lexer.line_end:
            return NEVER if bracketed else self.newline
        if node.settled:
            return lexer.in_brackets(node) if bracketed else simplified(node)
        if isinstance(node, Named):
            if (node, bracketed) not in self._copies:
                self.rules.append(Named(node.text))
                self._copies[node, bracketed] = self.rules[-1]
                self._pending.append((node, bracketed))
            return self._copies[node, bracketed]
        if isinstance(node, Sequence):
            return self._sequence(node.items, bracketed)
        return rebuilt(node, [self._copy(item, bracketed) for item in node.items])

    def _sequence(self, items: list[Node], bracketed: bool) -> Node:
        copies, index = [], 0
        while index < len(items):
            end = self._closer(items, index)
            if end is None:
                copies.append(self._copy(items[index], bracketed))
                index += 1
            elif operand_of(items[index]) is INDENT:
                body = NEVER if bracketed else self._sequence(items[index + 1 : end], False)
                copies.append(NEVER if body.settled else Wrapped(body, Block))  # it needs a newline
                index = end + 1
            else:
                copies.append(self._copy(items[index], True))
                copies.append(self._sequence(items[index + 1 : end], True))
                index = end
        return sequence(copies)

    def _closer(self, items: list[Node], index: int) -> int | None:
        """Where the block or the bracket that `items[index]` opens is closed, if both are so."""
        opener = self._mark(items[index])
        closer = DEDENT if opener is INDENT else _BRACKETS.get(str(opener))
        depth = 0
        for end in range(index, len(items)) if closer else ():
            spend(3)
            mark = self._mark(items[end])
            depth += (mark == opener) - (mark == closer)
            if depth == 0:
                return end
        return None

    def _mark(self, item: Node) -> Node | str | None:
        operand = operand_of(item)
        return operand.text if isinstance(operand, Text) else operand


class _Lines:
    """Puts in the margins, by copying each part for the places where it begins and ends.

    Most rules neither hold a newline nor can begin a line themselves, and are not copied.
    """

    def __init__(self, start: Node, rules: list[Node], newline: Node) -> None:
        self._start, self._newline = start, newline
        self._margin = Leaf(MARGIN)
        self._multiline = self._least(rules, self._is_multiline)
        self._indirect = self._least(rules, self._is_indirect)
        self._rules: dict[tuple[object, ...], Node] = {}
        self._pending: list[tuple[Node, Callable[[], Node]]] = []

    def applied(self) -> Node:
        root = choice([self._between(self._start, _At.TEXT, end) for end in (_At.TEXT, _At.LINE)])
        while self._pending:
            rule, build = self._pending.pop()
            rule.items.append(build())
        return root

    def _least(self, rules: list[Node], holds: Callable[[Node, set[Node]], bool]) -> set[Node]:
        """The rules of whose bodies a property holds, given the rules that are known to have it."""
        found = {self._newline}
        while more := [r for r in rules if r not in found and holds(r.items[0], found)]:
            found.update(more)
        return found

    def _is_multiline(self, node: Node, rules: set[Node]) -> bool:
        spend(3)
        if node.settled or isinstance(node, Named):
            return node in rules
        return _is_block(node) or any(self._is_multiline(item, rules) for item in node.items)

    def _is_indirect(self, node: Node, rules: set[Node]) -> bool:
        """False if `node` surely begins with an ordinary terminal."""
        spend(3)
        if _is_block(node) or (isinstance(node, Loop) and node.low == 0):
            return True
        if node.settled or isinstance(node, Named):
            return node in rules or node.nullable
        items = node.items[:1] if isinstance(node, Sequence) else node.items
        return any(self._is_indirect(item, rules) for item in items)

    def _between(self, node: Node, begin: _At, end: _At) -> Node:
        """The texts of `node` that lead from one place to another."""
        spend(20)
        if node is self._newline:  # two in a row would be read as one
            return node.items[0] if (begin, end) == (_At.TEXT, _At.LINE) else NEVER
        if end is _At.BLOCK and begin is not _At.BLOCK:
            return NEVER
        if begin is _At.TEXT:
            if not self._is_multiline(node, self._multiline):
                return node if end is _At.TEXT else NEVER
        elif not self._is_indirect(node, self._indirect):
            return sequence([self._margin, self._between(node, _At.TEXT, end)])
        if _is_block(node):
            fits = begin is end is _At.LINE
            return rebuilt(node, [self._between(node.items[0], _At.BLOCK, end) if fits else NEVER])
        if isinstance(node, Named):
            return self._rule(node.text, self._between, node.items[0], begin, end)
        if isinstance(node, Sequence):
            return self._rest(node, 0, begin, end)
        if isinstance(node, Loop):
            return self._rounds(node.items[0], node.low, node.high, begin, end)
        if isinstance(node, Choice | Wrapped):
            return rebuilt(node, [self._between(item, begin, end) for item in node.items])
        return EMPTY if begin is end else NEVER  # ignored text cannot come before a margin

    def _rule(self, name: str, build: Callable[..., Node], *arguments: object) -> Node:
        key = (build, *arguments)
        if key not in self._rules:
            spend(100)
            self._rules[key] = Named(name)
            self._pending.append((self._rules[key], lambda: build(*arguments)))
        return self._rules[key]

    def _then(self, node: Node, begin: _At, rest: Callable[[_At], Node]) -> Node:
        """`node`, and then the `rest` for each place where it can end."""
        firsts = {middle: self._between(node, begin, middle) for middle in _At}
        return choice([sequence([x, rest(at)]) for at, x in firsts.items() if x is not NEVER])

    def _rest(self, node: Node, index: int, begin: _At, end: _At) -> Node:
        """Of a sequence, from `index` on."""
        item = node.items[index]
        if index + 1 == len(node.items):
            return self._between(item, begin, end)
        if begin is _At.TEXT and not self._is_multiline(item, self._multiline):
            return sequence([item, self._rest(node, index + 1, begin, end)])
        return self._then(
            item, begin, lambda at: self._rule("", self._rest, node, index + 1, at, end)
        )

    def _rounds(self, body: Node, low: int, high: int, begin: _At, end: _At) -> Node:
        stop = EMPTY if low == 0 and begin is end else NEVER
        if high == 1:
            return choice([stop, self._between(body, begin, end)])
        left = (body, max(low - 1, 0), max(high - 1, -1))
        more = self._then(body, begin, lambda at: self._rule("", self._rounds, *left, at, end))
        return choice([stop, more])


def _is_block(node: Node) -> bool:
    return isinstance(node, Wrapped) and node.payload is Block
