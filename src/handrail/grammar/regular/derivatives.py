# cython: language_level=3, wraparound=False
"""Derivatives of regular expressions, which are the states of a lazily built automaton."""

from heapq import heappop, heappush

import cython
from cython.cimports.handrail.grammar.regular.edges import edge_start
from cython.cimports.handrail.native.table import Table
from cython.cimports.handrail.native.tokensets import Ints, append

if not cython.compiled:
    from handrail.grammar.meter import spend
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
        intersection,
        new_edges,
        union,
    )
    from handrail.native.table import untrack

# Which members of a language can always be made one character longer.
NO_MEMBER = cython.declare(cython.int, 0)
NONEMPTY_MEMBER = cython.declare(cython.int, 1)
ANY_MEMBER = cython.declare(cython.int, 2)
MOST_COUNT_FOR_REACH = cython.declare(cython.int, 32)  # a larger one makes too many states
MOST_STATES_FOR_REACH = cython.declare(cython.int, 300)

_derived = cython.declare(list, [])
untrack(_derived)


def forget_derivatives() -> cython.int:
    regex: Regex
    while _derived:
        regex = _derived.pop()
        regex.edges = None
    return 0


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
        return _merge(edges, derive(regex.rest), False) if regex.first.nullable else edges
    if regex.kind == REPEAT:
        target = counted(regex.first, max(regex.low - 1, 0), max(regex.high - 1, -1))
        return _append(derive(regex.first), target)
    if regex.kind in (UNION, BOTH):
        return _merge_all([derive(item) for item in regex.items], regex.kind == BOTH)
    if regex.kind == NOT:
        edges = derive(regex.first)
        edges = new_edges(edges.storage, [complement(target) for target in edges.targets])
        return _merge(edges, derive(ANYTHING), True)  # which leaves the surrogates out again
    if regex.kind == BOUNDED:
        if regex.high == 0:
            return derive(NOTHING)
        edges = derive(regex.first)
        spend(edges.size)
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
    """Put `rest` after each target. Unions are spread out, so that states stay flat sets."""
    spend(2 + (edges.size >> 2))
    targets: list[Regex] = []
    last: Regex = NOTHING
    result: Regex = NOTHING
    target: Regex
    for target in edges.targets:
        if target is NOTHING:
            targets.append(NOTHING)
            continue
        if target is not last:
            last = target
            if target.kind == UNION and rest is not EPSILON:
                result = union([concat(item, rest) for item in target.items])
            else:
                result = concat(target, rest)
        targets.append(result)
    return new_edges(edges.storage, targets)


@cython.cfunc
def _merge(left: Edges, right: Edges, both: cython.bint) -> Edges:
    """The union of two partitions' targets, or their intersection."""
    spend(2 + ((left.size + right.size) >> 1))
    starts: Ints = Ints.__new__(Ints)
    targets: list[Regex] = []
    previous: Regex | None = None
    known: Table = Table.__new__(Table)  # a few pairs of targets recur over hundreds of edges
    a: Regex
    b: Regex
    target: Regex | None
    i: cython.int = 0
    j: cython.int = 0
    point: cython.int = 0
    while point < 0x110000:
        a, b = left.targets[i], right.targets[j]
        if a is NOTHING or b is NOTHING:
            target = NOTHING if both else (b if a is NOTHING else a)
        else:
            target = known.get(a.id, b.id, 0)
            if target is None:
                target = intersection((a, b)) if both else union((a, b))
                known.put(a.id, b.id, 0, target)
        if target is not previous:
            append(starts, point)
            targets.append(target)
            previous = target
        point = min(edge_start(left, i + 1), edge_start(right, j + 1))
        i += edge_start(left, i + 1) == point
        j += edge_start(right, j + 1) == point
    append(starts, point)
    return new_edges(starts.to_bytes(), targets)


@cython.cfunc
def _merge_all(parts: list, both: cython.bint) -> Edges:
    while len(parts) > 1:
        parts = [
            _merge(parts[i], parts[i + 1], both) if i + 1 < len(parts) else parts[i]
            for i in range(0, len(parts), 2)
        ]
    return parts[0]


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
