# cython: language_level=3, wraparound=False
"""Regular languages over code points, as hash-consed expressions.

Equal expressions are one object, so what is learnt about one (its derivatives, its masks) serves
every grammar. That is only a cache: after `forget_regexes`, an equal expression is a new object.
A count of -1 is unbounded. Unions and intersections are made by `combinations`.

Invariant: the one pointer here, `Edges.starts`, leads into the `storage` beside it, which is a
partition of `size` ranges (see `partitions`).
"""

from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import cython
from cython.cimports.handrail.grammar.regular.partitions import coarsened, partition_of, range_count
from cython.cimports.handrail.native.releases import MANY, release_later

from handrail.errors import GrammarError
from handrail.native.releases import popping

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.native.table import Table, untrack

Count: TypeAlias = int

VOID, BLANK, CHARS, CONCAT, UNION, REPEAT = 0, 1, 2, 3, 4, 5
BOTH, NOT, BOUNDED, COMPUTED = 6, 7, 8, 9
ENDLESS = 1 << 40  # lengths and counts saturate here
MAX_DEPTH = cython.declare(cython.int, 2000)  # of the recursion that takes a derivative
NODE_BYTES = cython.declare(cython.int, 260)

stored_bytes = 0
_next_id = cython.declare(cython.ulonglong, 0)
_by_fields = cython.declare(Table, Table())
_by_key = cython.declare(dict, {})


@cython.no_gc
@cython.final
@cython.cclass
class Edges:
    """Where each code point leads: a partition (see `partitions`), and a target for each class.

    An *edge* is one of its ranges. `edges.pxd` reads them.
    """

    storage: bytes
    starts: cython.p_const_int
    targets: list["Regex"]
    size: cython.int

    def index(self, point: cython.int) -> cython.int:
        """The edge that holds a code point."""
        low: cython.int = 0
        high: cython.int = self.size
        middle: cython.int
        while high - low > 1:
            middle = (low + high) >> 1
            if self.starts[middle] <= point:
                low = middle
            else:
                high = middle
        return low


def new_edges(starts: bytes, targets: list) -> Edges:
    """`starts` is a partition. A large one is shared, and counted where it was made."""
    global stored_bytes
    edges: Edges = Edges.__new__(Edges)
    edges.storage, edges.size, edges.targets = starts, range_count(starts), targets
    edges.starts = cython.cast(cython.p_const_int, cython.cast(cython.p_const_char, starts))
    untrack(targets)
    stored_bytes += 200 + 8 * len(targets) + min(len(starts), 256)
    return edges


def edges_of_ranges(ranges: list) -> Edges:
    """From sorted, disjoint (low, high, target). Surrogates lead nowhere."""
    global stored_bytes
    partition, targets = partition_of(ranges, NOTHING)
    stored_bytes += len(partition)
    return new_edges(partition, targets)


@cython.trashcan(True)
@cython.cclass
class Regex:
    """One expression. Its `kind` says which fields it uses.

    CHARS     `edges`, which lead to EPSILON for the characters of the set
    CONCAT    `first`, then `rest`
    UNION     any of `items`;  BOTH: all of them
    REPEAT    `first`, from `low` to `high` times
    NOT       any text but those of `first`
    BOUNDED   the texts of `first` that have from `low` to `high` characters
    COMPUTED  an `Automaton`;  VOID is NOTHING, and BLANK is EPSILON
    """

    kind: cython.int
    nullable: cython.bint
    plain: cython.bint  # known not to be empty, as are its derivatives, with exact `min_length`
    first: "Regex"
    rest: "Regex"
    items: tuple["Regex", ...]
    low: cython.longlong
    high: cython.longlong
    min_length: cython.longlong  # a lower bound
    max_length: cython.longlong  # an upper bound
    reach: cython.longlong  # no derivative needs more characters to finish; -1 if not known
    largest_count: cython.longlong
    id: cython.ulonglong
    depth: cython.int
    life: cython.int  # 1 if it has a member, -1 if it has none, 0 if not known yet
    edges: Edges | None

    def __cinit__(self) -> None:
        global _next_id, stored_bytes
        _next_id += 1
        stored_bytes += NODE_BYTES
        self.id = _next_id
        self.max_length = ENDLESS
        self.reach = -1


