# cython: language_level=3
"""Decides whether a node has a member, as a least fixpoint over recursive references."""

import cython

from handrail.errors import GrammarError
from handrail.grammar.context import Context
from handrail.grammar.frontends.schema.array_plans import ArrayPlanner
from handrail.grammar.frontends.schema.faults import TooComplexError, blame
from handrail.grammar.frontends.schema.key_classes import key_classes
from handrail.grammar.frontends.schema.object_plans import ObjectPlanner
from handrail.grammar.meter import steps_left
from handrail.grammar.regular.expressions import ANYTHING
from handrail.grammar.trial import try_pattern

if not cython.compiled:
    from handrail.grammar.frontends.schema.algebra import close, shapes_of
    from handrail.grammar.frontends.schema.nodes import (
        MAX_DEPTH,
        REPEATS,
        UNBOUNDED,
        ArrayShape,
        Node,
        ObjectShape,
        Shape,
        scalars_of,
    )
    from handrail.grammar.frontends.schema.scalars import (
        ARRAY,
        BOOLEAN,
        NULL_,
        NUMBER,
        OBJECT,
        Scalars,
        has_strings,
    )
    from handrail.grammar.frontends.schema.tagging import loose_tags
    from handrail.grammar.meter import begin, end, spend


def is_plain(shape: Shape) -> cython.bint:
    """Whether the choice of one member has no bearing on the others."""
    if isinstance(shape, ArrayShape):
        return not cython.cast(ArrayShape, shape).tallies and (not shape.flags or shape.high < 2)
    members: ObjectShape = cython.cast(ObjectShape, shape)
    return not members.excluded and shape.high == UNBOUNDED and shape.low <= len(members.required)


@cython.final
@cython.cclass
class Search:
    """Finds heights: the depth of some member of a node or a shape, or 0 if it has none.

    A shape that is under way is assumed to be empty. What was found empty on that assumption is
    kept aside until the assumption is settled. With `narrow`, only those members count in which
    each object that `close` applies to has no undeclared key.
    """

    narrow: cython.bint
    assumed: dict
    assumptions: cython.longlong
    depth: cython.int

    def __init__(self, narrow: bool) -> None:
        self.narrow, self.assumed = narrow, {}

    def has_member(self, node: Node) -> bool:
        """Whether there is a member, narrowed or not."""
        return (Search(False) if self.narrow else self).height(node) > 0

    def height(self, node: Node) -> cython.int:
        height: cython.int = node.narrow_height if self.narrow else node.height
        if height:
            return max(height, 0)
        before: cython.longlong = self.assumptions
        values: Scalars = scalars_of(node)
        if values.kinds & (NULL_ | BOOLEAN | NUMBER) or has_strings(values):
            node.height = node.narrow_height = 1
            return 1
        for shape in shapes_of(node, ARRAY) + shapes_of(node, OBJECT):
            height = self.shape_height(shape)
            if height:
                break
        if height or before == self.assumptions or not self.depth:
            if self.narrow:
                node.narrow_height = node.narrow_height or height or -1
            else:
                node.height = node.height or height or -1
        return height

    def shape_height(self, shape: Shape) -> cython.int:
        """Measures a shape once, or counts one more assumption if it is being measured."""
        height: cython.int = shape.narrow_height if self.narrow else shape.height
        if height:
            return max(height, 0)
        if shape in self.assumed:
            self.assumptions += 1
            return 0
        if self.depth > MAX_DEPTH:
            raise TooComplexError(f"its smallest instance is more than {MAX_DEPTH} levels deep")
        spend(3)
        mark: cython.Py_ssize_t = len(self.assumed)
        before: cython.longlong = self.assumptions
        self.assumed[shape] = None
        self.depth += 1
        try:
            height = self.measure(shape)
        except BaseException:
            self.assumed.clear()
            raise
        finally:
            self.depth -= 1
        if height or before == self.assumptions or not self.depth:
            while len(self.assumed) > mark:
                other: Shape = self.assumed.popitem()[0]
                if other is shape or not height:
                    if self.narrow:
                        other.narrow_height = height or -1
                    else:
                        other.height = height or -1
        return height

    def measure(self, shape: Shape) -> cython.int:
        """One more than the tallest value that the shape needs, or 0 if one of them is empty."""
        if shape.low > shape.high:
            return 0
        needed: list
        plan: list | None
        if is_plain(shape):
            if isinstance(shape, ObjectShape):
                members: ObjectShape = cython.cast(ObjectShape, shape)
                needed = [members.value_at(key) for key in members.required]
            else:
                items: ArrayShape = cython.cast(ArrayShape, shape)
                if shape.flags & REPEATS:
                    return 0
                needed = [items.item_at(i) for i in range(min(shape.low, len(items.prefix) + 1))]
        else:
            if isinstance(shape, ObjectShape):
                members = cython.cast(ObjectShape, shape)
                plan = ObjectPlanner(close(members) if self.narrow else members, self).witness()
            else:
                plan = ArrayPlanner(cython.cast(ArrayShape, shape), self).witness()
            if plan is None:
                return 0
            if self.narrow:
                shape.narrow_witness = plan
            else:
                shape.witness = plan
            needed = [step.node for step in plan]
        spend(len(needed))
        tallest: cython.int = 0
        for node in needed:
            height: cython.int = self.height(node)
            if not height:
                return 0
            tallest = max(tallest, height)
        return tallest + 1


