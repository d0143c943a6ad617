"""A lazy terminal wins as soon as it matches, over every terminal expected at the same place.

That is what makes `start: call* TEXT` commit to a call at its trigger. Each rival gives up the
texts that run through the lazy match, and rules are copied for each set of rivals they meet.
"""

from itertools import pairwise
from typing import NamedTuple

from handrail.grammar.cfg import resolved
from handrail.grammar.cfg.nodes import (
    Choice,
    Loop,
    Named,
    Node,
    Sequence,
    Text,
    Wrapped,
    rebuilt,
    regex_of,
    sequence,
)
from handrail.grammar.cfg.patterns import pattern
from handrail.grammar.frontends.ebnf.options import without
from handrail.grammar.frontends.lark.contexts import Use
from handrail.grammar.frontends.lark.lexer import Lexer
from handrail.grammar.meter import spend
from handrail.grammar.regular import combinations, expressions
from handrail.grammar.regular.expressions import ANY_CHAR, ANYTHING, Regex
from handrail.grammar.regular.languages import is_empty


class _Edges(NamedTuple):
    """The lazy terminals that a node expects at its start and at its end, as bit sets."""

    nullable: bool = False
    first: int = 0
    last: int = 0


class Rivals:
    """Rewrites a grammar so that no terminal runs past a lazy one that is expected beside it."""

    def __init__(self, lexer: Lexer, rules: list[Node], stops: dict[Node, str]) -> None:
        self._lexer, self._stops = lexer, stops
        self._bits: dict[Regex, int] = {}
        self._rules = dict.fromkeys(rules, _Edges())
        self._known: dict[Node, _Edges] = {}
        self._copies: dict[tuple[Node, int, int], Node] = {}
        self._pending: list[tuple[Node, int, int]] = []
        self._lazy: dict[Node, int] = {}
        for use, parts in lexer.lazy.items():
            (whole,) = resolved([sequence(list(parts))], lexer.context)
            if whole.regular and not whole.nullable:
                self._lazy[use] = self._bits.setdefault(regex_of(whole), 1 << len(self._bits))
        changed = True
        while changed:
            changed = False
            self._known.clear()
            rules = rules[::-1]  # grammars are written both top-down and bottom-up
            for rule in rules:
                edges = self._edges(rule.items[0])
                changed |= edges != self._rules[rule]
                self._rules[rule] = edges

    def applied(self, start: Node) -> Node:
        root = self._copy(start, 0, 0)
        while self._pending:
            rule, here, after = key = self._pending.pop()
            self._copies[key].items.append(self._copy(rule.items[0], here, after))
        return root

    def _edges(self, node: Node) -> _Edges:
        if node in self._rules:
            return self._rules[node]
        if node not in self._known:
            spend(30)
            nullable, first, last = self._measure(node)
            self._known[node] = _Edges(nullable, first, last | first if nullable else last)
        return self._known[node]

    def _measure(self, node: Node) -> tuple[bool, int, int]:
        if node.settled or isinstance(node, Named):
            return node.nullable, self._lazy.get(node, 0), 0
        parts = list(map(self._edges, node.items))
        if isinstance(node, Loop):
            nullable, first, last = parts[0]
            return nullable or node.low == 0, first, last if node.high == 1 else last | first
        if not isinstance(node, Sequence | Choice):
            return parts[0]
        nullable, first, last = isinstance(node, Sequence), 0, 0
        for part in parts:
            if isinstance(node, Choice):
                first, last = first | part.first, last | part.last
                nullable = nullable or part.nullable
            else:
                first |= part.first if nullable else 0
                last = part.last | last if part.nullable else part.last
                nullable &= part.nullable
        return nullable, first, last

    def _copy(self, node: Node, here: int, after: int) -> Node:
        """`node`, where the lazy terminals `here` are expected before it and `after` after it."""
        spend(30)
        edges = self._edges(node)
        here |= edges.first | (after if edges.nullable else 0)
        if node in self._rules:
            if (node, here, after) not in self._copies:
                self._copies[node, here, after] = Named(node.text)
                self._pending.append((node, here, after))
            return self._copies[node, here, after]
        if isinstance(node, Use):
            if here and (node, here, 0) not in self._copies:
                self._copies[node, here, 0] = self._outrun(node, here)
            return self._copies.get((node, here, 0), node)
        if node.settled or isinstance(node, Named):
            return node
        if isinstance(node, Sequence):
            return self._copy_sequence(self._without_repeated_stops(node.items), here, after)
        if isinstance(node, Loop) and node.high != 1:
            here, after = here | edges.last | after, after | edges.first
        return rebuilt(node, [self._copy(item, here, after) for item in node.items])

    def _copy_sequence(self, items: list[Node], here: int, after: int) -> Node:
        afters = []
        for item in reversed(items):
            afters.append(after)
            edges = self._edges(item)
            after = edges.first | (after if edges.nullable else 0)
        copies = []
        for item in items:
            copies.append(self._copy(item, here, afters.pop()))
            edges = self._edges(item)
            here = edges.last | (here if edges.nullable else 0)
        return sequence(copies)

    def _without_repeated_stops(self, items: list[Node]) -> list[Node]:
        """A `stop` string stays in the output, so a grammar that writes it back has it already."""
        kept = items[:1]
        for before, item in pairwise(items):
            stop = self._stops.get(before)
            if stop and isinstance(item, Use) and isinstance(item.operand, Text):
                text = item.operand.text
                item = self._like(item, Text(text[len(stop) :])) if text.startswith(stop) else item
            kept.append(item)
        return kept

    def _like(self, use: Use, operand: Node) -> Node:
        other = self._lexer.terminal(operand, use.is_tight)
        self._lexer.fill(other)
        return other

    def _outrun(self, use: Use, here: int) -> Node:
        """The terminal at `use`, less the texts that go through a lazy match of `here`."""
        if here == self._lazy.get(use):
            return use
        winners = combinations.union(regex for regex, bit in self._bits.items() if bit & here)
        if use in self._lazy:  # two lazy terminals that end together both go on
            winners = expressions.concat(winners, ANY_CHAR)
        operand = use.operand
        kept = _less(operand, expressions.concat(winners, ANYTHING))
        return use if kept is operand else self._like(use, kept)


def _less(node: Node, unwanted: Regex) -> Node:
    if isinstance(node, Wrapped):
        return rebuilt(node, [_less(node.items[0], unwanted)])
    if not node.regular or is_empty(combinations.intersection([regex_of(node), unwanted])):
        return node
    return pattern(without(regex_of(node), unwanted))
