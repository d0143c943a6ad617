# cython: language_level=3
"""Exact, metered questions about a regular language."""

from heapq import heappop, heappush

import cython
from cython.cimports.handrail.grammar.regular.edges import edge_start, edge_target

from handrail.grammar.regular.derivatives import classes_of
from handrail.grammar.regular.expressions import ranges_of
from handrail.grammar.regular.notation import pattern_of

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.combinations import union
    from handrail.grammar.regular.derivatives import derive, is_alive
    from handrail.grammar.regular.expressions import (
        CHARS,
        CONCAT,
        ENDLESS,
        EPSILON,
        NOTHING,
        REPEAT,
        UNION,
        Edges,
        Regex,
        concat,
    )

__all__ = [
    "after",
    "count",
    "edges",
    "factored",
    "is_empty",
    "matches",
    "members",
    "pattern_of",
    "shortest",
]

MOST_OPTIONS = 16  # of a union that `factored` leaves as it is
# Examples are built from the first of these ranges that an edge meets.
PREFERRED = ((0x61, 0x7A), (0x30, 0x39), (0x41, 0x5A), (0x23, 0x5B), (0x5D, 0x7E), (0x20, 0x21))


def is_empty(regex: Regex) -> cython.bint:
    return not is_alive(regex)


def after(regex: Regex, string: str) -> Regex:
    """What may follow `string`."""
    partition: Edges
    char: cython.Py_UCS4
    spend(1 + (len(string) >> 2))
    for char in string:
        partition = derive(regex)
        regex = edge_target(partition, partition.index(ord(char)))
        if regex is NOTHING:
            break
    return regex


def matches(regex: Regex, string: str) -> cython.bint:
    return after(regex, string).nullable


def edges(regex: Regex) -> list[tuple[int, int, Regex]]:
    """Inclusive ranges of the code points that can begin a member, and what may follow each."""
    partition: Edges = derive(regex)
    spend(1 + partition.size)
    return [
        (edge_start(partition, i), edge_start(partition, i + 1) - 1, edge_target(partition, i))
        for i in range(partition.size)
        if is_alive(edge_target(partition, i))
    ]


def factored(regex: Regex) -> Regex:
    """A finite language, with a long union made into a trie.

    A derivative of a union reads all its options, and one of a trie only the next characters.
    """
    if regex.kind != UNION or len(regex.items) <= MOST_OPTIONS:
        return regex
    branches = [concat(first, factored(rests[0])) for first, rests in classes_of([regex])]
    return union([*branches, EPSILON if regex.nullable else NOTHING])


@cython.cfunc
def _example(low: cython.int, high: cython.int) -> tuple:
    """A code point of the range, after its rank: plain characters come first."""
    for rank, (start, stop) in enumerate(PREFERRED):
        if low <= stop and high >= start:
            return rank, max(low, start)
    point: cython.int = max(low, 0xA1) if high >= 0xA1 else high
    return len(PREFERRED) + (point < 0x20), point


@cython.cfunc
def _plain_shortest(regex: Regex) -> str:
    parts: list[str] = []
    while regex.min_length:
        spend(3)
        if regex.kind == CHARS:
            spend(4 * derive(regex).size)
            return "".join(parts) + chr(min([_example(a, b) for a, b in ranges_of(regex)])[1])
        if regex.kind == REPEAT:
            return "".join(parts) + _plain_shortest(regex.first) * regex.low
        if regex.kind == CONCAT:
            parts.append(_plain_shortest(regex.first))
            regex = regex.rest
        elif regex.kind == UNION:
            regex = [item for item in regex.items if item.min_length == regex.min_length][0]  # noqa: RUF015
        else:
            regex = regex.first
    return "".join(parts)


def shortest(regex: Regex) -> str | None:
    """A member of least length, made of plain characters if it can be, or None if there is none."""
    if not is_alive(regex):
        return None
    if regex.plain:
        spend(regex.min_length >> 4)
        return _plain_shortest(regex)
    reached: dict[Regex, tuple[Regex, int]] = {}
    queue: list[tuple] = [(0, 0, 0, 0, regex, regex, 0)]
    state: Regex
    target: Regex
    serial: cython.longlong = 0
    while True:
        _, minus_length, _, _, state, parent, point = heappop(queue)
        if state in reached:
            continue
        reached[state] = (parent, point)
        if state.nullable:
            break
        for low, high, target in edges(state):
            if target not in reached:
                spend(10)
                serial += 1
                rank, point = _example(low, high)
                estimate = 1 - minus_length + target.min_length
                heappush(queue, (estimate, minus_length - 1, rank, serial, target, state, point))
    points = []
    while state is not regex:
        state, point = reached[state]
        points.append(chr(point))
    return "".join(reversed(points))


def count(regex: Regex, cap: int) -> int:
    """The number of members, or `cap` if there are more."""
    total = 0
    level = {regex: 1} if is_alive(regex) else {}  # how many prefixes of one length reach a state
    state: Regex
    while level:
        if total + sum(level.values()) >= cap:  # each of these prefixes has a member of its own
            return cap
        following: dict[Regex, int] = {}
        for state, ways in level.items():
            if state.plain and state.max_length == ENDLESS and state.largest_count < 1 << 20:
                return cap
            total += ways * state.nullable
            for low, high, target in edges(state):
                spend(3)
                following[target] = following.get(target, 0) + ways * (high - low + 1)
        level = following
    return total


def members(regex: Regex, cap: int) -> list[str] | None:
    """All members in order, or None if there are more than `cap`."""
    if count(regex, cap + 1) > cap:
        return None
    found = []
    pending = [("", regex)]
    state: Regex
    while pending:
        prefix, state = pending.pop()
        if state.nullable:
            found.append(prefix)
        for low, high, target in edges(state):
            spend((3 + (len(prefix) >> 8)) * (high - low + 1))
            pending += [(prefix + chr(point), target) for point in range(low, high + 1)]
    return sorted(found)