@cython.cclass
class Automaton(Regex):
    """A state of a computed machine. Get instances from `automaton`."""

    def __init__(self, nullable: bool, largest_count: int = 0, min_length: int = 0) -> None:
        self.kind, self.min_length = COMPUTED, min(min_length, ENDLESS)
        self.nullable, self.largest_count = nullable, largest_count

    def outline(self) -> tuple[Regex, tuple[tuple[int, int], ...]]:
        """For a state with a `largest_count`: its twin without counts, and each (low, high)."""
        raise NotImplementedError

    def with_counts(self, counts: Iterable[tuple[int, int]]) -> Regex:
        """The same state with other counts. Wider ranges must allow more."""
        raise NotImplementedError

    def operands(self) -> Iterable[Regex] | None:
        """Expressions whose sets tell apart all the characters that it does, if it knows them."""
        return None

    def transitions(self) -> list[tuple[int, int, Regex]] | Regex:
        """Sorted, disjoint, inclusive ranges of code points, and the state after each.

        Or an expression that has the same derivatives.
        """
        raise NotImplementedError


def automaton(cls: type, *arguments: Hashable) -> Any:
    """The one instance of `cls(*arguments)`."""
    key = (cls, *arguments)
    state = _by_key.get(key)
    if state is None:
        global stored_bytes
        spend(20)
        stored_bytes += 400
        state = cls(*arguments)
        _remember(key, state)
    return state


def charge(size: int) -> None:
    """Count the bytes of a table that computed states keep alive towards the cache's limit."""
    global stored_bytes
    stored_bytes += size


@cython.cfunc
def _remember(key: tuple, value: object) -> cython.int:
    _by_key[key] = value
    untrack(_by_key)  # or each full collection would read all of it
    return 0


def forget_regexes() -> cython.int:
    global stored_bytes, _by_key
    stored_bytes = 0
    _by_fields.clear()
    if len(_by_key) >= MANY:
        release_later(popping(_by_key))
    _by_key = {}
    return 0


@cython.cfunc
def _node(kind: cython.int, depth: cython.int) -> Regex:
    if depth > MAX_DEPTH:
        raise GrammarError("the pattern is nested too deeply, or has too many optional parts")
    spend(8)  # for its memory more than its time
    node: Regex = Regex.__new__(Regex)
    node.kind = kind
    node.depth = depth
    untrack(node)  # only derivatives form cycles, and `forget_derivatives` breaks those
    return node


@cython.cfunc
@cython.exceptval(check=False)
def _times(length: cython.longlong, count: cython.longlong) -> cython.longlong:
    if length == 0 or count == 0:
        return 0
    return ENDLESS if count < 0 or count > ENDLESS // length else length * count


@cython.cfunc
def _clamp(count: Count) -> cython.longlong:
    return ENDLESS - 1 if count >= ENDLESS else count


def chars(ranges: Iterable[tuple[int, int]]) -> Regex:
    """One code point from any of these inclusive ranges."""
    merged: list[tuple[int, int, Regex]] = []
    start: cython.int = -1
    stop: cython.int = -2
    low: cython.int
    high: cython.int
    for low, high in sorted(ranges):
        high = min(high, 0x10FFFF)
        if low > high:
            continue
        if low > stop + 1:
            if start >= 0:
                merged.append((start, stop, EPSILON))
            start = low
        stop = max(stop, high)
    if start >= 0:
        merged.append((start, stop, EPSILON))
    spend(5 + 3 * len(merged))
    return _char_set(edges_of_ranges(merged))


def class_set(partition: bytes, classes: cython.int, number: cython.int) -> Regex:
    """One code point from one of the classes of a partition."""
    labels: list[Regex] = [NOTHING] * classes
    labels[number] = EPSILON
    partition, labels = coarsened(partition, labels)
    return _char_set(new_edges(partition, labels))


@cython.cfunc
def _char_set(edges: Edges) -> Regex:
    if edges.size == 1:
        return NOTHING
    key = (edges.storage, edges.targets[0] is EPSILON)
    node: Regex | None = _by_key.get(key)
    if node is None:
        if ANY_CHAR is not None and key == _ANY_CHAR_KEY:
            return ANY_CHAR
        node = _node(CHARS, 0)
        node.plain = True
        node.min_length = node.max_length = node.reach = 1
        node.edges = edges
        _remember(key, node)
    return node


