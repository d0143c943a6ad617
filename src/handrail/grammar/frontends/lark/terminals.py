# cython: language_level=3, infer_types=True
"""The parts of terminals: strings, ranges, patterns, `&`, `~` and imports."""

from collections.abc import Callable
from functools import lru_cache, partial

import cython

from handrail.grammar.frontends.ebnf.operands import regex_at
from handrail.grammar.frontends.lark.common import COMMON, common_terminal
from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.regular import expressions
from handrail.grammar.regular.expressions import Regex

if not cython.compiled:
    from handrail.grammar.cfg.nodes import (
        EMPTY,
        Choice,
        Derived,
        Node,
        Text,
        characters,
        regex_of,
    )
    from handrail.grammar.cfg.patterns import pattern
    from handrail.grammar.frontends.ebnf.cursor import Cursor, Rules
    from handrail.grammar.meter import spend


def string(cursor: Cursor) -> Node:
    """`"text"`, `"text"i` or `"a".."z"`."""
    index = cursor.index
    ignores_case = cursor.peek().endswith("i")
    text = cursor.string()
    if cursor.accept(".."):
        ignores_case |= cursor.peek().endswith("i")
        last = cursor.string()
        if ignores_case or len(text) != 1 or len(last) != 1 or last < text:
            cursor.fail('a range runs upwards between two characters, as in "a".."z"', index)
        return characters([(ord(text), ord(last))])
    if ignores_case:
        spend(5 * len(text))
        return pattern(expressions.sequence(map(_in_any_case, text)))
    return Text(text) if text else EMPTY


@lru_cache(maxsize=1024)
def _in_any_case(char: str) -> Regex:
    return parse_regex(f"\\U{ord(char):08x}", "i")


def regex(cursor: Cursor) -> Node:
    index = cursor.index
    source, slash, flags = cursor.take()[1:].rpartition("/")
    backslashes = len(source) - len(source.rstrip("\\"))
    if not slash or backslashes % 2 or flags.strip("imslux"):
        cursor.fail("this pattern is not closed", index)
    if "l" in flags:
        cursor.refuse("the flag 'l'", index)
    return pattern(regex_at(cursor, index, source, flags))


def negation(parts: list[Regex]) -> Regex:
    return expressions.complement(parts[0])


def combined(
    cursor: Cursor, index: int, parts: list[Node], combine: Callable[[list[Regex]], Regex]
) -> Node:
    """The language that `combine` makes out of those of `parts`."""
    return Derived(parts, lambda nodes: pattern(combine(_languages(cursor, index, nodes))))


def _languages(cursor: Cursor, index: int, nodes: list[Node]) -> list[Regex]:
    if not all(node.regular for node in nodes):
        cursor.fail("a terminal is only text, and cannot refer to itself or nest so deeply", index)
    return [regex_of(node) for node in nodes]


def sealed(cursor: Cursor, index: int, body: Node) -> Node:
    """A terminal's body as one lexeme. Plain strings stay strings, which need no automaton."""
    if body.settled:
        return _seal(cursor, index, [body])
    return Derived([body], partial(_seal, cursor, index))


def _seal(cursor: Cursor, index: int, nodes: list[Node]) -> Node:
    (node,) = nodes
    words = isinstance(node, Choice) and all(isinstance(item, Text) for item in node.items)
    if words or (node.regular and node.items is None):
        return node
    return pattern(_languages(cursor, index, nodes)[0])


def read_import(cursor: Cursor, rules: Rules) -> None:
    """`%import common.A`, `%import common.A -> B` or `%import common (A, B)`."""
    cursor.take()
    if not cursor.accept("common"):
        cursor.refuse("an %import from anywhere but 'common'", cursor.index)
    listed = not cursor.accept(".") or cursor.peek() == "("
    if listed:
        cursor.expect("(")
    while True:
        index, name = cursor.index, cursor.take()
        if name not in COMMON:
            cursor.fail(f"common has no {name[:40]!r}; it has {', '.join(COMMON)}", index)
        alias = cursor.take() if cursor.accept("->") else name
        if not alias.lstrip("_")[:1].isupper():
            cursor.fail("an imported terminal needs a name in upper case", cursor.index - 1)
        rules.define(alias, index, pattern(common_terminal(name)))
        if not (listed and cursor.accept(",")):
            break
    if listed:
        cursor.expect(")")
