# cython: language_level=3
"""Nodes, which are sets of JSON values, and the shapes that their arrays and objects take.

A node is a schema's own keywords and an operator over other nodes. Nothing is worked out until it
is asked for, so nodes may refer to each other in cycles. Apart from the shared nodes, which never
change, each node belongs to one grammar.
"""

from typing import Any

import cython

from handrail.grammar.frontends.schema.faults import SchemaError, TooComplexError
from handrail.grammar.frontends.schema.numbers import ALL_NUMBERS, INTEGERS, NO_NUMBERS

if not cython.compiled:
    from handrail.grammar.frontends.schema.scalars import (
        ALL,
        CONTAINERS,
        FRACTION,
        INTEGER,
        STRING,
        Scalars,
        contained,
        disjoint,
        join,
        meet,
        minus,
        scalars,
    )
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import ANYTHING, NOTHING
    from handrail.grammar.regular.languages import matches

ALL_OF, ANY_OF, ONE_OF, NOT, IF_ELSE = range(5)

DECLARES = 1  # it lists `properties`
SPEAKS = 2  # it says something about other keys
EVALUATES_ALL = 4
INEXACT = 8  # it leaves out some valid objects, so it must not be negated
UNIQUE = 16
REPEATS = 32  # the negation of UNIQUE

UNBOUNDED = 1 << 40
MAX_DEPTH = 1000

_serial = cython.declare(cython.longlong, 0)


@cython.trashcan(True)
@cython.final
@cython.cclass
class Node:
    """A set of values: those that fit its own keywords, and `operator` over its `operands`."""

    source: Any  # the schema object, for the place of an error
    operator: cython.int
    operands: tuple["Node", ...]
    lead: cython.int  # how many operands were written before the node's own properties
    point: Any  # for a constant, the tuple of its one value

    own: Scalars
    own_arrays: tuple["Shape", ...]
    own_objects: tuple["Shape", ...]
    names: "Node | None"
    unevaluated_items: "Node | None"
    unevaluated_properties: "Node | None"

    serial: cython.longlong
    shared: cython.bint
    merged: cython.bint  # made by `both`
    busy: cython.bint
    is_whole: cython.bint  # it describes some value alone, not only as a branch of another node

    scalars: "Scalars | None"
    memo: Any
    terms: Any
    # The depth of some member: 0 until it is known, and -1 if there is none.
    height: cython.int
    narrow_height: cython.int


@cython.trashcan(True)
@cython.cclass
class Shape:
    """Arrays or objects with `low` to `high` members. Once it is shared, a shape is not edited."""

    rest: Node
    low: cython.longlong
    high: cython.longlong
    flags: cython.int
    height: cython.int
    narrow_height: cython.int
    witness: Any  # the plan of a member of that height, where it is not obvious
    narrow_witness: Any


@cython.final
@cython.cclass
class ObjectShape(Shape):
    """A key outside `properties` takes `rest` and every one of `patterns` that it matches."""

    properties: dict[str, Node]
    required: dict[str, Any]
    patterns: tuple[tuple[Any, Node], ...]
    excluded: tuple["ObjectShape", ...]  # a member fits none of these, which have no counts
    evaluated: tuple[Any, ...]  # dicts and regexes of keys, for `unevaluatedProperties`
    closed: "ObjectShape | None"
    classes: Any

    def value_at(self, key: str) -> Node:
        node: Node | None = self.properties.get(key)
        if node is None:
            node = self.rest
            for keys, value in self.patterns:
                if matches(keys, key):
                    node = both(node, value)
        return node

    def keys(self) -> list:
        """The declared keys, in order."""
        keys = list(self.properties)
        for key in self.required:
            if key not in self.properties:
                keys.append(key)
        return keys

    def copy(self) -> "ObjectShape":
        made: ObjectShape = ObjectShape.__new__(ObjectShape)
        made.rest, made.low, made.high, made.flags = self.rest, self.low, self.high, self.flags
        made.properties, made.required = self.properties, self.required
        made.patterns, made.excluded, made.evaluated = self.patterns, self.excluded, self.evaluated
        return made


