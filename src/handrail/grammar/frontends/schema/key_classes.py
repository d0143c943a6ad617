"""Divides an object's undeclared keys by the patterns that they match."""

from functools import cache
from typing import Any, NamedTuple

from handrail.grammar.frontends.schema.cells import Heights, named_keys, size_of
from handrail.grammar.frontends.schema.nodes import NO_VALUE, UNBOUNDED, Node, ObjectShape, both
from handrail.grammar.meter import spend
from handrail.grammar.regular.combinations import intersection, union
from handrail.grammar.regular.expressions import ANYTHING, NOT, UNION, Regex, complement
from handrail.grammar.regular.languages import is_empty, matches

MAX_OVERLAPS = 8  # regions, beyond one for each pattern

Region = tuple[Regex, tuple[Node, ...]]
"""Some keys, and what a shape and each one that it excludes ask of their values."""


class KeyClass(NamedTuple):
    """Keys that nothing names. Any of them may have any value of `node`."""

    keys: Regex
    room: int  # how many there are, or UNBOUNDED
    node: Node
    excluded: tuple[Node, ...]  # what each excluded shape asks of their values
    is_exact: bool  # if not, a given key may have more values: ask the shape


def key_classes(shape: ObjectShape, search: Heights) -> list[KeyClass]:
    if shape.classes is None:
        regions = [] if shape.rest is NO_VALUE else _regions(shape)
        classes = []
        for keys, nodes in _groups(shape, search) if regions is None else regions:
            room = size_of(keys)
            if room < UNBOUNDED:
                room -= sum(matches(keys, key) for key in named_keys(shape))
            if room:
                classes.append(KeyClass(keys, room, nodes[0], nodes[1:], regions is not None))
        shape.classes = classes
    return shape.classes


def _overlap(a: Regex, b: Regex) -> bool:
    # The keys of `additionalProperties` are the complement of a union. A proof would be costly.
    for one, other in ((a, b), (b, a)):
        if one.kind == NOT and one.first.kind == UNION and other in one.first.items:
            return False
    return not is_empty(intersection([a, b]))


def _regions(shape: ObjectShape) -> list[Region] | None:
    """Splits all keys by each pattern in turn, of the shape and of those that it excludes.

    Unanchored patterns overlap in every combination. None means that there are too many.
    """
    shapes = (shape, *shape.excluded)
    overlap = cache(_overlap)

    def keys_of(inside: tuple[Regex, ...], outside: tuple[Regex, ...]) -> Regex:
        spend(30 + 4 * len(outside) * (1 + len(inside)))
        relevant = [each for each in outside if all(overlap(each, other) for other in inside)]
        return intersection([*inside, *map(complement, relevant)])

    # Each is the patterns that its keys match, those that they do not, and their values.
    regions: list[tuple[Any, Any, Any]] = [((), (), tuple(each.rest for each in shapes))]
    for i, each in enumerate(shapes):
        for pattern, value in sorted(each.patterns, key=lambda pair: pair[1] is not NO_VALUE):
            finer = []
            for region in regions:
                spend(10)
                inside, outside, nodes = region
                if not all(overlap(pattern, other) for other in inside) or is_empty(
                    keys_of((*inside, pattern), outside)
                ):
                    finer.append(region)
                    continue
                if i or value is not NO_VALUE:
                    tighter = (*nodes[:i], both(nodes[i], value), *nodes[i + 1 :])
                    finer.append(((*inside, pattern), outside, tighter))
                if not inside or not is_empty(keys_of(inside, (*outside, pattern))):
                    finer.append((inside, (*outside, pattern), nodes))
            regions = finer
            if not shape.excluded and len(regions) > len(shape.patterns) + MAX_OVERLAPS:
                return None
    return [(keys_of(inside, outside), nodes) for inside, outside, nodes in regions]


def _groups(shape: ObjectShape, search: Heights) -> list[Region]:
    """One region for each group of patterns that some value satisfies all at once.

    A key may match any patterns of one group, so it always has a value. Keys that match patterns
    of two groups are left out.
    """
    groups: list[tuple[list[Regex], Node]] = []
    for pattern, value in shape.patterns:
        for i, (patterns, node) in enumerate(groups):
            if search.has_member(both(node, value)):
                groups[i] = [*patterns, pattern], both(node, value)
                break
        else:
            groups.append(([pattern], both(shape.rest, value)))
    every = [pattern for pattern, _ in shape.patterns]
    regions: list[Region] = []
    for patterns, node in groups:
        spend(10 * len(every))
        others = [x for x in every if x not in patterns and any(_overlap(x, y) for y in patterns)]
        if search.has_member(node):
            regions.append((intersection([_any_of(patterns), complement(union(others))]), (node,)))
    return [*regions, (complement(_any_of(every)), (shape.rest,))]


def _any_of(patterns: list[Regex]) -> Regex:
    """Their union, which is seen to be everything if one is the complement of some others."""
    for each in patterns:
        if each.kind == NOT and each.first.kind == UNION and set(each.first.items) <= set(patterns):
            return ANYTHING
    return union(patterns)
