"""The JSON Schema front end: an algebra of sets of values, and then a lazy lowering to terms.

1. `reader` turns the document into *nodes* (`nodes`), each a set of JSON values. A node knows its
   strings, numbers and constants exactly (`scalars`, `numbers`, `formats`).
2. `algebra` works out a node's arrays and objects as a union of *shapes*, such as "objects with
   these keys". `shapes` intersects and subtracts them.
3. `emptiness` finds the *height* of a node: the depth of one of its values, or 0 if it has none.
   Where members depend on each other, it asks `object_plans` or `array_plans` for an example.
4. `lowering` writes terms for what has a value, and leaves their spelling to a `syntax`.
"""

from typing import Any

from handrail.errors import GrammarError, WorkLimitError
from handrail.grammar.context import Context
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
from handrail.grammar.frontends.schema.references import References
from handrail.grammar.frontends.schema.scalars import (
    ALL,
    ARRAY,
    BOOLEAN,
    INTEGER,
    NUMBER,
    OBJECT,
    STRING,
)
from handrail.grammar.frontends.schema.scalars import NULL_ as NULL
from handrail.grammar.frontends.schema.shapes import spellable
from handrail.grammar.frontends.schema.syntax import JsonSyntax, Lowering, Syntax
from handrail.grammar.frontends.schema.wrappers import unwrapped
from handrail.grammar.scopes import without_names
from handrail.grammar.terms import Term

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
    "spellable",
]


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
    references = References(schema, options.resources, context)
    try:
        syntax = syntax or guidance_syntax(schema) or json_syntax(options.whitespace)
        term, notes = _lowered(references, options, syntax, within)
    except (GrammarError, RecursionError) as error:
        deep = WorkLimitError("the schema is nested too deeply")
        documents = {where: schema} | {f"{uri}#": each for uri, each in references.others.items()}
        raise placed(error if isinstance(error, GrammarError) else deep, documents, where) from None
    if inside:
        notes.insert(0, f"the schema is taken from {inside}, since what holds it is not one")
    if notes:
        context.notes += [note for note in notes if note not in context.notes]
    return without_names(term) if context.names_as_text else term


def _lowered(
    references: References, options: JsonOptions, syntax: Syntax, within: Node | None
) -> tuple[Term, list[str]]:
    """The term for the document of `references`, and the notes on it."""
    context, lowering = references.context, Lowerer(options)
    root, costly, notes = read_document(references, options)
    alphabet = None
    if unspellable := context.vocabulary.unspellable:
        documents = [references.document, *references.others.values(), options.quote_source]
        alphabet = spellable_values(documents, unspellable, notes)
    for limit in (within, alphabet):
        if limit is not None:
            root = both(root, limit)
            costly.insert(0, root)
    if settle(costly, lowering.search, context.limits.mask_work):
        notes.append("arrays that are valid only by repeating an item are not generated")
    if lowering.search.height(root):
        return lowering.value(root, syntax), notes
    if options.infer_types:  # what is valid only by the letter may be left
        return _lowered(references, options.updated(infer_types=False), syntax, within)
    empty = why_empty(root, lowering.search)
    empty.reason += "" if alphabet is None else " in characters that the vocabulary spells"
    raise empty
