# cython: language_level=3, wraparound=False
"""Derivatives of regular expressions, which are the states of a lazily built automaton."""

from collections.abc import Iterator
from heapq import heappop, heappush

import cython
from cython.cimports.handrail.grammar.regular.edges import edge_target
from cython.cimports.handrail.grammar.regular.partitions import (
    coarsened,
    forget_partitions,
    overlay,
)
from cython.cimports.handrail.native.releases import MANY, release_later
from cython.cimports.handrail.native.tokensets import Ints, int_at

from handrail.grammar.regular.expressions import class_set
from handrail.native.releases import in_pieces

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.combinations import intersection, union
    from handrail.grammar.regular.expressions import (
        ANY_CHAR,
        ANYTHING,
        BOTH,
        BOUNDED,
        COMPUTED,
        CONCAT,
        ENDLESS,
        EPSILON,
        NOT,
        NOTHING,
        REPEAT,
        UNION,
        Edges,
        Regex,
        bounded,
        complement,
        concat,
        counted,
        edges_of_ranges,
        new_edges,
    )
    from handrail.native.table import untrack

# Which members of a language can always be made one character longer.
NO_MEMBER = cython.declare(cython.int, 0)
NONEMPTY_MEMBER = cython.declare(cython.int, 1)
ANY_MEMBER = cython.declare(cython.int, 2)
MOST_AT_ONCE = cython.declare(cython.int, 8)  # operands, whose targets are combined in one go
MOST_COUNT_FOR_REACH = cython.declare(cython.int, 32)  # a larger one makes too many states
MOST_STATES_FOR_REACH = cython.declare(cython.int, 300)

_derived = cython.declare(list, [])
untrack(_derived)


def forget_derivatives() -> cython.int:
    global _derived
    regexes, _derived = _derived, []
    untrack(_derived)
    if len(regexes) < MANY:
        _clear_edges(regexes)
    else:
        release_later(_clearing_edges(regexes))
    return forget_partitions()


@cython.cfunc
def _clear_edges(regexes: list) -> cython.int:
    regex: Regex
    for regex in regexes:
        regex.edges = None
    return 0


def _clearing_edges(regexes: list) -> Iterator[None]:
    for piece in in_pieces(regexes):
        _clear_edges(piece)
        yield


def derive(regex: Regex) -> Edges:
    """What is left of `regex` after each code point. A target may be empty: ask `is_alive`."""
    edges: Edges | None = regex.edges
    if edges is None:
        edges = regex.edges = _derive(regex)
        _derived.append(regex)
    return edges


@cython.cfunc
def _derive(regex: Regex) -> Edges:
    """Brzozowski's rules, for all code points at once."""
    edges: Edges
    target: Regex
    if regex.kind == CONCAT:
        edges = _append(derive(regex.first), regex.rest)
        return _merge([edges, derive(regex.rest)], False) if regex.first.nullable else edges
    if regex.kind == REPEAT:
        target = counted(regex.first, max(regex.low - 1, 0), max(regex.high - 1, -1))
        return _append(derive(regex.first), target)
    if regex.kind in (UNION, BOTH):
        return _merge_all([derive(item) for item in regex.items], regex.kind == BOTH)
    if regex.kind == NOT:
        edges = derive(regex.first)
        edges = new_edges(edges.storage, [complement(target) for target in edges.targets])
        return _merge([edges, derive(ANYTHING)], True)  # which leaves the surrogates out again
    if regex.kind == BOUNDED:
        if regex.high == 0:
            return derive(NOTHING)
        edges = derive(regex.first)
        spend(len(edges.targets))
        low: cython.longlong = max(regex.low - 1, 0)
        high: cython.longlong = max(regex.high - 1, -1)
        return new_edges(edges.storage, [bounded(target, low, high) for target in edges.targets])
    transitions = cython.cast(object, regex).transitions()
    if isinstance(transitions, Regex):
        return derive(transitions)
    spend(20 + 10 * len(transitions))
    return edges_of_ranges(list(transitions))


@cython.cfunc
def _append(edges: Edges, rest: Regex) -> Edges:
    """Put `rest` after each target."""
    spend(2 + len(edges.targets))
    return new_edges(edges.storage, [_followed(target, rest) for target in edges.targets])


@cython.cfunc
def _followed(first: Regex, rest: Regex) -> Regex:
    """`first` and then `rest`. A union is spread out, so that states stay flat sets."""
    if first.kind == UNION and rest is not EPSILON:
        return union([concat(item, rest) for item in first.items])
    return concat(first, rest)


