"""Explains why a schema admits nothing."""

from typing import Any

from handrail.grammar.frontends.schema.algebra import shapes_of
from handrail.grammar.frontends.schema.emptiness import Search
from handrail.grammar.frontends.schema.faults import SchemaError
from handrail.grammar.frontends.schema.nodes import REPEATS, Node, ObjectShape
from handrail.grammar.frontends.schema.scalars import ARRAY, OBJECT


def why_empty(node: Node, search: Search) -> SchemaError:
    """The error for a node without members, placed at the innermost part that is to blame."""
    visited = {node}
    source: Any = node.source
    reason = "no value satisfies this schema"
    while True:
        shapes = shapes_of(node, ARRAY) + shapes_of(node, OBJECT)
        if any(shape.flags & REPEATS for shape in shapes):
            reason = "only an array with a repeated item satisfies this, and none is generated"
        if len(shapes) != 1:
            return SchemaError(reason, source)
        (shape,) = shapes
        if isinstance(shape, ObjectShape):
            needed = {f"property {key[:80]!r}": shape.value_at(key) for key in shape.required}
        else:
            positions = range(min(shape.low, len(shape.prefix) + 1))
            needed = {f"item {i}": shape.item_at(i) for i in positions}
        part = next((part for part, child in needed.items() if not search.height(child)), None)
        if part is None:
            return SchemaError(reason, source)
        node = needed[part]
        if node in visited:
            return SchemaError(
                f"the required {part} leads back here, so no value is finite", source
            )
        visited.add(node)
        reason = f"no value satisfies the required {part}"
        source = source if node.source is None else node.source
