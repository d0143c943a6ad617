"""Divides values by the tests that they pass."""

from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from handrail.grammar.frontends.schema.nodes import (
    ANY_VALUE,
    NOT,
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
from handrail.grammar.frontends.schema.numerals import SAFE_INTEGER
from handrail.grammar.frontends.schema.scalars import ALL, CONTAINERS
from handrail.grammar.frontends.schema.shapes import enumeration
from handrail.grammar.meter import spend
from handrail.grammar.regular.expressions import Regex
from handrail.grammar.regular.languages import count

# Up to this many tests, a slot is divided once by all of them. Past it (a long unique array has
# one for each earlier item), only by those that are still open.
FEW_TESTS = 8
PLENTY = 1 << 24  # more distinct keys or items than any output has


class Heights(Protocol):
    """The test for emptiness, `emptiness.Search`, as seen by the planners that it calls."""

    narrow: bool

    def height(self, node: Node) -> int: ...
    def has_member(self, node: Node) -> bool: ...


class Cell(NamedTuple):
    """Values that pass the same tests."""

    node: Node
    passed: int  # a bit for each test that all its values pass


def bits_of(mask: int) -> Iterator[int]:
    """The positions of the set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def frozen(value: Any, rounded: bool = False) -> Hashable:
    """A key that two values share exactly when JSON Schema calls them equal.

    If `rounded`, so do values whose fractions are read as the same doubles.
    """
    spend(3)
    if isinstance(value, list):
        return tuple(frozen(item, rounded) for item in value)
    if isinstance(value, dict):
        return frozenset((key, frozen(item, rounded)) for key, item in value.items())
    if rounded and isinstance(value, Decimal) and value.copy_abs() < SAFE_INTEGER:
        return float(value)
    return (bool, value) if isinstance(value, bool) else value


def size_of(regex: Regex) -> int:
    size = count(regex, PLENTY)
    return UNBOUNDED if size == PLENTY else size


def _split(node: Node, tests: dict[Node, int], strict: int, search: Heights) -> list[Cell]:
    """Cells with members that together cover `node`. Each test comes with its bits.

    Where a cell lacks a bit of `strict`, all its values fail that test. Where it lacks another
    bit they may pass or fail, which keeps the test from shaping arrays and objects.
    """
    flat = not scalars_of(node).kinds & CONTAINERS
    cells = [(node, node, 0)]  # the exact values, the superset that is offered, and the bits
    if len(tests) > FEW_TESTS:
        cells, tests = _split_at_points(node, tests, search)
    for test, bit in tests.items():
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


class Divider:
    """The cells of one node, for the tests that are still open."""

    def __init__(self, node: Node, tests: dict[Node, int], strict: int, search: Heights) -> None:
        self.node, self.tests, self.strict, self.search = node, tests, strict, search
        self.bits = sum(tests.values())
        self._cells: dict[int, list[Cell]] = {}

    def cells(self, open_bits: int) -> list[Cell]:
        bits = self.bits & open_bits if len(self.tests) > FEW_TESTS else self.bits
        if bits not in self._cells:
            spend(len(self.tests))
            if len(self._cells) > FEW_TESTS:
                self._cells.clear()
            tests = {test: own for test, own in self.tests.items() if own & bits}
            cells = _split(self.node, tests, self.strict, self.search)
            self._cells[bits] = sorted(cells, key=lambda cell: -cell.passed.bit_count())
        return self._cells[bits]


def named_keys(shape: ObjectShape) -> list[str]:
    """The declared keys, and then those that only an excluded shape names."""
    keys = dict.fromkeys(shape.keys())
    for other in shape.excluded:
        spend(3 + len(other.properties) + len(other.required))
        keys.update(other.properties)
        keys.update(other.required)
    return list(keys)


def _split_at_points(
    node: Node, tests: dict[Node, int], search: Heights
) -> tuple[list[tuple[Node, Node, int]], dict[Node, int]]:
    """The cells for all tests of the form "not this constant" at once, and the other tests."""
    points: dict[Hashable, tuple[Node, int]] = {}
    others = {}
    every = 0
    for test, bits in tests.items():
        spend(30)
        if test.operator == NOT and test.operands[0].point:
            every |= bits
            key = frozen(test.operands[0].point[0])
            points[key] = test.operands[0], points.get(key, (None, 0))[1] | bits
        else:
            others[test] = bits
    parts = [(both(node, constant), every & ~bits) for constant, bits in points.values()]
    constants = tuple(constant for constant, _ in points.values())
    parts.append((both(node, _none_of(constants)), every))
    return [(part, part, passed) for part, passed in parts if search.has_member(part)], others


def _none_of(constants: tuple[Node, ...]) -> Node:
    """The values but these. The same constants give the same node, so that recursion ends."""
    if not constants:
        return ANY_VALUE
    constants[-1].memo = memo = constants[-1].memo or {}
    if (NOT, constants) not in memo:
        memo[NOT, constants] = negate(enumeration([each.point[0] for each in constants]))
    return memo[NOT, constants]


def simplest(node: Node, search: Heights) -> Node:
    """The scalars of a node if it has any, which spares a way out the search of the others."""
    flat = both(node, of_kinds(ALL & ~CONTAINERS)) if scalars_of(node).kinds & CONTAINERS else node
    return flat if search.height(flat) else node


def shallowest(plan: Callable[[int], list[Any] | None], search: Heights) -> list[Any]:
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
