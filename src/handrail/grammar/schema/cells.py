"""Divides values by the tests that they pass, and keys by the patterns that they match."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from handrail.grammar.languages import count, is_empty, matches
from handrail.grammar.meter import spend
from handrail.grammar.regular import ANYTHING, Regex, complement, intersection
from handrail.grammar.schema.nodes import (
    NO_VALUE,
    UNBOUNDED,
    Node,
    ObjectShape,
    apart,
    both,
    negate,
    of_kinds,
    scalars_of,
    within,
)
from handrail.grammar.schema.scalars import ALL, CONTAINERS

if TYPE_CHECKING:
    from handrail.grammar.schema.emptiness import Search

PLENTY = 1 << 24  # more distinct keys or items than any output has


class Cell(NamedTuple):
    node: Node
    passed: int  # a bit for each test that all its values pass


class KeyClass(NamedTuple):
    """Keys that nothing names, and that every pattern treats alike."""

    keys: Regex
    room: int  # how many there are, or UNBOUNDED
    node: Node
    excluded: tuple[Node, ...]  # what each excluded shape asks of their values


def bits_of(mask: int) -> Iterator[int]:
    """The positions of the set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def size_of(regex: Regex) -> int:
    size = count(regex, PLENTY)
    return UNBOUNDED if size == PLENTY else size


def split(node: Node, tests: list[tuple[int, Node]], strict: int, search: "Search") -> list[Cell]:
    """Cells with members that together cover `node`. Each test comes with its bit.

    Where a cell lacks a bit of `strict`, all its values fail that test. Where it lacks another
    bit they may pass or fail, which keeps the test from shaping arrays and objects.
    """
    flat = not scalars_of(node).kinds & CONTAINERS
    cells = [(node, node, 0)]  # the exact values, the superset that is offered, and the bits
    for bit, test in tests:
        finer = []
        for cell in cells:
            spend(10)
            exact, offered, passed = cell
            if within(offered, test):
                finer.append((exact, offered, passed | bit))
            elif apart(offered, test):
                finer.append(cell)
            else:
                spend(40)
                size = len(finer)
                inside, outside = both(exact, test), both(exact, negate(test))
                if search.has_member(inside):
                    finer.append((inside, both(offered, test), passed | bit))
                if search.has_member(outside):
                    failing = both(offered, negate(test)) if flat or strict & bit else offered
                    finer.append((outside, failing, passed))
                if size == len(finer) and not strict & bit:
                    finer.append(cell)  # an inexact format leaves strings on neither side
        cells = finer
    return [Cell(offered, passed) for _, offered, passed in cells if search.height(offered)]


def named_keys(shape: ObjectShape) -> list[str]:
    """The declared keys, and then those that only an excluded shape names."""
    keys = dict.fromkeys(shape.keys())
    for other in shape.excluded:
        spend(3 + len(other.properties) + len(other.required))
        keys.update(other.properties)
        keys.update(other.required)
    return list(keys)


def key_classes(shape: ObjectShape) -> list[KeyClass]:
    if shape.classes is None:
        shape.classes = [] if shape.rest is NO_VALUE else _divide_keys(shape)
    return shape.classes


def _divide_keys(shape: ObjectShape) -> list[KeyClass]:
    shapes = (shape, *shape.excluded)
    regions = [(ANYTHING, tuple(each.rest for each in shapes))]
    for i, each in enumerate(shapes):
        for pattern, value in sorted(each.patterns, key=lambda pair: pair[1] is not NO_VALUE):
            finer = []
            for keys, nodes in regions:
                spend(30 + len(nodes))
                inside = intersection([keys, pattern])
                if is_empty(inside):
                    finer.append((keys, nodes))
                    continue
                if i or value is not NO_VALUE:
                    finer.append((inside, (*nodes[:i], both(nodes[i], value), *nodes[i + 1 :])))
                outside = intersection([keys, complement(pattern)])
                if not is_empty(outside):
                    finer.append((outside, nodes))
            regions = finer
    classes = []
    for keys, nodes in regions:
        room = size_of(keys)
        if room < UNBOUNDED:
            room -= sum(matches(keys, key) for key in named_keys(shape))
        if room:
            classes.append(KeyClass(keys, room, nodes[0], nodes[1:]))
    return classes


def simplest(node: Node, search: "Search") -> Node:
    """The scalars of a node if it has any, which spares a way out the search of the others."""
    flat = both(node, of_kinds(ALL & ~CONTAINERS)) if scalars_of(node).kinds & CONTAINERS else node
    return flat if search.height(flat) else node


def shallowest(plan: Callable[[int], list[Any] | None], search: "Search") -> list[Any]:
    """The steps whose tallest value is least, from a planner that takes a ceiling on heights.

    Each value of such a plan is lower than the shape itself, so finishing an output by them ends.
    """
    best = plan(UNBOUNDED)
    assert best is not None
    while (tallest := max((search.height(step.node) for step in best), default=0)) > 1:
        lower = plan(tallest - 1)
        if lower is None:
            break
        best = lower
    return best