def ranges_of(char_set: Regex) -> list[tuple[int, int]]:
    edges: Edges | None = char_set.edges
    assert char_set.kind == CHARS and edges is not None
    return [
        (edges.starts[i], edges.starts[i + 1] - 1)
        for i in range(edges.size)
        if edges.targets[edges.starts[edges.size + 1 + i]] is EPSILON
    ]


def text(string: str) -> Regex:
    result: Regex = EPSILON
    char: cython.Py_UCS4
    point: cython.int
    node: Regex | None
    for char in reversed(string):
        point = ord(char)
        node = _by_fields.get(CHARS, point, 0)
        if node is None:
            node = chars([(point, point)])
            _by_fields.put(CHARS, point, 0, node)
        result = concat(node, result)
    return result


def concat(first: Regex, rest: Regex) -> Regex:
    """`first` and then `rest`, nested to the right, so that equal sequences are one object."""
    if first is NOTHING or rest is NOTHING:
        return NOTHING
    if first is EPSILON:
        return rest
    if rest is EPSILON:
        return first
    if first is ANYTHING and (rest is ANYTHING or (rest.first is ANYTHING and rest.kind == CONCAT)):
        return rest
    node: Regex | None = _by_fields.get(CONCAT, first.id, rest.id)
    if node is not None:
        return node
    if first.kind == CONCAT:
        parts: list[Regex] = []
        part: Regex = first
        while part.kind == CONCAT:
            parts.append(part.first)
            part = part.rest
        spend(len(parts))
        node = concat(part, rest)
        for part in reversed(parts):
            node = concat(part, node)
    else:
        node = _node(CONCAT, max(first.depth + 1, rest.depth + first.nullable))
        node.first, node.rest = first, rest
        node.nullable = first.nullable and rest.nullable
        node.plain = first.plain and rest.plain
        node.min_length = min(first.min_length + rest.min_length, ENDLESS)
        node.max_length = min(first.max_length + rest.max_length, ENDLESS)
        node.largest_count = max(first.largest_count, rest.largest_count)
        if node.plain:
            node.reach = min(max(first.reach + rest.min_length, rest.reach), ENDLESS)
    _by_fields.put(CONCAT, first.id, rest.id, node)
    return node


def sequence(parts: Iterable[Regex]) -> Regex:
    result: Regex = EPSILON
    for part in reversed(list(parts)):
        result = concat(part, result)
    return result


def combination(kind: cython.int, items: list) -> Regex:
    """The one union or intersection of these operands, which are distinct and in order."""
    global stored_bytes
    key = (kind, tuple(items))
    node: Regex | None = _by_key.get(key)
    if node is not None:
        return node
    depth: cython.int = 0
    item: Regex
    for item in items:
        depth = max(depth, item.depth + 1)
    node = _node(kind, depth)
    node.items = key[1]
    untrack(node.items)
    untrack(key)
    stored_bytes += 150 + 8 * len(items)
    if kind == UNION:
        node.plain, node.min_length, node.max_length = True, ENDLESS, 0
        for item in items:
            node.nullable |= item.nullable
            node.plain &= item.plain
            node.min_length = min(node.min_length, item.min_length)
            node.max_length = max(node.max_length, item.max_length)
            node.largest_count = max(node.largest_count, item.largest_count)
            node.reach = max(node.reach, item.reach)
        if not node.plain:
            node.reach = -1
    else:
        node.nullable = True
        for item in items:
            node.nullable &= item.nullable
            node.min_length = max(node.min_length, item.min_length)
            node.max_length = min(node.max_length, item.max_length)
            node.largest_count = max(node.largest_count, item.largest_count)
        if node.min_length > node.max_length:
            node = NOTHING
    _remember(key, node)
    return node


def complement(regex: Regex) -> Regex:
    if regex is NOTHING:
        return ANYTHING
    if regex is ANYTHING:
        return NOTHING
    if regex.kind == NOT:
        return regex.first
    node: Regex | None = _by_fields.get(NOT, regex.id, 0)
    if node is None:
        node = _node(NOT, regex.depth + 1)
        node.first = regex
        node.nullable = not regex.nullable
        _by_fields.put(NOT, regex.id, 0, node)
    return node