@cython.final
@cython.cclass
class ArrayShape(Shape):
    """Arrays whose first items are in `prefix`, and whose other items are in `rest`."""

    prefix: tuple[Node, ...]
    # Each has a test for every position, and bounds on how many items pass theirs.
    tallies: tuple["ArrayShape", ...]
    evaluated: cython.longlong  # for `unevaluatedItems`: this many first items,
    evaluated_by: tuple[Node, ...]  # and those that are in any of these

    def item_at(self, position: cython.longlong) -> Node:
        return self.prefix[position] if position < len(self.prefix) else self.rest

    def copy(self) -> "ArrayShape":
        made: ArrayShape = ArrayShape.__new__(ArrayShape)
        made.rest, made.low, made.high, made.flags = self.rest, self.low, self.high, self.flags
        made.prefix, made.tallies = self.prefix, self.tallies
        made.evaluated, made.evaluated_by = self.evaluated, self.evaluated_by
        return made


ANY_OBJECT: ObjectShape = ObjectShape()
ANY_ARRAY: ArrayShape = ArrayShape()
_ANY_OBJECTS = cython.declare(tuple, (ANY_OBJECT,))
_ANY_ARRAYS = cython.declare(tuple, (ANY_ARRAY,))


@cython.cfunc
def _shared_node(kinds: cython.int) -> Node:
    numbers = ALL_NUMBERS if kinds & FRACTION else INTEGERS if kinds & INTEGER else NO_NUMBERS
    strings = ANYTHING if kinds & STRING else NOTHING
    loose = numbers if kinds & FRACTION else NO_NUMBERS
    node: Node = Node()
    node.own = node.scalars = scalars(kinds, CONTAINERS, numbers, loose, strings, strings)
    node.own_arrays, node.own_objects = _ANY_ARRAYS, _ANY_OBJECTS
    node.operands, node.shared, node.serial = (), True, -1 - kinds
    node.height = node.narrow_height = 1 if kinds else -1
    return node


_BY_KINDS = cython.declare(list, [_shared_node(kinds) for kinds in range(ALL + 1)])
ANY_VALUE: Node = _BY_KINDS[ALL]
NO_VALUE: Node = _BY_KINDS[0]

ANY_OBJECT.properties, ANY_OBJECT.required = {}, {}
ANY_OBJECT.patterns = ANY_OBJECT.excluded = ANY_OBJECT.evaluated = ()
ANY_ARRAY.prefix = ANY_ARRAY.tallies = ANY_ARRAY.evaluated_by = ()
ANY_OBJECT.rest = ANY_ARRAY.rest = ANY_VALUE
ANY_OBJECT.high = ANY_ARRAY.high = UNBOUNDED
ANY_OBJECT.height = ANY_OBJECT.narrow_height = ANY_ARRAY.height = ANY_ARRAY.narrow_height = 1


def of_kinds(kinds: cython.int) -> Node:
    """All values of some types. FRACTION comes only with INTEGER."""
    return _BY_KINDS[kinds]


def new_node(source: Any) -> Node:
    """A node that admits everything, until its fields are set."""
    global _serial
    node: Node = Node.__new__(Node)
    _serial += 1
    node.source, node.serial, node.operands = source, _serial, ()
    node.own, node.own_arrays, node.own_objects = ANY_VALUE.own, _ANY_ARRAYS, _ANY_OBJECTS
    return node


def combine(operator: cython.int, operands: tuple, source: Any) -> Node:
    node: Node = new_node(source)
    node.operator, node.operands = operator, operands
    return node


