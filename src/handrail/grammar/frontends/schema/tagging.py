# cython: language_level=3
"""Finds the *tag* of an object, a key whose constant value decides which cases apply.

Cases that a tag tells apart need not be intersected or subtracted, which for hundreds of them
would take cubic time or worse. Nothing here changes a set of values.
"""

from typing import Any

import cython

if not cython.compiled:
    from handrail.grammar.frontends.schema.nodes import (
        ALL_OF,
        ANY_OBJECT,
        ANY_OF,
        ANY_VALUE,
        IF_ELSE,
        MAX_DEPTH,
        NO_VALUE,
        ONE_OF,
        Node,
        ObjectShape,
        combine,
        negate,
        scalars_of,
    )
    from handrail.grammar.frontends.schema.scalars import OBJECT, STRING, Scalars
    from handrail.grammar.frontends.schema.shapes import enumeration
    from handrail.grammar.meter import spend

FEW_CONDITIONS = 8


def loose_tags(node: Node, depth: cython.int) -> frozenset:
    """The keys that branches of a `oneOf` in `node` give constants to, and do not require."""
    return _gathered(node, "loose tags", depth)


def required_keys(node: Node, depth: cython.int) -> frozenset:
    """Keys that each object of `node` plainly has."""
    return _gathered(node, "required keys", depth)


@cython.cfunc
def _gathered(node: Node, what: str, depth: cython.int) -> frozenset:
    """Collects keys from a node and its operands. Inside a `oneOf`, `what` is "branch tags"."""
    if node.memo is not None and what in node.memo:
        return node.memo[what]
    keys: set = set()
    shape: ObjectShape
    part: Node
    spend(1 + len(node.operands))
    if len(node.own_objects) == 1:
        shape = cython.cast(ObjectShape, node.own_objects[0])
        if what == "required keys":
            keys.update(shape.required)
        elif what == "branch tags":
            spend(len(shape.properties))
            for key, part in shape.properties.items():
                if key not in shape.required and isinstance(scalars_of(part).possible, frozenset):
                    keys.add(key)
    has_say: cython.bint = node.operator == ALL_OF or (
        what != "required keys" and node.operator in (ANY_OF, ONE_OF)
    )
    if node.operands and has_say and depth < MAX_DEPTH:
        inner = "branch tags" if node.operator == ONE_OF else what
        for part in node.operands:
            keys |= _gathered(part, inner, depth + 1)
        spend(len(keys))
        if node.memo is None:
            node.memo = {}
        node.memo[what] = frozenset(keys)
    return frozenset(keys)


def switched(node: Node, given: frozenset, depth: cython.int) -> tuple:
    """The operands after the node's own keywords, for objects that have the keys `given`.

    Many conditions on one tag become one choice, with a case for each of the tag's values.
    """
    operands: tuple = node.operands[node.lead :]
    tags: list = [_condition(operand) for operand in operands]
    by_key: dict = {}
    for tag in tags:
        if tag is not None:
            by_key.setdefault(tag[0], []).append(tag)
    found: list = []
    for i, tag in enumerate(tags):
        if tag is None or len(by_key[tag[0]]) <= FEW_CONDITIONS:
            found.append(operands[i])
        elif tag is by_key[tag[0]][0]:
            is_present = tag[0] in given or tag[0] in required_keys(node, depth)
            found.append(_switch(tag[0], by_key[tag[0]], is_present, node.source))
    return tuple(found)


@cython.cfunc
def _condition(node: Node) -> Any:
    """For an `if` that tests only a tag and has no `else`: key, values, shape and `then`."""
    spend(5)
    if node.operator == ALL_OF and len(node.operands) == 1 and _is_bare(node):
        node = node.operands[0]  # a definition that was referred to
    if node.operator != IF_ELSE or node.operands[2] is not ANY_VALUE:
        return None
    test: Node = node.operands[0]
    if not isinstance(test.source, dict) or test.operands or not test.own.kinds & OBJECT:
        return None
    if any([keyword in test.source for keyword in _OTHER_KEYWORDS]):
        return None
    shape: ObjectShape = cython.cast(ObjectShape, test.own_objects[0])
    if len(shape.properties) != 1 or not shape.required.keys() <= shape.properties.keys():
        return None
    key, part = next(iter(shape.properties.items()))
    values: Scalars = scalars_of(part)
    if values.kinds != STRING or not isinstance(values.strings, frozenset):
        return None
    if values.possible is not values.strings:
        return None
    return key, values.strings, shape, node.operands[1]


@cython.cfunc
def _is_bare(node: Node) -> cython.bint:
    return node.own is ANY_VALUE.own and node.own_objects is ANY_VALUE.own_objects


_OTHER_KEYWORDS = cython.declare(
    tuple,
    (
        *("additionalProperties", "patternProperties", "propertyNames", "unevaluatedProperties"),
        *("minProperties", "maxProperties"),
    ),
)


@cython.cfunc
def _switch(key: str, conditions: list, is_present: cython.bint, source: Any) -> Node:
    triggered: dict = {}  # by value: the `then` of each condition that it meets
    untagged: list = []  # the same for an object without the tag
    shape: ObjectShape
    for _, values, shape, then in conditions:
        spend(5 * len(values))
        for value in sorted(values):
            triggered.setdefault(value, []).append(then)
        if not shape.required:
            untagged.append(then)
    groups: dict = {}
    for value, thens in triggered.items():
        groups.setdefault(tuple(thens), []).append(value)
    cases = [_case(key, enumeration(values), thens, True) for thens, values in groups.items()]
    cases.append(_case(key, negate(enumeration(list(triggered))), (), False))
    if not is_present:
        cases.append(_case(key, NO_VALUE, tuple(untagged), False))
    return combine(ANY_OF, tuple(cases), source)


@cython.cfunc
def _case(key: str, values: Node, thens: tuple, evaluates: cython.bint) -> Node:
    """The objects that fit `thens` and whose tag is in `values`, or is absent if that is empty."""
    spend(10)
    shape: ObjectShape = ANY_OBJECT.copy()
    shape.properties = {key: values}
    shape.required = {} if values is NO_VALUE else {key: None}
    shape.evaluated = (shape.properties,) if evaluates else ()
    node: Node = combine(ALL_OF, thens, None)
    node.own_objects = (shape,)
    return node
