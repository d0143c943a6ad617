# cython: language_level=3
"""Intersection and difference of two shapes, and the nodes that are built from shapes alone.

A difference is not multiplied out by key or by position. It is kept in the shape as a debt (an
excluded shape, or a tally), which the members of a value pay off as they are written.
"""

from typing import Any

import cython

from handrail.errors import GrammarError
from handrail.grammar.frontends.schema.keywords import is_number, is_text
from handrail.grammar.frontends.schema.numbers import INTEGERS, NO_NUMBERS
from handrail.grammar.frontends.schema.numbers import values as number_values

if not cython.compiled:
    from handrail.grammar.frontends.schema.nodes import (
        ANY_ARRAY,
        ANY_OBJECT,
        ANY_VALUE,
        DECLARES,
        EVALUATES_ALL,
        INEXACT,
        MAX_DEPTH,
        NO_VALUE,
        NOT,
        REPEATS,
        SPEAKS,
        UNBOUNDED,
        UNIQUE,
        ArrayShape,
        Node,
        ObjectShape,
        Shape,
        apart,
        both,
        negate,
        new_node,
        of_kinds,
        scalars_of,
        within,
    )
    from handrail.grammar.frontends.schema.scalars import (
        ALL,
        ARRAY,
        CONTAINERS,
        FALSE,
        NULL_,
        OBJECT,
        STRING,
        TRUE,
        scalars,
    )
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import ANYTHING, NOTHING, complement


# Past this many debts, a shape skips the optional checks that would be repeated for each.
MANY = cython.declare(cython.Py_ssize_t, 8)


def intersect(a: Shape, b: Shape) -> Any:
    """The intersection, with the keys of `a` first, or None if it is plainly empty."""
    if a is ANY_OBJECT or a is ANY_ARRAY:
        return b
    if b is ANY_OBJECT or b is ANY_ARRAY or a is b:
        return a
    if isinstance(a, ObjectShape):
        return _intersect_objects(a, cython.cast(ObjectShape, b))
    return _intersect_arrays(cython.cast(ArrayShape, a), cython.cast(ArrayShape, b))


def subtract(a: Shape, b: Shape, found: list) -> cython.int:
    """Adds to `found` the shapes that make up `a` without `b`."""
    spend(1)
    if isinstance(a, ObjectShape):
        _subtract_objects(a, cython.cast(ObjectShape, b), found)
    else:
        _subtract_arrays(cython.cast(ArrayShape, a), cython.cast(ArrayShape, b), found)
    return 0


def as_test(shape: Shape, evaluates: cython.bint) -> Shape:
    """The same members, with no say in which undeclared keys are generated."""
    if shape is ANY_OBJECT or not isinstance(shape, ObjectShape):
        return shape
    made: ObjectShape = cython.cast(ObjectShape, shape).copy()
    made.flags &= ~(DECLARES | SPEAKS)
    if not evaluates:
        made.flags &= ~EVALUATES_ALL
        made.evaluated = ()
    return made


@cython.cfunc
def _add_other_sizes(a: Shape, b: Shape, found: list) -> None:
    """Adds the members of `a` that are too small or too large for `b`."""
    made: Shape | None
    for low, high in ((0, b.low - 1), (b.high + 1, UNBOUNDED)):
        if max(a.low, low) <= min(a.high, high):
            made = ANY_OBJECT.copy() if isinstance(a, ObjectShape) else ANY_ARRAY.copy()
            made.low, made.high = low, high
            made = intersect(a, made)
            if made is not None:
                found.append(made)


@cython.cfunc
def _clash(a: ObjectShape, b: ObjectShape) -> cython.bint:
    """Whether a key that one of them requires plainly has no value that suits both."""
    spend(1 + len(a.required) + len(b.required))
    for key in a.required:
        if apart(a.value_at(key), b.value_at(key)):
            return True
    for key in b.required:
        if key not in a.required and apart(a.value_at(key), b.value_at(key)):
            return True
    return False