@cython.cfunc
def _side_by_side(parts: list) -> tuple:
    """The partition that tells apart what any of some `Edges` do, and their targets by class."""
    edges: Edges = parts[0]
    partition: bytes = edges.storage
    rows: list[list[Regex]] = [[target] for target in edges.targets]
    pairs: Ints
    i: cython.int
    for edges in parts[1:]:
        if edges.storage is partition:
            for i in range(len(rows)):
                rows[i].append(edges.targets[i])
        else:
            partition, pairs = overlay(partition, edges.storage)
            rows = [
                [*rows[int_at(pairs, 2 * i)], edges.targets[int_at(pairs, 2 * i + 1)]]
                for i in range(pairs.size >> 1)
            ]
        spend(1 + len(rows))
    return partition, rows


@cython.cfunc
def _combined(row: list, both: cython.bint) -> Regex:
    """The union or the intersection of a row of targets, of which most are often NOTHING."""
    only: Regex = NOTHING
    several: cython.bint = False
    target: Regex
    for target in row:
        if target is not NOTHING:
            several |= only is not NOTHING and only is not target
            only = target
        elif both:
            return NOTHING
    if not several:
        return only
    return intersection(row) if both else union(row)


@cython.cfunc
def _merge(parts: list, both: cython.bint) -> Edges:
    """The union of the targets of some `Edges`, or their intersection."""
    partition, rows = _side_by_side(parts)
    partition, targets = coarsened(partition, [_combined(row, both) for row in rows])
    return new_edges(partition, targets)


@cython.cfunc
def _merge_all(parts: list, both: cython.bint) -> Edges:
    while len(parts) > MOST_AT_ONCE:
        parts = [
            _merge(parts[i : i + MOST_AT_ONCE], both) for i in range(0, len(parts), MOST_AT_ONCE)
        ]
    return _merge(parts, both)


def classes_of(regexes: list[Regex]) -> list[tuple[Regex, list[Regex]]]:
    """The sets of characters that the first of `regexes` takes, and that all of them treat alike.

    Each comes with what is left of every expression after it.
    """
    partition, rows = _side_by_side([derive(regex) for regex in regexes])
    return [
        (class_set(partition, len(rows), number), row)
        for number, row in enumerate(rows)
        if row[0] is not NOTHING
    ]


def derivative(regex: Regex, point: cython.int) -> Regex:
    """What is left of `regex` after one code point.

    Most states with counts are passed just once, so their other derivatives are not worked out.
    """
    return _derivative(regex, point)


@cython.cfunc
def _derivative(regex: Regex, point: cython.int) -> Regex:
    target: Regex
    if regex.edges is None and (regex.largest_count > 1 or regex.kind == BOUNDED):
        spend(1)
        if regex.kind == CONCAT:
            target = _followed(_derivative(regex.first, point), regex.rest)
            if not regex.first.nullable:
                return target
            return _combined([target, _derivative(regex.rest, point)], False)
        if regex.kind in (UNION, BOTH):
            return _combined([_derivative(item, point) for item in regex.items], regex.kind == BOTH)
        if regex.kind in (REPEAT, BOUNDED):
            target = NOTHING if regex.high == 0 else _derivative(regex.first, point)
            low: cython.longlong = max(regex.low - 1, 0)
            high: cython.longlong = max(regex.high - 1, -1)
            if regex.kind == BOUNDED:
                return bounded(target, low, high)
            return (
                target if target is NOTHING else _followed(target, counted(regex.first, low, high))
            )
    edges: Edges = derive(regex)
    return edge_target(edges, edges.index(point))


def is_alive(regex: Regex) -> cython.bint:
    """Whether `regex` has a member."""
    if regex.plain or regex.nullable:
        return True
    if regex.life == 0:
        regex.life = _evident_life(regex)
    if regex.life == 0:
        _search(regex)
    return regex.life > 0


@cython.cfunc
def _evident_life(regex: Regex) -> cython.int:
    """1 or -1 where the operands settle it, and otherwise 0."""
    if regex.kind == UNION:
        for item in regex.items:
            if is_alive(item):
                return 1
        return -1
    if regex.kind == BOUNDED:
        if not is_alive(regex.first):
            return -1
        if _padding(regex.first) == ANY_MEMBER:  # its shortest member fits, or it would be NOTHING
            return 1
        endless: cython.bint = regex.first.plain and regex.first.max_length == ENDLESS
        return 1 if endless and regex.high < 0 and regex.first.min_length < ENDLESS else 0
    if regex.kind == REPEAT:
        return 1 if is_alive(regex.first) else -1
    if regex.kind == CONCAT:
        while regex.kind == CONCAT and not regex.plain:
            if not is_alive(regex.first):
                return -1
            regex = regex.rest
        return 1 if is_alive(regex) else -1
    return 0


