"""The JSON Schema front end: an algebra of sets of values, and then a lazy lowering to terms.

1. `reader` turns the document into *nodes* (`nodes`), each a set of JSON values. A node knows its
   strings, numbers and constants exactly (`scalars`, `numbers`, `formats`).
2. `algebra` works out a node's arrays and objects as a union of *shapes*, such as "objects with
   these keys". `shapes` intersects and subtracts them.
3. `emptiness` finds the *height* of a node: the depth of one of its values, or 0 if it has none.
   Where members depend on each other, it asks `object_plans` or `array_plans` for an example.
4. `lowering` writes terms for what has a value, and leaves their spelling to a `syntax`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from handrail.errors import GrammarError, WorkLimitError
from handrail.grammar.context import Context
from handrail.grammar.frontends.schema.algebra import shapes_of
from handrail.grammar.frontends.schema.alphabet import spellable_values
from handrail.grammar.frontends.schema.diagnosis import why_empty
from handrail.grammar.frontends.schema.emptiness import settle
from handrail.grammar.frontends.schema.faults import placed
from handrail.grammar.frontends.schema.guidance import guidance_syntax
from handrail.grammar.frontends.schema.layouts import json_syntax
from handrail.grammar.frontends.schema.lowering import Lowerer
from handrail.grammar.frontends.schema.nodes import ANY_VALUE, Node, both
from handrail.grammar.frontends.schema.options import DEFAULT_OPTIONS, JsonOptions
from handrail.grammar.frontends.schema.reader import KEYWORDS, read_document
from handrail.grammar.frontends.schema.scalars import (
    ALL,
    ARRAY,
    BOOLEAN,
    FRACTION,
    INTEGER,
    NUMBER,
    OBJECT,
    STRING,
)
from handrail.grammar.frontends.schema.scalars import NULL_ as NULL
from handrail.grammar.frontends.schema.shapes import spellable
from handrail.grammar.frontends.schema.syntax import JsonSyntax, Lowering, Syntax
from handrail.grammar.frontends.schema.wrappers import unwrapped
from handrail.grammar.meter import metered
from handrail.grammar.scopes import without_names
from handrail.grammar.terms import Term
from handrail.limits import Limits
from handrail.native.callstack import needs_large_stack

__all__ = [
    "ALL",
    "ANY_VALUE",
    "ARRAY",
    "BOOLEAN",
    "INTEGER",
    "NULL",
    "NUMBER",
    "OBJECT",
    "STRING",
    "JsonOptions",
    "JsonSyntax",
    "Lowering",
    "Node",
    "Syntax",
    "json_syntax",
    "lower_schema",
    "property_types_of",
    "spellable",
]

TYPE_NAMES = {NULL: "null", BOOLEAN: "boolean", NUMBER: "integer", FRACTION: "number"}
TYPE_NAMES |= {STRING: "string", ARRAY: "array", OBJECT: "object"}


def lower_schema(
    schema: Any,
    context: Context,
    options: JsonOptions = DEFAULT_OPTIONS,
    *,
    where: str = "",
    syntax: Syntax | None = None,
    within: Node | None = None,
) -> Term:
    """The texts of the instances of a parsed schema, or of those that are also `within` a node.

    `where` is the JSON pointer of the schema, if it is part of a larger document.
    """
    schema, inside = unwrapped(schema, KEYWORDS)
    where += inside
    lowering = Lowerer(options)
    try:
        syntax = syntax or guidance_syntax(schema) or json_syntax(options.whitespace)
        root, costly, notes = read_document(
            schema, context.limits.grammar_nesting, options.infer_types
        )
        if inside:
            notes.insert(0, f"the schema is taken from {inside}, since what holds it is not one")
        unspellable = context.vocabulary.unspellable
        alphabet = spellable_values(schema, unspellable, notes) if unspellable else None
        for limit in (within, alphabet):
            if limit is not None:
                root = both(root, limit)
                costly.insert(0, root)
        if settle(costly, lowering.search, context.limits.mask_work):
            notes.append("arrays that are valid only by repeating an item are not generated")
        if not lowering.search.height(root):
            if options.infer_types:  # then only what is valid by the letter may be left
                exact = options.updated(infer_types=False)
                return lower_schema(
                    schema, context, exact, where=where, syntax=syntax, within=within
                )
            empty = why_empty(root, lowering.search)
            empty.reason += "" if alphabet is None else " in characters that the vocabulary spells"
            raise empty
        term = lowering.value(root, syntax)
    except GrammarError as error:
        raise placed(error, schema, where) from None
    except RecursionError:
        raise placed(WorkLimitError("the schema is nested too deeply"), schema, where) from None
    if notes:
        context.notes += [note for note in notes if note not in context.notes]
    return without_names(term) if context.names_as_text else term


@needs_large_stack
def property_types_of(schema: Any) -> Callable[[str], frozenset[str]]:
    """A function that gives the JSON types which a member of the schema's objects may have."""
    limits = Limits()
    lowering = Lowerer(JsonOptions(extra_keys=True))
    try:
        with metered(limits.compile_work):
            shapes = shapes_of(read_document(schema, limits.grammar_nesting, False)[0], OBJECT)
    except GrammarError as error:
        raise placed(error, schema, "") from None

    @lru_cache(maxsize=256)
    @needs_large_stack
    def types_of(key: str) -> frozenset[str]:
        # Where some case declares the key, a case that merely tolerates it has no say.
        declaring = [shape for shape in shapes if key in shape.properties]
        kinds = 0
        with metered(limits.compile_work):
            for shape in declaring or shapes:
                kinds |= lowering.kinds(shape.value_at(key))
        return frozenset(name for kind, name in TYPE_NAMES.items() if kinds & kind)

    return types_of