@cython.cfunc
def _fits(a: ObjectShape, b: ObjectShape) -> cython.bint:
    """Whether every member of `a` plainly has the keys and values that `b` asks for."""
    spend(2 + len(b.required) // 4)
    for key in b.required:
        if key not in a.required:
            return False
    for key, node in b.properties.items():
        spend(1)
        if not within(a.value_at(key), node):
            return False
    if b.rest is ANY_VALUE and not b.patterns:
        return True
    for key, node in a.properties.items():
        spend(1)
        if key not in b.properties and not within(node, b.value_at(key)):
            return False
    spend(len(b.patterns) * (1 + len(a.patterns) // 2))
    for pattern in b.patterns:
        if pattern not in a.patterns and not within(a.rest, pattern[1]):
            return False
    return within(a.rest, b.rest)


@cython.cfunc
def _objects_apart(a: ObjectShape, b: ObjectShape) -> cython.bint:
    if a.low > b.high or b.low > a.high or _clash(a, b):
        return True
    for other in b.excluded:
        if _fits(a, other):
            return True
    for other in a.excluded:  # noqa: SIM110 (a generator is slow once compiled)
        if _fits(b, other):
            return True
    return False


@cython.cfunc
def _intersect_objects(a: ObjectShape, b: ObjectShape) -> Any:
    if _objects_apart(a, b):
        return None
    spend(10 + 2 * (len(a.properties) + len(b.properties)) + len(a.evaluated) + len(b.evaluated))
    spend((1 + len(a.patterns)) * (1 + len(b.patterns)) // 2)
    made: ObjectShape = a.copy()
    if b.properties or b.patterns or b.rest is not ANY_VALUE:
        made.properties = {key: both(node, b.value_at(key)) for key, node in a.properties.items()}
        for key, node in b.properties.items():
            if key not in a.properties:
                made.properties[key] = both(a.value_at(key), node)
    if b.required:
        made.required = a.required | b.required
    made.patterns += tuple([pattern for pattern in b.patterns if pattern not in a.patterns])
    made.rest = both(a.rest, b.rest)
    made.low, made.high = max(a.low, b.low), min(a.high, b.high)
    made.flags |= b.flags
    made.evaluated += b.evaluated
    if len(made.required) > made.high:
        return None
    excluded = []
    debts: tuple = a.excluded + b.excluded
    for other in dict.fromkeys(debts) if a.excluded and b.excluded else debts:
        if not _clash(made, other):
            if _fits(made, other):
                return None
            excluded.append(other)
    made.excluded = tuple(excluded)
    return made


@cython.cfunc
def _subtract_objects(a: ObjectShape, b: ObjectShape, found: list) -> None:
    if _objects_apart(a, b):
        found.append(a)
        return
    if b.flags & INEXACT:
        raise GrammarError("`propertyNames` with this `format` cannot be negated")
    if b.low > a.low or b.high < a.high:
        _add_other_sizes(a, b, found)
    made: ObjectShape | None
    if not _fits(a, b):
        spend(5 + len(a.excluded))
        core: ObjectShape = b
        if b.excluded or b.low or b.high < UNBOUNDED:
            core = b.copy()
            core.excluded, core.low, core.high = (), 0, UNBOUNDED
        made = a.copy()
        made.excluded += (core,)
        found.append(made)
    for other in b.excluded:
        made = intersect(a, as_test(other, False))
        if made is not None:
            found.append(made)


def failures(asked: list, node: Node) -> dict:
    """The negations of the nodes that a value of `node` may be outside, with their bits."""
    spend(len(asked) * (2 + len(asked) // 1024))  # the bits are as wide as `asked` is long
    tests: dict = {}
    bit: Any = 1  # a Python integer, which does not overflow
    other: Node
    for other in asked:
        # Comparing with each of many constants would cost more than it saves.
        if other is not ANY_VALUE and (
            (other.point and len(asked) > MANY) or not within(node, other)
        ):
            test = negate(other)
            tests[test] = tests.get(test, 0) | bit
        bit <<= 1
    return tests


def ways_to_fail(shape: ObjectShape) -> Any:
    """Shapes without debts whose union is the complement, or None if that takes other kinds."""
    if shape.patterns or shape.rest is not ANY_VALUE or shape.low or shape.high < UNBOUNDED:
        return None
    ways = list(shape.excluded)
    way: ObjectShape
    for key in shape.required:
        way = ANY_OBJECT.copy()
        way.properties = {key: NO_VALUE}
        ways.append(way)
    node: Node
    for key, node in shape.properties.items():
        if node.merged and scalars_of(node).kinds & CONTAINERS:
            return None  # negating it could make new nodes without end in a recursive schema
        if node is not ANY_VALUE:
            way = ANY_OBJECT.copy()
            way.properties, way.required = {key: negate(node)}, {key: None}
            ways.append(way)
    return ways


@cython.cfunc
def _arrays_apart(a: ArrayShape, b: ArrayShape) -> cython.bint:
    low: cython.longlong = max(a.low, b.low)
    if low > min(a.high, b.high) or ((a.flags | b.flags) == UNIQUE | REPEATS):
        return True
    i: cython.longlong
    for i in range(min(low, max(len(a.prefix), len(b.prefix)) + 1)):
        spend(1)
        if apart(a.item_at(i), b.item_at(i)):
            return True
    return False


@cython.cfunc
def _same_tests(a: ArrayShape, b: ArrayShape) -> cython.bint:
    if len(a.prefix) != len(b.prefix):
        return False
    i: cython.longlong
    for i in range(len(a.prefix) + 1):
        x: Node = a.item_at(i)
        y: Node = b.item_at(i)
        if x is not y and not (x.operator == y.operator == NOT and x.operands == y.operands):
            return False
    return True


@cython.cfunc
def _tallied(
    shape: ArrayShape, tests: ArrayShape, low: cython.longlong, high: cython.longlong
) -> Any:
    """The members in which `low` to `high` items pass `tests`.

    That is `shape` itself where plainly all do, and None where plainly none does.
    """
    size: cython.longlong = max(len(shape.prefix), len(tests.prefix))
    spend(5 + 2 * size + len(shape.tallies))
    least: cython.longlong = 0
    most: cython.longlong = 0
    i: cython.longlong
    for i in range(min(shape.high, size + 1)):
        if not apart(shape.item_at(i), tests.item_at(i)):
            most += 1 if i < size else shape.high - size
        if i < shape.low and within(shape.item_at(i), tests.item_at(i)):
            least += 1 if i < size else shape.low - size
    most = UNBOUNDED if most > UNBOUNDED // 2 else most
    others = []
    bounds: ArrayShape = tests.copy()
    bounds.low, bounds.high = low, high
    tally: ArrayShape
    for tally in shape.tallies:
        if _same_tests(tally, tests):
            least, most = max(least, tally.low), min(most, tally.high)
            bounds.low, bounds.high = max(low, tally.low), min(high, tally.high)
        else:
            others.append(tally)
    if max(low, least) > min(high, most):
        return None
    if low <= least and most <= high:
        return shape
    shape = shape.copy()
    shape.tallies = (*others, bounds)
    return shape


@cython.cfunc
def _intersect_arrays(a: ArrayShape, b: ArrayShape) -> Any:
    if _arrays_apart(a, b):
        return None
    size: cython.longlong = max(len(a.prefix), len(b.prefix))
    spend(10 + size + len(a.evaluated_by) + len(b.evaluated_by))
    made: ArrayShape = a.copy()
    made.prefix = tuple([both(a.item_at(i), b.item_at(i)) for i in range(size)])
    made.rest = both(a.rest, b.rest)
    made.low, made.high = max(a.low, b.low), min(a.high, b.high)
    made.flags |= b.flags
    made.tallies = a.tallies if len(a.tallies) > MANY else ()
    made.evaluated = max(a.evaluated, b.evaluated)
    made.evaluated_by += b.evaluated_by
    if not scalars_of(made.rest).kinds:
        made.high = min(made.high, size)
    if made.low > made.high or (made.flags & REPEATS and made.high < 2):
        return None
    tally: ArrayShape
    for tally in a.tallies[len(made.tallies) :] + b.tallies:
        tallied = _tallied(made, tally, tally.low, tally.high)
        if tallied is None:
            return None
        made = tallied
    return made


@cython.cfunc
def _subtract_arrays(a: ArrayShape, b: ArrayShape, found: list) -> None:
    if _intersect_arrays(a, b) is None:
        found.append(a)
        return
    if b.low > a.low or b.high < a.high:
        _add_other_sizes(a, b, found)
        a = a.copy()
        a.low, a.high = max(a.low, b.low), min(a.high, b.high)
    misfits: ArrayShape = ANY_ARRAY.copy()
    misfits.prefix = tuple([negate(node) for node in b.prefix])
    misfits.rest = negate(b.rest)
    cases = [_tallied(a, misfits, 1, UNBOUNDED)]
    tally: ArrayShape
    for tally in b.tallies:
        cases.append(_tallied(a, tally, 0, tally.low - 1))
        cases.append(_tallied(a, tally, tally.high + 1, UNBOUNDED))
    if b.flags & ~a.flags and (b.flags & REPEATS or a.high > 1):
        made: ArrayShape = a.copy()
        made.flags = REPEATS if b.flags & UNIQUE else UNIQUE
        cases.append(made)
    found += [a] if a in cases else [case for case in cases if case is not None]


def enumeration(values: Any, source: Any = None) -> Node:
    """The node that holds just these values."""
    return _listed(values, source, False, 0)


def without_objects(shape: ObjectShape, objects: list) -> ObjectShape:
    """The shape, with a debt for each of some objects."""
    shape = shape.copy()
    shape.excluded += _listed(objects, None, False, 0).own_objects
    return shape


def constant(value: Any) -> Node:
    """The node of one value, whose integers are spelled in the way that every schema allows."""
    return _listed((value,), None, True, 0)


@cython.cfunc
def _listed(values: Any, source: Any, plain: cython.bint, depth: cython.int) -> Node:
    """Each array or object becomes a shape that only it fits. With `plain`, 1 is never 1.0."""
    if depth > MAX_DEPTH // 4:
        raise GrammarError("this value is nested too deeply")
    spend(5 + len(values))
    kinds: cython.int = 0
    strings, numbers, arrays, objects = [], [], [], []
    for value in values:
        if isinstance(value, str):
            if value.isascii() or is_text(value):
                strings.append(value)
        elif value is None or value is True or value is False:
            kinds |= NULL_ if value is None else TRUE if value else FALSE
        elif isinstance(value, list):
            array: ArrayShape = ANY_ARRAY.copy()
            array.prefix = tuple([_listed((item,), source, plain, depth + 1) for item in value])
            array.rest, array.low, array.high = NO_VALUE, len(value), len(value)
            arrays.append(array)
            kinds |= ARRAY
        elif isinstance(value, dict):
            shape: ObjectShape = ANY_OBJECT.copy()
            shape.properties = shape.required = {
                key: _listed((item,), source, plain, depth + 1) if is_text(key) else NO_VALUE
                for key, item in value.items()
            }
            shape.rest, shape.flags = NO_VALUE, SPEAKS
            objects.append(shape)
            kinds |= OBJECT
        elif is_number(value):
            numbers.append(value)
        else:
            raise GrammarError(f"{value!r} is not a JSON value")
    words = frozenset(strings) if strings else NOTHING
    points = number_values(numbers) if numbers else NO_NUMBERS
    node: Node = new_node(source)
    node.own = scalars(kinds, 0, points, points - INTEGERS if plain else points, words, words)
    node.own_arrays, node.own_objects = tuple(arrays), tuple(objects)
    if len(values) == 1:
        node.point = tuple(values)
    return node


def spellable(
    strings: Any = ANYTHING, keys: Any = ANYTHING, children: Any = None, kinds: int = ALL
) -> Node:
    """The values of `kinds` whose own text is in `strings`, and whose own keys are in `keys`.

    Their members and items are in `children`, which by default is this same node.
    """
    own = of_kinds(kinds).own
    strings = strings if kinds & STRING else own.strings
    node: Node = new_node(None)
    node.own = scalars(kinds, 0, own.numbers, own.loose, strings, strings)
    array: ArrayShape = ANY_ARRAY.copy()
    shape: ObjectShape = ANY_OBJECT.copy()
    array.rest = shape.rest = node if children is None else children
    if keys is not ANYTHING:
        shape.patterns = ((complement(keys), NO_VALUE),)
    node.own_arrays, node.own_objects = (array,), (shape,)
    return node
