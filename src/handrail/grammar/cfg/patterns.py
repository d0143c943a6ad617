# cython: language_level=3, infer_types=True
"""Finished regular languages as nodes."""

from itertools import pairwise

import cython

from handrail.grammar.regular import combinations, expressions
from handrail.grammar.regular.expressions import Automaton, automaton
from handrail.grammar.regular.languages import edges

if not cython.compiled:
    from handrail.grammar.cfg.nodes import (
        EMPTY,
        NEVER,
        PROSE,
        Characters,
        Node,
        Pattern,
        width_of,
    )
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import Regex
    from handrail.grammar.regular.languages import is_empty

Row = list[tuple[Regex, int]]
"""A rule's alternatives: a text, and the number of the rule that follows it, or -1."""


def pattern(regex: Regex) -> Node:
    if regex is expressions.EPSILON:
        return EMPTY
    if is_empty(regex):
        return NEVER
    node: Node
    if regex.kind == expressions.CHARS:
        node = Characters(expressions.ranges_of(regex))
        node.regex = regex
    else:
        node = Pattern(regex)
        node.open = width_of(final_loop(regex)) == PROSE
    return node


def final_loop(regex: Regex) -> list[tuple[int, int]]:
    """The class whose unbounded loop ends `regex`, if one does."""
    while regex.kind == expressions.CONCAT:
        regex = regex.rest
    if (
        regex.kind == expressions.REPEAT
        and regex.high < 0
        and regex.first.kind == expressions.CHARS
    ):
        return expressions.ranges_of(regex.first)
    return []


def machine(rows: list[Row]) -> list[Node]:
    """A lexeme for each of some rules that call one another last, and only after a character."""
    table = _Table(rows)
    return [Pattern(automaton(_Rule, table, number)) for number in range(len(rows))]


class _Table:
    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows


class _Rule(Automaton):
    def __init__(self, table: _Table, number: int) -> None:
        self._table, self._row = table, table.rows[number]
        super().__init__(any(step.nullable for step, _ in self._row))

    def transitions(self) -> list[tuple[int, int, Regex]]:
        moves = []
        for step, number in self._row:
            then = expressions.EPSILON if number < 0 else automaton(_Rule, self._table, number)
            moves += [
                (low, high, expressions.concat(rest, then)) for low, high, rest in edges(step)
            ]
        cuts = sorted({point for low, high, _ in moves for point in (low, high + 1)})
        spend(len(cuts) * len(moves))
        return [
            (
                start,
                stop - 1,
                combinations.union([to for low, high, to in moves if low <= start <= high]),
            )
            for start, stop in pairwise(cuts)
        ]
