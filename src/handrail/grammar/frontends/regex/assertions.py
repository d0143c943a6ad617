"""Patterns that hold anchors, lookaround or word boundaries, and their lowering.

A part with no assertion is a plain `Regex` from the start. The rest is lowered from right to left:
a lookahead is an intersection with what follows it. Only lookbehind and assertions inside loops
need more: an automaton that runs the pattern together with the text's left context.
"""

from collections.abc import Iterable
from typing import Any, Union

from handrail.grammar.meter import spend
from handrail.grammar.regular.combinations import intersection, union
from handrail.grammar.regular.derivatives import classes_of
from handrail.grammar.regular.expressions import (
    ANY_CHAR,
    ANYTHING,
    EPSILON,
    NOTHING,
    Automaton,
    Regex,
    automaton,
    complement,
    concat,
)
from handrail.grammar.regular.languages import is_empty

MAX_DEPTH = 200
FAR = 2

Part = Union[Regex, "Node"]
Rest = Regex | tuple[Union[Part, "_Pass"], "Rest"]
Lookbehinds = tuple[tuple[Regex, Regex], ...]
"""For each lookbehind: its language, and that language's state after the text so far."""

_SOMETHING = concat(ANY_CHAR, ANYTHING)


class Node:
    """A part of a pattern with an assertion in it."""

    depth = 1
    """A bound on the recursion that lowering it takes."""
    overrun = 0
    """How many characters past its own end it may look at: 0, 1 or FAR."""
    behinds: frozenset[Regex] = frozenset()
    """The languages that it asks the text before it to be in."""
    direct = True
    """Whether it lowers without the automaton."""
    min_length = 0
    """A lower bound."""
    regexes: frozenset[Regex] = frozenset()
    """The parts without assertions that it holds, and its `behinds`."""

    def _include(self, parts: list[Part]) -> list["Node"]:
        nodes = [part for part in parts if isinstance(part, Node)]
        self.behinds = frozenset().union(*[node.behinds for node in nodes])
        plain = [part for part in parts if isinstance(part, Regex)]
        self.regexes = frozenset(plain).union(*[node.regexes for node in nodes])
        self.direct = all(node.direct for node in nodes)
        return nodes


class Sequence(Node):
    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = parts = list(parts)
        self.depth = len(parts) + sum(node.depth for node in self._include(parts))
        self.min_length = sum(part.min_length for part in parts)
        for part in parts:
            if isinstance(part, Node):
                self.overrun = max(self.overrun, part.overrun)
            elif self.overrun == 1 and not part.nullable:
                self.overrun = 0


class Choice(Node):
    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = parts = list(parts)
        self.min_length = min(part.min_length for part in parts)
        nodes = self._include(parts)
        self.depth = 1 + max(node.depth for node in nodes)
        self.overrun = max(node.overrun for node in nodes)


class Loop(Node):
    def __init__(self, body: Node, low: int, high: int) -> None:
        self.body, self.low, self.high = body, low, high
        self.depth, self.min_length = 2 * body.depth + 2, low * body.min_length
        self._include([body])
        self.overrun, self.direct = body.overrun, False


class Ahead(Node):
    def __init__(self, body: Part, negated: bool, overrun: int = FAR) -> None:
        self.body, self.negated, self.overrun = body, negated, overrun
        self.depth = 1 + sum(node.depth for node in self._include([body]))


class Behind(Node):
    """Holds where all the text so far is in `language` (or, if negated, is not)."""

    def __init__(self, language: Regex, negated: bool) -> None:
        self.language, self.negated = language, negated
        self.behinds = self.regexes = frozenset([language])
        self.direct = language is EPSILON and not negated


START = Behind(EPSILON, False)
END = Ahead(ANY_CHAR, True, 1)


def behind(body: Part, negated: bool) -> Node:
    return Behind(lowered([ANYTHING, body], EPSILON), negated)


def line_start(line_ends: Regex) -> Node:
    return Choice([START, behind(line_ends, False)])


def line_end(line_ends: Regex) -> Node:
    return Choice([END, Ahead(line_ends, False, 1)])


def word_boundary(word: Regex, negated: bool) -> Node:
    after_word = Sequence([behind(word, False), Ahead(word, not negated, 1)])
    after_other = Sequence([behind(word, True), Ahead(word, negated, 1)])
    return Choice([after_word, after_other])


def lowered(parts: list[Part], after: Regex) -> Regex:
    """The texts that match `parts` and then `after`. Only the last part may hold assertions."""
    last = parts[-1]
    if isinstance(last, Regex) or last.direct:
        return _directly_in_turn(parts, after, after)[0]
    context = tuple((language, language) for language in last.behinds)
    return _expand(_before([_shared(part) for part in parts], after), context, {})


def _shared(part: Part) -> Part:
    """The one node of this form, so that patterns share the states and masks of equal parts."""
    if isinstance(part, (Sequence, Choice)):
        return automaton(type(part), tuple(map(_shared, part.parts)))
    if isinstance(part, Loop):
        return automaton(Loop, _shared(part.body), part.low, part.high)
    if isinstance(part, Ahead) and part is not END:
        return automaton(Ahead, _shared(part.body), part.negated, part.overrun)
    if isinstance(part, Behind) and part is not START:
        return automaton(Behind, part.language, part.negated)
    return part


