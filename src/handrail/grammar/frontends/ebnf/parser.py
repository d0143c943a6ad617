# cython: language_level=3, infer_types=True
"""Parses llama.cpp's GBNF, and XGrammar's extensions of it."""

import re
import string

import cython

from handrail.errors import GrammarError
from handrail.grammar.cfg.nodes import Ranges, complement
from handrail.grammar.context import Context
from handrail.grammar.frontends.ebnf.cursor import ESCAPE
from handrail.grammar.frontends.ebnf.macros import MACROS, Call
from handrail.grammar.frontends.ebnf.operands import token_reference
from handrail.grammar.frontends.ebnf.options import Options
from handrail.grammar.terms import Term

if not cython.compiled:
    from handrail.grammar.cfg.nodes import Node, Text, characters, choice, sequence
    from handrail.grammar.frontends.ebnf.cursor import Cursor, Rules
    from handrail.grammar.meter import spend

# A closing quote or bracket is optional, so that a missing one is an error and never a rescan.
_SCANNER = re.compile(
    r"""\s*+(?:\#[^\n]*+\s*+)*+
    ( [\w-]++(?:\.[\w-]++)*+
    | "[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?
    | \[[^]\\\n]*+(?:\\.[^]\\\n]*+)*+]?
    | ::= | !?<[^<>\s]++> | .?
    )""",
    re.VERBOSE | re.ASCII,
)
_CLASS_MEMBER = re.compile(ESCAPE + "|.")
_NAME_STARTS = frozenset(string.ascii_letters + string.digits + "_-")


def lower_ebnf(text: str, context: Context) -> Term:
    """The normalized term of a grammar that starts at `root`."""
    return Parser(Cursor(text, _SCANNER, context)).grammar()


@cython.cfunc
def _is_name(token: str) -> cython.bint:
    return token[:1] in _NAME_STARTS


@cython.final
@cython.cclass
class Parser:
    cursor: Cursor
    rules: Rules
    operands: dict[str, Node]
    shadowed: set[str] | None

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.rules = Rules(cursor)
        self.operands = {".": characters([(0, 0x10FFFF)])}
        self.shadowed = None

    def grammar(self) -> Term:
        try:
            while self.cursor.peek():
                self._rule()
        except GrammarError as error:
            raise self.cursor.located(error, self.cursor.index) from None
        return self.rules.lowered("root", self.rules.entry("root", 0))

    @cython.cfunc
    def _rule(self) -> None:
        cursor = self.cursor
        index = cursor.index
        if not _is_name(cursor.peek()):
            cursor.unexpected("the name of a rule")
        name = cursor.take()
        options = self._options(index) if cursor.peek().startswith("[") else None
        cursor.expect("::=")
        body = self._alternatives()
        if cursor.peek() == "(":  # a lookahead assertion, which is only a hint to XGrammar
            cursor.index += 2
            self._alternatives()
            cursor.expect(")")
        self.rules.define(name, index, options.apply(body) if options else body)

    def _options(self, index: int) -> Options:
        options = Options(self.cursor, index)
        inner = Cursor(self.cursor.take()[1:], _SCANNER, self.cursor.context)
        try:
            options.read(inner.take(), inner, index + 1)
            while inner.accept(","):
                options.read(inner.take(), inner, index + 1)
            inner.expect("]")
        except GrammarError as error:
            self.cursor.fail(error.reason, index + 1)
        return options

    @cython.cfunc
    def _at_end(self) -> cython.bint:
        """Of a sequence. A lookahead assertion ends one, and so does the next rule."""
        token, following = self.cursor.peek(), self.cursor.peek(1)
        if token in ("|", ")", "") or (token == "(" and following == "="):
            return True
        return following == "::=" or (self.cursor.peek(2) == "::=" and following.startswith("["))

    @cython.cfunc
    def _alternatives(self) -> Node:
        options = [self._sequence()]
        while self.cursor.accept("|"):
            options.append(self._sequence())
        return choice(options) if len(options) > 1 else options[0]

    @cython.cfunc
    def _sequence(self) -> Node:
        cursor = self.cursor
        items: list[Node] = []
        while True:
            if self._at_end():
                return sequence(items) if len(items) != 1 else items[0]
            token = cursor.peek()
            node = self.operands.get(token)
            if node is None:
                node = self._operand(token)
            else:
                cursor.index += 1
            items.append(cursor.quantified(node))

    @cython.cfunc
    def _operand(self, token: str) -> Node:
        cursor = self.cursor
        node: Node
        if cursor.accept("("):
            cursor.enter()
            node = self._alternatives()
            cursor.leave(")")
            return node
        if token in MACROS and cursor.peek(1) == "(" and self._is_macro(token):
            return Call(cursor, self.rules).node()
        if token.startswith('"'):
            node = self.operands[token] = Text(cursor.string())
            return node
        if token.startswith("["):
            node = characters(self._ranges(token))
        elif _is_name(token):
            node = self.rules.mention(token, cursor.index)
        elif len(token) > 2 and token.endswith(">"):
            node = token_reference(cursor, cursor.index)
        else:
            cursor.unexpected("a string, a class, a name or a group")
        cursor.index += 1
        self.operands[token] = node
        return node

    def _is_macro(self, name: str) -> bool:
        """A GBNF grammar is free to define a rule that has a macro's name."""
        if self.shadowed is None:
            tokens = self.cursor.tokens
            self.shadowed = {tokens[i - 1] for i, token in enumerate(tokens) if token == "::="}
        return name not in self.shadowed

    @cython.cfunc
    def _ranges(self, token: str) -> Ranges:
        """The code points of a class such as `[^a-z_]`. A `-` at either end stands for itself."""
        cursor = self.cursor
        negated = token.startswith("[^")
        offset = 1 + negated
        spend(3 * len(token))
        members = _CLASS_MEMBER.findall(token, offset)
        if not members or members.pop() != "]":
            cursor.fail("this class is not closed on its line", cursor.index)
        ranges: Ranges = []
        may_extend = extending = False
        for position, member in enumerate(members):
            point = ord(member) if len(member) == 1 else cursor.escape(member, offset)
            if extending:
                low = ranges.pop()[0]
                if point < low:
                    cursor.fail("this range runs backwards", cursor.index, offset)
                ranges.append((low, point))
                may_extend = extending = False
            elif member == "-" and may_extend and position + 1 < len(members):
                extending = True
            else:
                ranges.append((point, point))
                may_extend = True
            offset += len(member)
        if negated:
            ranges = complement(ranges)
        return [(low, high) for low, high in ranges if low < 0xD800 or high > 0xDFFF]
