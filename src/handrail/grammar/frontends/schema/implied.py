# cython: language_level=3
"""Gives a schema without `type` the types that its keywords are about.

`{"properties": {...}}` also admits every string, but its author wants an object. Narrowing a schema
keeps its values valid, except inside a test (`not`, `if`, `oneOf`, `contains`), where it could turn
a failure into a pass. So what a test can reach is left alone. The nodes are edited in place, after
they are read and before their shapes are worked out.
"""

from typing import Any

import cython

from handrail.grammar.frontends.schema.numbers import ALL_NUMBERS

if not cython.compiled:
    from handrail.grammar.frontends.schema.nodes import (
        ALL_OF,
        ANY_OF,
        ANY_VALUE,
        IF_ELSE,
        NOT,
        ONE_OF,
        ArrayShape,
        Node,
        ObjectShape,
        Shape,
        both,
        of_kinds,
        scalars_of,
    )
    from handrail.grammar.frontends.schema.scalars import ALL, CONTAINERS, NULL_, NUMBER, STRING
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import ANYTHING

MAX_CHAIN = cython.declare(cython.int, 50)  # of references and branches that a type is sought in
# A part's place is a key, a position in `prefix`, a 1-tuple for one in `patterns`, or one of these.
OTHER_KEYS, OTHER_ITEMS = ("other keys",), ("other items",)


def with_implied_types(root: Node) -> Node:
    """Narrows the parts of `root`, and returns it narrowed.

    All the schemas for one place in a value are judged together: if one of them names a type, the
    others only refine it.
    """
    tested: set = _tested(root)
    implied: dict = {}
    visited: set = {root}
    pending: list = [[root]]
    node: Node
    while pending:
        places: dict = {}
        for node in _applying(pending.pop()):
            for shape, place, part in _parts(node):
                places.setdefault(place, []).append((node, shape, part))
        for place, entries in places.items():
            parts = [entry[2] for entry in entries]
            kinds: cython.int = _wanted(parts, implied)
            for node, shape, part in entries if kinds != ALL else ():
                if node not in tested and implied[part] != ALL:
                    _replace(shape, place, both(part, of_kinds(kinds)))
            if not visited.issuperset(parts):
                visited.update(parts)
                pending.append(parts)
    return both(root, of_kinds(_wanted([root], implied)))


@cython.cfunc
def _wanted(nodes: list, implied: dict) -> cython.int:
    """The types that the schemas for one place imply, or ALL."""
    kinds: cython.int = 0
    for node in nodes:
        if scalars_of(node).kinds != ALL:
            return ALL
        kinds |= _implied(node, implied, 0) % ALL  # ALL implies nothing
    return kinds or ALL


@cython.cfunc
def _implied(node: Node, known: dict, depth: cython.int) -> cython.int:
    if node in known:
        return known[node]
    spend(3 + len(node.operands))
    kinds: cython.int = scalars_of(node).kinds
    if kinds == ALL and depth < MAX_CHAIN and node.operator in (ALL_OF, ANY_OF, ONE_OF):
        kinds = CONTAINERS & ~node.own.every
        kinds |= 0 if node.own.strings is ANYTHING else STRING
        kinds |= 0 if node.own.numbers is ALL_NUMBERS else NUMBER
        for operand in node.operands:
            inner: cython.int = _implied(operand, known, depth + 1)
            kinds |= inner % ALL if node.operator == ALL_OF else inner
        kinds = kinds or ALL
        if isinstance(node.source, dict) and node.source.get("nullable") is True:
            kinds |= NULL_
    known[node] = kinds
    return kinds


@cython.cfunc
def _applying(nodes: list) -> list:
    """These nodes, and all that describe the same value as they do."""
    found: list = list(dict.fromkeys(nodes))
    seen: set = set(found)
    node: Node
    for node in found:
        spend(1 + len(node.operands))
        for operand in node.operands[node.operator in (NOT, IF_ELSE) :]:
            if operand not in seen:
                seen.add(operand)
                found.append(operand)
    return found


@cython.cfunc
def _parts(node: Node) -> list:
    """The shape, the place and the node of each schema that `node` has for a member or an item."""
    found: list = []
    members: ObjectShape
    for shape in node.own_objects:
        members = cython.cast(ObjectShape, shape)
        found += [(members, key, part) for key, part in members.properties.items()]
        found += [(members, (i,), pair[1]) for i, pair in enumerate(members.patterns)]
        found.append((members, OTHER_KEYS, members.rest))
    items: ArrayShape
    for shape in node.own_arrays:
        items = cython.cast(ArrayShape, shape)
        found += [(items, i, part) for i, part in enumerate(items.prefix)]
        found.append((items, OTHER_ITEMS, items.rest))
    spend(len(found))
    return [entry for entry in found if entry[2] is not ANY_VALUE]


@cython.cfunc
def _replace(shape: Shape, place: Any, part: Node) -> None:
    if place is OTHER_KEYS or place is OTHER_ITEMS:
        shape.rest = part
    elif isinstance(shape, ArrayShape):
        items: ArrayShape = cython.cast(ArrayShape, shape)
        spend(len(items.prefix) // 8)
        items.prefix = (*items.prefix[:place], part, *items.prefix[place + 1 :])
    elif isinstance(place, str):
        cython.cast(ObjectShape, shape).properties[place] = part
    else:
        patterns = list(cython.cast(ObjectShape, shape).patterns)
        patterns[place[0]] = (patterns[place[0]][0], part)
        cython.cast(ObjectShape, shape).patterns = tuple(patterns)


@cython.cfunc
def _tested(root: Node) -> set:
    """The nodes that a test can reach."""
    seen: set = set()
    pending: list = [(root, False)]
    node: Node
    while pending:
        entry = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        node, in_test = entry
        spend(3 + len(node.operands))
        for i, operand in enumerate(node.operands):
            is_test = node.operator in (NOT, ONE_OF) or (node.operator == IF_ELSE and not i)
            pending.append((operand, in_test or is_test))
        pending += [(each[2], in_test) for each in _parts(node)]
        for shape in node.own_arrays:
            pending += [(tally.rest, True) for tally in cython.cast(ArrayShape, shape).tallies]
        for leftover in (node.unevaluated_items, node.unevaluated_properties):
            if leftover is not None:
                pending.append((leftover, in_test))
    return {entry[0] for entry in seen if entry[1]}
