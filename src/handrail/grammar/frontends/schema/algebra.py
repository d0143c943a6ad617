# cython: language_level=3
"""Works out a node's arrays, or its objects, as a union of shapes."""

import cython

from handrail.errors import GrammarError
from handrail.grammar.frontends.schema.faults import TooComplexError, blame

if not cython.compiled:
    from handrail.grammar.frontends.schema.nodes import (
        ALL_OF,
        ANY_OBJECT,
        ANY_OF,
        ANY_VALUE,
        DECLARES,
        EVALUATES_ALL,
        IF_ELSE,
        INEXACT,
        MAX_DEPTH,
        NO_VALUE,
        NOT,
        SPEAKS,
        UNBOUNDED,
        ArrayShape,
        Node,
        ObjectShape,
        Shape,
        both,
        combine,
        scalars_of,
    )
    from handrail.grammar.frontends.schema.scalars import OBJECT, STRING, Scalars, as_regex
    from handrail.grammar.frontends.schema.shapes import as_test, intersect, subtract, ways_to_fail
    from handrail.grammar.frontends.schema.tagging import (
        FEW_CONDITIONS,
        loose_tags,
        required_keys,
        switched,
    )
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.combinations import union
    from handrail.grammar.regular.expressions import ANYTHING, NOTHING, complement
    from handrail.grammar.regular.languages import matches

# A matcher follows all the shapes of a node at once, until the text tells them apart.
MAX_SHAPES = cython.declare(cython.Py_ssize_t, 4096)
MAX_DEBTS = cython.declare(cython.Py_ssize_t, 256)
SMALL_PRODUCT = cython.declare(cython.Py_ssize_t, 16)
NO_KEYS = cython.declare(frozenset, frozenset())


def shapes_of(node: Node, kind: cython.int) -> tuple:
    """The shapes of `kind`, which is ARRAY or OBJECT. Some of them may have no member."""
    return _shapes(node, kind, False, 0, NO_KEYS)


@cython.cfunc
def _shapes(
    node: Node, kind: cython.int, tracking: cython.bint, depth: cython.int, given: frozenset
) -> tuple:
    """With `tracking`, each way in which members can be evaluated has a shape of its own.

    The caller keeps only objects that have the keys `given`, so others may be left out.
    """
    if not scalars_of(node).kinds & kind:
        return ()
    own: tuple = node.own_objects if kind == OBJECT else node.own_arrays
    leftover: Node | None = (
        node.unevaluated_properties if kind == OBJECT else node.unevaluated_items
    )
    if not node.operands and leftover is None and node.names is None:
        return own
    if node.memo is None:
        node.memo = {}
    if given:
        given &= loose_tags(node, depth)
    key: object = (kind + tracking, given) if given else kind + tracking
    shapes = node.memo.get(key)
    if shapes is not None:
        return shapes
    if depth > MAX_DEPTH:
        raise TooComplexError(f"references are chained more than {MAX_DEPTH} deep", node.source)
    try:
        if node.names is not None and kind == OBJECT:
            own = tuple([_named(shape, scalars_of(node.names)) for shape in own])
        found = _operate(node, list(own), kind, tracking or leftover is not None, depth + 1, given)
        if leftover is not None and kind == OBJECT:
            found = [_limit_properties(shape, leftover) for shape in found]
        elif leftover is not None:
            found = [_limit_items(shape, leftover) for shape in found]
    except GrammarError as error:
        raise blame(error, node.source) from None
    shapes = node.memo[key] = tuple(found)
    return shapes


