"""XGrammar's macros: `Regex`, `Substring`, `Token`, `ExcludeToken` and the two dispatches."""

from collections.abc import Callable
from typing import Any

from handrail.grammar.cfg.nodes import Node
from handrail.grammar.cfg.patterns import pattern
from handrail.grammar.cfg.reading import read
from handrail.grammar.frontends.dispatch import dispatch, token_dispatch
from handrail.grammar.frontends.ebnf.cursor import Cursor, Rules
from handrail.grammar.frontends.ebnf.operands import check_token, one_token, regex_at, substrings
from handrail.grammar.regular import combinations, expressions
from handrail.grammar.terms import Rule, Term

_UNESCAPED = [(0x20, 0x21), (0x23, 0x5B), (0x5D, 0x10FFFF)]
_KINDS = {str: "strings", int: "token ids", bool: "true or false", tuple: "a list in parentheses"}


class Call:
    """A macro and its arguments, read from the cursor."""

    def __init__(self, cursor: Cursor, rules: Rules) -> None:
        self._cursor, self._rules, self._index = cursor, rules, cursor.index
        self._name = cursor.take()
        self._keywords: dict[str, Any] = {}
        self._stand_ins: dict[Term, Node] = {}
        self._arguments = self._list()

    def node(self) -> Node:
        node = MACROS[self._name](self)
        for keyword in self._keywords:
            self._cursor.refuse(f"the argument {keyword[:40]!r} of {self._name}", self._index)
        return node

    def _list(self) -> tuple[Any, ...]:
        cursor, values = self._cursor, []
        cursor.expect("(")
        cursor.enter()
        while cursor.peek() != ")":
            if cursor.peek(1) == "=":
                keyword = cursor.take()
                cursor.take()
                self._keywords[keyword] = self._value()
            else:
                values.append(self._value())
            if not cursor.accept(","):
                break
        cursor.leave(")")
        return tuple(values)

    def _value(self) -> Any:
        cursor = self._cursor
        token = cursor.peek()
        if token == "(":
            return self._list()
        if token.startswith('"'):
            return cursor.string()
        if token.isdigit():
            return cursor.number()
        if not (token[:1].isalnum() or token.startswith("_")):
            cursor.unexpected("an argument")
        cursor.take()
        if token in ("true", "false"):
            return token == "true"
        stand_in = Rule(token)
        self._stand_ins[stand_in] = self._rules.mention(token, cursor.index - 1)
        return stand_in

    def _all(self, values: tuple[Any, ...], kind: type, what: str = "") -> list[Any]:
        if any(type(value) is not kind for value in values):
            self._cursor.fail(f"{what or self._name} takes {_KINDS[kind]}", self._index)
        return list(values)

    def _keyword(self, name: str, default: Any) -> Any:
        return self._all((self._keywords.pop(name, default),), type(default), name)[0]

    def _pairs(self, kind: type) -> list[tuple[Any, Term]]:
        for pair in self._arguments:
            if type(pair) is not tuple or [*map(type, pair)] != [kind, Rule] or pair[0] == "":
                trigger = "non-empty string" if kind is str else "token id"
                self._cursor.fail(
                    f"{self._name} takes pairs of a {trigger} and a rule", self._index
                )
        return list(self._arguments)

    def regex(self) -> Node:
        if len(self._all(self._arguments, str)) != 1:
            self._cursor.fail("Regex takes one pattern", self._index)
        regex = regex_at(self._cursor, self._index, self._arguments[0], self._keyword("flags", "s"))
        if self._keyword("json_string", False):
            plain = expressions.repeat(expressions.chars(_UNESCAPED), 0, -1)
            regex = combinations.intersection([regex, plain])
        return pattern(regex)

    def substring(self) -> Node:
        return pattern(substrings(self._all(self._arguments, str)))

    def token(self) -> Node:
        ids = self._all(self._arguments, int)
        return one_token(self._cursor, self._index, ids, self._name == "ExcludeToken")

    def tag_dispatch(self) -> Node:
        excludes = self._all(self._keyword("excludes", ()), str, "excludes")
        if "" in excludes:
            self._cursor.fail("excludes cannot hold the empty string", self._index)
        term = dispatch(
            self._pairs(str),
            self._cursor.context.vocabulary,
            loop=self._keyword("loop_after_dispatch", True),
            excludes=excludes,
            lazy=False,
        )
        return read(term, self._stand_ins)

    def token_tag_dispatch(self) -> Node:
        pairs = self._pairs(int)
        excludes = self._all(self._keyword("excludes", ()), int, "excludes")
        for token in (*excludes, *(token for token, _ in pairs)):
            check_token(self._cursor, self._index, token)
        loop = self._keyword("loop_after_dispatch", True)
        return read(token_dispatch(pairs, loop=loop, excludes=excludes), self._stand_ins)


MACROS: dict[str, Callable[[Call], Node]] = {
    "Regex": Call.regex,
    "Substring": Call.substring,
    "Token": Call.token,
    "ExcludeToken": Call.token,
    "TagDispatch": Call.tag_dispatch,
    "TokenTagDispatch": Call.token_tag_dispatch,
}
