"""Actual members of a node, for counting distinct values and for finishing an output."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from heapq import heappop, heappush, nsmallest
from itertools import islice
from typing import Any

from handrail.grammar.frontends.schema.algebra import shapes_of
from handrail.grammar.frontends.schema.cells import Heights, frozen, named_keys
from handrail.grammar.frontends.schema.nodes import (
    Node,
    ObjectShape,
    both,
    negate,
    of_kinds,
    scalars_of,
)
from handrail.grammar.frontends.schema.scalars import (
    ARRAY,
    CONTAINERS,
    FALSE,
    NULL_,
    NUMBER,
    OBJECT,
    TRUE,
)
from handrail.grammar.frontends.schema.shapes import enumeration
from handrail.grammar.meter import spend
from handrail.grammar.regular.expressions import Regex
from handrail.grammar.regular.languages import edges, shortest

CONSTANTS = ((TRUE, True), (FALSE, False), (NULL_, None))
# All code points, plainest first.
RANKED_RANGES = ((0x61, 0x7A), (0x30, 0x60), (0x20, 0x2F), (0x7B, 0x10FFFF), (0, 0x1F))


def strings_of(regex: Regex) -> Iterator[str]:
    """The members of a language, shortest first."""
    distance = cache(lambda state: len(shortest(state) or ""))
    # An entry is a prefix, and a range of characters that take it to one state.
    queue: list[tuple[int, int, int, str, int, int, Regex]] = []
    prefix, state = "", regex
    while True:
        if state.nullable:
            yield prefix
        for low, high, target in edges(state):
            spend(40)
            length = len(prefix) + distance(target)
            for rank, (start, stop) in enumerate(RANKED_RANGES):
                if low <= stop and start <= high:
                    first, last = max(low, start), min(high, stop)
                    heappush(queue, (length, -len(prefix), rank, prefix, first, last, target))
        if not queue:
            return
        length, depth, rank, prefix, first, last, state = heappop(queue)
        if first < last:
            heappush(queue, (length, depth, rank, prefix, first + 1, last, state))
        prefix += chr(first)


def some_values(node: Node, number: int, search: Heights) -> list[Any]:
    """`number` distinct members, or all of them if there are fewer."""
    return list(islice(_values(node, number, search), number))


def _values(node: Node, number: int, search: Heights) -> Iterator[Any]:
    values = scalars_of(node)
    spend(20)
    if values.kinds & NUMBER:
        few = values.numbers.members(number)
        spellings = () if few else strings_of(values.numbers.regex(True, canonical=True))
        yield from few or map(Decimal, spellings)
    if isinstance(values.strings, frozenset):
        spend(2 * len(values.strings))
        yield from nsmallest(number, values.strings, key=lambda word: (len(word), word))
    else:
        yield from strings_of(values.strings)
    yield from (value for kind, value in CONSTANTS if values.kinds & kind)
    node = both(node, of_kinds(CONTAINERS))
    while search.height(node):
        value = _container(node, search)
        yield value
        node = _without(node, value)


def _without(node: Node, value: Any) -> Node:
    """One node for each value, so that a search sees when a recursive schema comes back to it."""
    if node.shared:
        return both(node, negate(enumeration([value])))
    node.memo = memo = node.memo or {}
    key = ("without", frozen(value))
    if key not in memo:
        memo[key] = both(node, negate(enumeration([value])))
    return memo[key]


def _container(node: Node, search: Heights) -> Any:
    """The member that showed a node to have arrays or objects."""
    height = search.height(node)
    shape = next(
        shape
        for shape in shapes_of(node, ARRAY) + shapes_of(node, OBJECT)
        if 0 < (shape.narrow_height if search.narrow else shape.height) <= height
    )
    plan = shape.narrow_witness if search.narrow else shape.witness

    def example(child: Node) -> Any:
        return next(_values(child, 1, search))

    if not isinstance(shape, ObjectShape):
        if plan is None:
            return [example(shape.item_at(i)) for i in range(shape.low)]
        return [example(step.node) for step in plan]
    if plan is None:
        keys: Any = filter(shape.required.__contains__, shape.keys())
        return {key: example(shape.value_at(key)) for key in keys}
    members: dict[str, Any] = {}
    named = set(named_keys(shape))
    for _, key, child, times in sorted(plan, key=lambda step: step.slot):
        keys = [key]
        if not isinstance(key, str):
            keys = (each for each in strings_of(key) if each not in named and each not in members)
        members |= dict.fromkeys(islice(keys, times), example(child))
    return members