def _directly(part: Part, at_start: Regex, later: Regex) -> tuple[Regex, Regex]:
    """The part and what follows it, both where no text came before and where some did."""
    spend(10)
    if isinstance(part, Regex):
        whole = concat(part, later)
        if at_start is later or not part.nullable:
            return whole, whole
        consumed = _SOMETHING if part is ANYTHING else intersection([part, _SOMETHING])
        return union([at_start, concat(consumed, later)]), whole
    if part is START:
        return at_start, NOTHING
    if part is END:
        return (EPSILON if at_start.nullable else NOTHING, EPSILON if later.nullable else NOTHING)
    if isinstance(part, Sequence):
        return _directly_in_turn(part.parts, at_start, later)
    if isinstance(part, Choice):
        firsts, others = zip(*[_directly(x, at_start, later) for x in part.parts], strict=True)
        return union(list(firsts)), union(list(others))
    assert isinstance(part, Ahead)
    first, other = _directly(part.body, ANYTHING, ANYTHING)
    return _looking(part, first, at_start), _looking(part, other, later)


def _directly_in_turn(parts: list[Part], at_start: Regex, later: Regex) -> tuple[Regex, Regex]:
    for part in reversed(parts):
        at_start, later = _directly(part, at_start, later)
    return at_start, later


def _looking(ahead: Ahead, seen: Regex, rest: Regex) -> Regex:
    return intersection([complement(seen) if ahead.negated else seen, rest])


_Pass = tuple[Node, int, int]
"""A loop's body, and the least and most passes that are left."""


def _before(parts: list[Part], rest: Rest) -> Rest:
    for part in reversed(parts):
        if isinstance(rest, Regex) and (
            isinstance(part, Regex) or (part.direct and not part.behinds)
        ):
            rest = _directly(part, rest, rest)[1]
        elif part is not EPSILON:
            rest = (part, rest)
    return rest


def _expand(rest: Rest, context: Lookbehinds, entered: dict[tuple[Node, Rest], int]) -> Regex:
    """The language of the remaining text. `entered` has the loops begun at this very position."""
    if isinstance(rest, Regex):
        return rest
    spend(30)
    part, rest = rest
    if isinstance(part, Regex):
        reading = automaton(_Reading, part, rest, context)
        return union([reading, _expand(rest, context, entered)]) if part.nullable else reading
    if isinstance(part, Sequence):
        return _expand(_before(part.parts, rest), context, entered)
    if isinstance(part, Choice):
        return union([_expand(_before([x], rest), context, entered) for x in part.parts])
    if isinstance(part, Behind):
        spend(len(context))
        holds = dict(context)[part.language].nullable != part.negated
        return _expand(rest, context, entered) if holds else NOTHING
    if isinstance(part, Ahead):
        seen = _expand(_before([part.body], ANYTHING), context, {})
        return _looking(part, seen, _expand(rest, context, entered))
    if isinstance(part, Loop):
        part = (part.body, part.low, part.high)
    assert isinstance(part, tuple)
    body, low, high = part
    if (body, rest) in entered:  # the last pass matched no text, so any number of passes can
        if entered[body, rest] == 0:
            return NOTHING
        low = 0
    options = [] if low else [_expand(rest, context, entered)]
    if high:
        again = ((body, max(low - 1, 0), max(high - 1, -1)), rest)
        options.append(_expand((body, again), context, {**entered, (body, rest): low}))
    return union(options)


def _chain(rest: Rest) -> list[Part | _Pass]:
    parts = []
    while not isinstance(rest, Regex):
        part, rest = rest
        parts.append(part)
    return [*parts, rest]


class _Reading(Automaton):
    """At least one more character of `regex`, and then `rest`."""

    def __init__(self, regex: Regex, rest: Rest, context: Lookbehinds) -> None:
        self.regex, self.then, self.context = regex, rest, context
        self._outline: tuple[Regex, tuple[tuple[int, int], ...]] | None = None
        largest, length = 0, max(regex.min_length, 1)
        for part in _chain(rest):
            if isinstance(part, tuple):
                largest = max(largest, part[1], part[2])
                length += part[0].min_length * part[1]
            else:
                length += part.min_length
        super().__init__(False, largest, length)

    def outline(self) -> tuple[Regex, tuple[tuple[int, int], ...]]:
        if self._outline is None:
            counts = tuple(part[1:] for part in _chain(self.then) if isinstance(part, tuple))
            self._outline = self.with_counts([(0, -1)] * len(counts)), counts
        return self._outline

    def operands(self) -> Iterable[Regex]:
        found = [self.regex, *[state for _, state in self.context]]
        for link in _chain(self.then):
            part = link[0] if isinstance(link, tuple) else link
            found += [part] if isinstance(part, Regex) else part.regexes
        return found

    def with_counts(self, counts: Iterable[tuple[int, int]]) -> Regex:
        ranges = list(counts)
        *parts, last = _chain(self.then)
        rest: Any = last
        for part in reversed(parts):
            rest = ((part[0], *ranges.pop()) if isinstance(part, tuple) else part, rest)
        return automaton(_Reading, self.regex, rest, self.context)

    def transitions(self) -> Regex:
        languages = [language for language, _ in self.context]
        options = []
        for characters, row in classes_of([self.regex, *[state for _, state in self.context]]):
            spend(10 + 2 * len(row))
            regex, *states = [NOTHING if is_empty(target) else target for target in row]
            if regex is not NOTHING:
                context = tuple(zip(languages, states, strict=True))
                options.append(
                    concat(characters, _expand(_before([regex], self.then), context, {}))
                )
        return union(options)
