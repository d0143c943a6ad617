# cython: language_level=3
"""Takes one schema document through the front end's stages, from parsed JSON to a term."""

from typing import Any

import cython

from handrail.errors import GrammarError, WorkLimitError
from handrail.grammar.context import Context
from handrail.grammar.frontends.schema.alphabet import spellable_values
from handrail.grammar.frontends.schema.diagnosis import why_empty
from handrail.grammar.frontends.schema.emptiness import settle
from handrail.grammar.frontends.schema.faults import placed
from handrail.grammar.frontends.schema.guidance import guidance_syntax
from handrail.grammar.frontends.schema.layouts import json_syntax
from handrail.grammar.frontends.schema.lowering import Lowerer
from handrail.grammar.frontends.schema.options import DEFAULT_OPTIONS, JsonOptions
from handrail.grammar.frontends.schema.reader import KEYWORDS, read_document
from handrail.grammar.frontends.schema.syntax import Syntax
from handrail.grammar.frontends.schema.wrappers import unwrapped
from handrail.grammar.scopes import without_names
from handrail.grammar.terms import Term

if not cython.compiled:
    from handrail.grammar.frontends.schema.emptiness import Search
    from handrail.grammar.frontends.schema.nodes import Node, both
    from handrail.grammar.frontends.schema.references import References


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
    references: References = References(schema, options.resources, context)
    try:
        if syntax is None and isinstance(schema, dict) and "x-guidance" in schema:
            syntax = guidance_syntax(schema["x-guidance"])
        syntax = syntax or json_syntax(options.whitespace)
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


@cython.cfunc
def _lowered(
    references: References, options: JsonOptions, syntax: Syntax, within: Node | None
) -> tuple[Term, list[str]]:
    """The term for the document of `references`, and the notes on it."""
    context, lowering = references.context, Lowerer(options)
    search: Search = lowering.search
    root, costly, notes = read_document(references, options)
    alphabet = None
    if unspellable := context.vocabulary.unspellable:
        documents = [references.document, *references.others.values(), options.quote_source]
        alphabet = spellable_values(documents, unspellable, notes)
    for limit in (within, alphabet):
        if limit is not None:
            root = both(root, limit)
            costly.insert(0, root)
    if settle(costly, search, context):
        notes.append("arrays that are valid only by repeating an item are not generated")
    if search.height(root):
        return lowering.value(root, syntax), notes
    if options.infer_types:  # what is valid only by the letter may be left
        return _lowered(references, options.updated(infer_types=False), syntax, within)
    empty = why_empty(root, search)
    empty.reason += "" if alphabet is None else " in characters that the vocabulary spells"
    raise empty