@cython.cfunc
def _search(start: Regex) -> cython.int:
    """Look for a member, trying first the states that seem nearest to one."""
    parents: dict[Regex, Regex | None] = {start: None}
    queue: list[tuple[int, int, Regex]] = [(0, 0, start)]
    state: Regex | None
    target: Regex
    while queue:
        state = heappop(queue)[2]
        spend(15)
        for target in derive(state).targets:
            if target.plain or target.nullable or target.life > 0:
                while state is not None:
                    state.life = 1
                    state = parents[state]
                return 0
            if target.life == 0 and target not in parents:
                parents[target] = state
                spend(4)
                # Among equals, depth first, unless a length bound makes every deeper state new.
                order = len(parents) if target.kind == BOUNDED else -len(parents)
                heappush(queue, (target.min_length, order, target))
    for target in parents:
        target.life = -1
    return 0


@cython.cfunc
def _padding(regex: Regex) -> cython.int:
    """Which members of a plain expression stay members, for sure, with some character added."""
    level: cython.int = NO_MEMBER
    if not regex.plain or regex.max_length < ENDLESS:
        return NO_MEMBER
    spend(1)
    if regex.kind == UNION:
        level = min([_padding(item) for item in regex.items])
    elif regex.kind == REPEAT:
        takes_one: cython.bint = regex.first.min_length == 1
        level = NONEMPTY_MEMBER if takes_one and regex.high < 0 else min(_padding(regex.first), 1)
        level += level and takes_one
    elif regex.kind == CONCAT:
        # The character goes after the last part that is not empty. `level` is of the parts so far.
        level = NONEMPTY_MEMBER
        part: Regex
        while regex is not EPSILON:
            part, regex = (regex.first, regex.rest) if regex.kind == CONCAT else (regex, EPSILON)
            own: cython.int = _padding(part)
            level = level if own == NONEMPTY_MEMBER else own
        return level
    return ANY_MEMBER if level and not regex.nullable else level


@cython.cfunc
def _live_states(regex: Regex) -> dict:
    """Live derivatives, each with those that lead to it. It stops past `MOST_STATES_FOR_REACH`."""
    sources: dict[Regex, list[Regex]] = {regex: []}
    states: list[Regex] = [regex]
    for state in states:
        if len(states) > MOST_STATES_FOR_REACH:
            break
        for target in dict.fromkeys(derive(state).targets):
            if is_alive(target):
                if target not in sources:
                    states.append(target)
                sources.setdefault(target, []).append(state)
    return sources


def reach(regex: Regex) -> int:
    """A length within which every live derivative of `regex` can finish, or `ENDLESS`."""
    state: Regex
    if regex.reach < 0:
        if regex.largest_count > MOST_COUNT_FOR_REACH:
            return ENDLESS
        sources = _live_states(regex)
        level = {state for state in sources if state.nullable}
        finishing, length = set(level), 0
        while level := {source for state in level for source in sources[state]} - finishing:
            finishing |= level
            length += 1
        for state in sources:
            if state.reach < 0:
                state.reach = ENDLESS if len(sources) > MOST_STATES_FOR_REACH else length
    return regex.reach


def can_grow(regex: Regex) -> bool:
    """Whether each member but the empty text is sure to begin a member one character longer."""
    if _padding(regex) or regex.largest_count > MOST_COUNT_FOR_REACH:
        return _padding(regex) != NO_MEMBER
    sources = _live_states(regex)
    ends = [state for state in sources if state.nullable]
    growing = {source for state in ends for source in sources[state]}
    return len(sources) <= MOST_STATES_FOR_REACH and growing.issuperset(ends)


def within(regex: Regex, horizon: cython.longlong) -> Regex:
    """An expression that no text of up to `horizon` characters can tell from `regex`.

    Large counts all become the same, so that the states of a long counted run share one mask.
    """
    if regex.largest_count <= horizon or regex.kind in (BOTH, COMPUTED):
        return regex
    if regex.kind == BOUNDED:
        # To get to a lower bound, a way to finish may have to go round a loop too.
        length: cython.longlong = reach(regex.first)
        if regex.low:
            length += length if regex.first.plain else MOST_STATES_FOR_REACH
        if regex.high > horizon + regex.low + length:
            inner: Regex = regex.first
            return bounded(inner, regex.low, -1) if regex.low else within(inner, horizon)
        return regex
    if regex.kind == UNION:
        return union([within(item, horizon) for item in regex.items])
    if regex.kind == REPEAT:
        low: cython.longlong = min(regex.low, horizon + 1)
        high: cython.longlong = -1 if regex.high > horizon else regex.high
        return counted(within(regex.first, horizon), low, high)
    # Only the parts that begin within the horizon matter.
    parts: list[Regex] = []
    distance: cython.longlong = 0
    while regex.kind == CONCAT and regex.largest_count > horizon and distance <= horizon:
        parts.append(within(regex.first, horizon))
        distance += regex.first.min_length
        regex = regex.rest
    if distance > horizon and is_alive(regex):
        regex = ANY_CHAR
    elif regex.kind != CONCAT:
        regex = within(regex, horizon)
    for part in reversed(parts):
        regex = concat(part, regex)
    return regex