def repeat(body: Regex, low: Count, high: Count) -> Regex:
    return counted(body, _clamp(low), _clamp(high))


def counted(body: Regex, low: cython.longlong, high: cython.longlong) -> Regex:
    """`body`, from `low` to `high` times."""
    if 0 <= high < low:
        return NOTHING
    if high == 0 or body is EPSILON:
        return EPSILON
    if body is NOTHING:
        return EPSILON if low == 0 else NOTHING
    if body.nullable:
        low = 0
        if high == 1 or (body.kind == REPEAT and body.high < 0):
            return body
    if low == 1 and high == 1:
        return body
    if body.kind == REPEAT and body.high < 0 and body.low == 1:
        return counted(body.first, low, -1)
    if body is ANY_CHAR and low == 0 and high < 0 and ANYTHING is not None:
        return ANYTHING
    node: Regex | None = _by_fields.get(body.id << 4 | REPEAT, low, high)
    if node is None:
        node = _node(REPEAT, body.depth + 1)
        node.first, node.low, node.high = body, low, high
        node.nullable = low == 0 or body.nullable
        node.plain = body.plain
        node.min_length = _times(body.min_length, low)
        node.max_length = _times(body.max_length, high)
        node.largest_count = max(body.largest_count, low, high)
        if node.plain:
            node.reach = min(body.reach + node.min_length, ENDLESS)
        _by_fields.put(body.id << 4 | REPEAT, low, high, node)
    return node


def length_between(regex: Regex, low: Count, high: Count) -> Regex:
    """The members of `regex` that have from `low` to `high` code points."""
    return bounded(regex, _clamp(low), _clamp(high))


def bounded(regex: Regex, low: cython.longlong, high: cython.longlong) -> Regex:
    """`length_between`, for counts that are already clamped."""
    if regex is NOTHING or regex.max_length < low or 0 <= high < max(low, regex.min_length):
        return NOTHING
    if regex.kind == BOUNDED or (regex.kind == REPEAT and regex.first.kind == CHARS):
        low = max(low, regex.low)
        if high < 0 or 0 <= regex.high < high:
            high = regex.high
        if regex.kind == REPEAT:
            return counted(regex.first, low, high)
        regex = regex.first
    if low <= regex.min_length:
        low = 0
    if high >= regex.max_length:
        high = -1
    if low == 0 and high < 0:
        return regex
    node: Regex | None = _by_fields.get(regex.id << 4 | BOUNDED, low, high)
    if node is None:
        node = _node(BOUNDED, regex.depth + 1)
        node.first, node.low, node.high = regex, low, high
        node.nullable = regex.nullable and low == 0
        node.plain = regex.plain and low == 0
        node.min_length = max(regex.min_length, low)
        node.max_length = regex.max_length if high < 0 else high
        node.largest_count = high
        if node.plain:
            node.reach = regex.reach
        _by_fields.put(regex.id << 4 | BOUNDED, low, high, node)
    return node


NOTHING: Regex = _node(VOID, 0)
NOTHING.life, NOTHING.max_length = -1, 0
EPSILON: Regex = _node(BLANK, 0)
EPSILON.nullable, EPSILON.plain, EPSILON.max_length, EPSILON.reach = True, True, 0, 0
NOTHING.edges = EPSILON.edges = edges_of_ranges([])
_ANY_CHAR_KEY = (edges_of_ranges([(0, 0x10FFFF, EPSILON)]).storage, True)
ANY_CHAR: Regex = chars([(0, 0x10FFFF)])
ANYTHING: Regex = counted(ANY_CHAR, 0, -1)

# C-level names are not attributes of the module until they are published.
globals().update(NOTHING=NOTHING, EPSILON=EPSILON, ANY_CHAR=ANY_CHAR, ANYTHING=ANYTHING)
globals().update(CHARS=CHARS, CONCAT=CONCAT, UNION=UNION, REPEAT=REPEAT, BOTH=BOTH, NOT=NOT)
globals().update(BOUNDED=BOUNDED, COMPUTED=COMPUTED, ENDLESS=ENDLESS)