def settle(nodes: list, search: Search, context: Context) -> bool:
    """Works out these nodes, and the intersections below them, before any matcher needs them.

    So a schema that is too complex is refused when it is compiled. Returns whether some shape
    needs a repeated item.
    """
    pending, mask_work = list(nodes), context.limits.mask_work
    visited: set = set()
    flags: cython.int = 0
    node: Node
    child: Node
    shape: Shape
    while pending:
        node = pending.pop()
        try:
            _try_strings(scalars_of(node), mask_work // 4)
            strings = scalars_of(node).strings
            has_pattern: cython.bint = isinstance(node.source, dict) and "pattern" in node.source
            is_pattern: cython.bint = strings is not ANYTHING and not isinstance(strings, frozenset)
            if is_pattern and (has_pattern or node.operands):
                try_pattern(strings, context)
            if node.operands and not (node.is_whole or node.merged) and loose_tags(node, 0):
                continue  # it is worked out with the node around it, which may require the tags
            shapes: tuple = shapes_of(node, ARRAY) + shapes_of(node, OBJECT)
            _check_width(scalars_of(node), shapes, mask_work)
            spend(len(shapes) // 2)
            for shape in shapes:
                if shape in visited:
                    continue
                visited.add(shape)
                flags |= shape.flags
                if isinstance(shape, ObjectShape):
                    for keys, _ in cython.cast(ObjectShape, shape).patterns:
                        try_pattern(keys, context)
                for child in _children(shape, search) if search.shape_height(shape) else ():
                    if child.merged and child not in visited:
                        visited.add(child)
                        pending.append(child)
        except GrammarError as error:
            raise blame(error, node.source) from None
    return bool(flags & REPEATS)


@cython.cfunc
def _try_strings(values: Scalars, steps: cython.longlong) -> None:
    """Finds a string within `steps`. One mask makes many such searches, so more is too slow."""
    outer: cython.longlong = begin(steps)
    try:
        has_strings(values)
        steps -= steps_left()
    finally:
        end(outer)
    spend(steps)


@cython.cfunc
def _check_width(values: Scalars, shapes: tuple, mask_work: cython.longlong) -> None:
    """One mask opens all of a node's cases and spells all its numbers, at about this cost."""
    cuts: cython.longlong = values.numbers.cut_count if values.kinds & NUMBER else 0
    if 30 * cuts + 100 * len(shapes) > mask_work:
        raise TooComplexError("it has more cases than mask_work allows")


@cython.cfunc
def _children(shape: Shape, search: Search) -> list:
    children = [shape.rest]
    if isinstance(shape, ArrayShape):
        items: ArrayShape = cython.cast(ArrayShape, shape)
        children += items.prefix
        if items.tallies:
            children += ArrayPlanner(items, search).nested_cells()
    else:
        members: ObjectShape = cython.cast(ObjectShape, shape)
        children += members.properties.values()
        if members.patterns:
            children += [each.node for each in key_classes(members, search)]
        if members.excluded:
            children += ObjectPlanner(members, search).nested_cells()
    spend(1 + len(children) // 2)
    return children