@cython.cfunc
def _operate(
    node: Node,
    shapes: list,
    kind: cython.int,
    tracking: cython.bint,
    depth: cython.int,
    given: frozenset,
) -> list:
    """Applies the node's operator to its operands, given its own `shapes`.

    `if` is (test and then) or (else less test). `oneOf` is each branch less all the others.
    """
    operands: tuple = node.operands
    i: cython.Py_ssize_t
    j: cython.Py_ssize_t
    if node.operator == ALL_OF:
        if kind == OBJECT and loose_tags(node, depth):
            given |= required_keys(node, depth)
        return _conjoin(node, shapes, kind, tracking, depth, given, False)
    if node.operator == NOT:
        return _difference(shapes, _shapes(operands[0], kind, False, depth, NO_KEYS))

    if node.operator == IF_ELSE:
        given = NO_KEYS
    branches = [_shapes(operand, kind, tracking, depth, given) for operand in operands]
    found: list = []
    if node.operator == IF_ELSE:
        if not tracking and operands[1] is ANY_VALUE and operands[2] is ANY_VALUE:
            return shapes
        found = _product([as_test(shape, True) for shape in branches[0]], list(branches[1]))
        return found + _difference(
            list(branches[2]), _shapes(operands[0], kind, False, depth, NO_KEYS)
        )
    if node.operator == ANY_OF:
        for branch in branches:
            spend(len(branch))
            if tracking:  # a value that fits several branches is evaluated by all of them
                found = _checked(found + _product(found, list(branch)))
            elif shapes[0] in branch:
                return shapes
            found += branch
        return list(dict.fromkeys(found))
    tests = [_shapes(operand, kind, False, depth, given) for operand in operands]
    if given:  # branches that differ in a required tag are plainly apart, and need no subtracting
        tagged: ObjectShape = ANY_OBJECT.copy()
        tagged.required = dict.fromkeys(sorted(given))
        branches = [_product(list(branch), [tagged]) for branch in branches]
        tests = [tuple(_product(list(test), [tagged])) for test in tests]
    tags = _tags(tests) if kind == OBJECT and len(tests) > SMALL_PRODUCT else None
    rivals: list = [j for j in range(len(tests)) if tests[j]] if tags is None else []
    for i in range(len(branches)):
        shapes = list(branches[i])
        spend(len(shapes))
        for j in rivals:
            if not shapes:
                break
            if j != i:
                shapes = _difference(shapes, tests[j])
        found += shapes
    return found


@cython.cfunc
def _conjoin(
    node: Node,
    own: list,
    kind: cython.int,
    tracking: cython.bint,
    depth: cython.int,
    given: frozenset,
    with_debts: cython.bint,
) -> list:
    """Starts from the node's own keywords, which prunes early. Keys still come in written order."""
    shapes: list = own
    i: cython.Py_ssize_t
    operands: tuple = node.operands
    if kind == OBJECT and len(operands) > node.lead + FEW_CONDITIONS:
        operands = operands[: node.lead] + switched(node, given, depth)
    for i in range(len(operands)):
        operand: Node = operands[node.lead - 1 - i if i < node.lead else i]
        if operand.operator == NOT:
            shapes = _difference(shapes, _shapes(operand.operands[0], kind, False, depth, NO_KEYS))
        elif shapes:
            others = list(_shapes(operand, kind, tracking, depth, given))
            if with_debts and len(others) > 1:
                others = _as_debts(others)
            limit: cython.Py_ssize_t = max(SMALL_PRODUCT, len(shapes) + len(others))
            shapes = _product(others, shapes) if i < node.lead else _product(shapes, others)
            if len(shapes) > limit and kind == OBJECT and not (tracking or with_debts):
                return _conjoin(node, own, kind, tracking, depth, given, True)
    return shapes


@cython.cfunc
def _as_debts(shapes: list) -> list:
    """The same union of objects as one shape that excludes its complement, if that is small.

    Independent conditions then add to each other, where as unions they would multiply.
    """
    made: ObjectShape = ANY_OBJECT.copy()
    made.properties = {}
    failing: list = [ANY_OBJECT]
    shape: ObjectShape
    for shape in shapes:
        ways = ways_to_fail(shape)
        if ways is None or len(failing) * len(ways) > MAX_DEBTS:
            return shapes
        failing = _product(failing, ways)
        made.properties.update(dict.fromkeys(shape.keys(), ANY_VALUE))
        made.flags |= shape.flags
    made.excluded = tuple(failing)
    return [made]


@cython.cfunc
def _tags(branches: list) -> object:
    """A required key whose strings tell all the branches apart, or None."""
    shapes = [(i, shape) for i, branch in enumerate(branches) for shape in branch]
    shape: ObjectShape
    for key in shapes[0][1].required if shapes else ():
        owners: dict = {}
        for i, shape in shapes:
            values: Scalars = scalars_of(shape.value_at(key))
            if key not in shape.required or not _only_words(values):
                break
            spend(2 + len(values.possible))
            if any([owners.setdefault(word, i) != i for word in values.possible]):
                break
        else:
            return key
    return None


@cython.cfunc
def _only_words(values: Scalars) -> cython.bint:
    return values.kinds == STRING and isinstance(values.possible, frozenset)


@cython.cfunc
def _checked(shapes: list) -> list:
    if len(shapes) > MAX_SHAPES:
        raise TooComplexError(f"it splits into more than {MAX_SHAPES} cases")
    return shapes