def both(a: Node, b: Node) -> Node:
    """The intersection. Equal lists of operands give one node, so recursive schemas stay finite."""
    if a is b or b is ANY_VALUE or a is NO_VALUE:
        return a
    if a is ANY_VALUE or b is NO_VALUE:
        return b
    if a.shared and b.shared:
        return _BY_KINDS[(-1 - a.serial) & (-1 - b.serial)]
    operands: tuple = a.operands if a.merged else (a,)
    spend(3 + len(operands))
    operand: Node
    for operand in b.operands if b.merged else (b,):
        if operand not in operands:
            operands += (operand,)
    if len(operands) == 1:
        return a
    # The youngest operand holds the result, which therefore goes when a short-lived operand does.
    youngest: Node = operands[0]
    source = None
    for operand in operands:
        if operand.serial > youngest.serial:
            youngest = operand
        if source is None:
            source = operand.source
    if youngest.memo is None:
        youngest.memo = {}
    node: Node | None = youngest.memo.get(operands)
    if node is None:
        node = youngest.memo[operands] = combine(ALL_OF, operands, source)
        node.merged = True
    return node


def negate(node: Node) -> Node:
    if node.shared:
        if node is ANY_VALUE or node is NO_VALUE:
            return NO_VALUE if node is ANY_VALUE else ANY_VALUE
        return combine(NOT, (node,), None)
    if node.operator == NOT:
        return node.operands[0]
    if node.memo is None:
        node.memo = {}
    if "not" not in node.memo:
        node.memo["not"] = combine(NOT, (node,), node.source)
    return node.memo["not"]


def scalars_of(node: Node) -> Scalars:
    return node.scalars if node.scalars is not None else _scalars(node, 0)


@cython.cfunc
def _scalars(node: Node, depth: cython.int) -> Scalars:
    if node.scalars is not None:
        return node.scalars
    if node.busy:
        reason = "this refers to itself without going into a property or an item"
        raise SchemaError(reason, node.source)
    if depth > MAX_DEPTH:
        raise TooComplexError(f"references are chained more than {MAX_DEPTH} deep", node.source)
    node.busy = True
    try:
        node.scalars = _apply(node, depth + 1)
    finally:
        node.busy = False
    return node.scalars


@cython.cfunc
def _apply(node: Node, depth: cython.int) -> Scalars:
    operands: tuple = node.operands
    values: Scalars = node.own
    operand: Node
    if node.operator == ALL_OF:
        for operand in operands:
            if operand.operator == NOT:
                values = minus(values, _scalars(operand.operands[0], depth))
            elif values is ANY_VALUE.own:
                values = _scalars(operand, depth)
            else:
                values = meet(values, _scalars(operand, depth))
        return values
    sets = [_scalars(operand, depth) for operand in operands]
    if node.operator == NOT:
        return minus(values, sets[0])
    if node.operator == IF_ELSE:
        return join(meet(sets[0], sets[1]), minus(sets[2], sets[0]))
    # Joining in pairs keeps a choice of n constants at n log n.
    twice: Scalars = NO_VALUE.own
    i: cython.Py_ssize_t
    while len(sets) > 1:
        joined = [sets.pop()] if len(sets) & 1 else []
        for i in range(0, len(sets), 2):
            joined.append(join(sets[i], sets[i + 1]))
            if node.operator == ONE_OF and not disjoint(sets[i], sets[i + 1]):
                twice = join(twice, meet(sets[i], sets[i + 1]))
        sets = joined
    return minus(sets[0], twice) if twice.kinds else sets[0]


def apart(a: Node, b: Node) -> cython.bint:
    """Whether it is cheap to see that two nodes share no value."""
    if b.operator == NOT:
        return within(a, b.operands[0])
    return disjoint(scalars_of(a), scalars_of(b))


def within(a: Node, b: Node) -> cython.bint:
    """Whether it is cheap to see that every value of `a` is in `b`."""
    if a is b or b is ANY_VALUE or (a.operator == ALL_OF and b in a.operands):
        return True
    if b.operator == NOT:
        return apart(a, b.operands[0])
    return contained(scalars_of(a), scalars_of(b))


# C-level names are not attributes of the module until they are published.
globals().update(ANY_VALUE=ANY_VALUE, NO_VALUE=NO_VALUE, UNBOUNDED=UNBOUNDED)
globals().update(UNIQUE=UNIQUE, REPEATS=REPEATS, NOT=NOT, ALL_OF=ALL_OF)
