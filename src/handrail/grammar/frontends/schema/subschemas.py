# cython: language_level=3
"""Finds the node of each schema that another holds or refers to."""

from typing import Any

import cython

from handrail.errors import GrammarError, WorkLimitError
from handrail.grammar.frontends.schema.faults import SchemaError

if not cython.compiled:
    from handrail.grammar.frontends.schema.nodes import ANY_VALUE, NO_VALUE, Node, new_node
    from handrail.grammar.frontends.schema.references import References
    from handrail.grammar.meter import spend


@cython.final
@cython.cclass
class Scope:
    """The resource that references are relative to, and the dynamic anchors that are bound."""

    resource: Any
    draft: cython.int
    bound: tuple
    resolved: dict

    def __init__(self, resource: Any, draft: int, bound: tuple) -> None:
        self.resource, self.draft, self.bound, self.resolved = resource, draft, bound, {}


@cython.cclass
class Subschemas:
    """The base of `reader.Reader`. What a reference points to waits in `pending`, so cycles end."""

    references: References
    dynamic: cython.bint  # whether to follow the scopes of dynamic references
    met_dynamic: cython.bint
    scope: Scope
    targets: dict
    pending: list

    def read(self, schema: dict, node: Node | None) -> Node:
        raise NotImplementedError

    def enter(self, resource: Any) -> Scope:
        if resource is self.scope.resource:
            return self.scope
        bound = self.references.enter(resource, self.scope.bound) if self.dynamic else ()
        return Scope(resource, self.references.draft_at(resource), bound)

    def target(self, schema: Any, resource: Any) -> Node:
        """The node of a schema that is referred to. It is filled in later."""
        if isinstance(schema, bool):
            return ANY_VALUE if schema else NO_VALUE
        scope: Scope = self.enter(resource)
        key: Any = id(schema)
        if scope.bound:
            spend(3 * len(scope.bound))
            key = (key, frozenset([(name, id(holder)) for name, holder in scope.bound]))
        if key not in self.targets:
            self.targets[key] = new_node(schema)
            self.pending.append((self.targets[key], scope))
        return self.targets[key]

    def follow(self, schema: dict, keyword: str) -> Node:
        reference = schema[keyword]
        if not isinstance(reference, str):
            raise SchemaError(f"`{keyword}` must be a string", schema, keyword)
        plain: cython.bint = keyword == "$ref"
        if plain and reference in self.scope.resolved:
            return self.scope.resolved[reference]
        try:
            found, holder = self.references.resolve(reference, self.scope.resource)
        except WorkLimitError:
            raise
        except GrammarError as error:
            raise SchemaError(error.reason, schema, keyword) from None
        if plain:
            self.scope.resolved[reference] = self.target(found, holder)
            return self.scope.resolved[reference]
        self.met_dynamic = True
        found, holder = self.references.rebind(reference, found, holder, self.scope.bound)
        return self.target(found, holder)

    def child(self, value: Any, holder: Any, step: Any) -> Node:
        """The node of `value`, which is `holder[step]`."""
        node: Node = self.branch(value, holder, step)
        node.is_whole = True
        return node

    def branch(self, value: Any, holder: Any, step: Any) -> Node:
        if isinstance(value, dict):
            return self.read(value, None)
        if value is True or value is False:
            return ANY_VALUE if value else NO_VALUE
        raise SchemaError("a schema must be an object or a boolean", holder, step)

    def optional(self, schema: dict, keyword: str) -> Node:
        return self.child(schema.get(keyword, True), schema, keyword)