@cython.cfunc
def _product(first: list, second: list) -> list:
    found: list = []
    for a in first:
        spend(len(second))
        for b in second:
            shape: Shape | None = intersect(a, b)
            if shape is not None:
                found.append(shape)
        if len(first) > 1 and len(second) > 1:
            _checked(found)
    return found


@cython.cfunc
def _difference(shapes: list, others: tuple) -> list:
    spend(len(others) // 2)
    forbidden = [key for other in others for key in _only_key(other)]
    if len(forbidden) > SMALL_PRODUCT:  # as debts, they would cost their square
        others = tuple([other for other in others if not _only_key(other)])
        shapes = [_without_keys(shape, forbidden) for shape in shapes]
    for other in others:
        found: list = []
        for shape in shapes:
            subtract(shape, other, found)
        shapes = _checked(found) if len(found) > len(shapes) else found
    return shapes


@cython.cfunc
def _only_key(shape: Shape) -> tuple:
    """The key of a shape that asks for nothing but to have it. For any other shape, no key."""
    if not isinstance(shape, ObjectShape):
        return ()
    test: ObjectShape = cython.cast(ObjectShape, shape)
    asks_more = test.properties or test.patterns or test.excluded or test.rest is not ANY_VALUE
    is_sized: cython.bint = test.low or test.high < UNBOUNDED
    return () if len(test.required) != 1 or asks_more or is_sized else tuple(test.required)


@cython.cfunc
def _without_keys(shape: ObjectShape, keys: list) -> ObjectShape:
    spend(5 + (len(shape.properties) + len(keys)) // 2)
    shape = shape.copy()
    shape.properties = shape.properties | dict.fromkeys(keys, NO_VALUE)
    return shape


@cython.cfunc
def _named(shape: ObjectShape, names: Scalars) -> ObjectShape:
    """Applies `propertyNames`."""
    allowed = as_regex(names.strings)
    shape = shape.copy()
    shape.flags |= SPEAKS if names.strings is names.possible else SPEAKS | INEXACT
    shape.properties = {
        key: node if matches(allowed, key) else NO_VALUE for key, node in shape.properties.items()
    }
    if allowed is not ANYTHING:
        shape.patterns += ((complement(allowed), NO_VALUE),)
    return shape


@cython.cfunc
def _limit_others(shape: ObjectShape, spared: list, node: Node) -> None:
    """Limits the values of the undeclared keys that match none of the regexes `spared`."""
    keys = complement(union(spared))
    if keys is ANYTHING:
        shape.rest = both(shape.rest, node)
    elif keys is not NOTHING and node is not ANY_VALUE:
        shape.patterns += ((keys, node),)


@cython.cfunc
def _limit_properties(shape: ObjectShape, leftover: Node) -> ObjectShape:
    """Applies `unevaluatedProperties`."""
    if shape.flags & EVALUATES_ALL:
        return shape
    spend(5 + len(shape.properties) * (1 + len(shape.evaluated)))
    named = {key for keys in shape.evaluated if isinstance(keys, dict) for key in keys}
    patterns = [keys for keys in shape.evaluated if not isinstance(keys, dict)]
    matched = union(patterns)
    shape = shape.copy()
    shape.flags |= EVALUATES_ALL | SPEAKS
    shape.properties = {
        key: node if key in named or matches(matched, key) else both(node, leftover)
        for key, node in shape.properties.items()
    }
    _limit_others(shape, patterns, leftover)
    return shape


@cython.cfunc
def _limit_items(shape: ArrayShape, leftover: Node) -> ArrayShape:
    """Applies `unevaluatedItems`."""
    if shape.evaluated == UNBOUNDED:
        return shape
    if shape.evaluated_by:
        leftover = combine(ANY_OF, (*shape.evaluated_by, leftover), leftover.source)
    shape = shape.copy()
    tail = tuple([both(node, leftover) for node in shape.prefix[shape.evaluated :]])
    shape.prefix = shape.prefix[: shape.evaluated] + tail
    shape.rest, shape.evaluated = both(shape.rest, leftover), UNBOUNDED
    return shape


def close(shape: ObjectShape) -> ObjectShape:
    """The shape without undeclared keys, if it declares some and says nothing about others."""
    if shape.flags & (DECLARES | SPEAKS) != DECLARES:
        return shape
    if shape.closed is None:
        made: ObjectShape = shape.copy()
        made.flags |= SPEAKS
        keys = shape.keys()
        if len(keys) > len(shape.properties):
            made.properties = {key: shape.value_at(key) for key in keys}
        _limit_others(made, [pattern[0] for pattern in shape.patterns], NO_VALUE)
        shape.closed = made
    return shape.closed
