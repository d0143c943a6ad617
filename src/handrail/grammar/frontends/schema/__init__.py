"""The JSON Schema front end: an algebra of sets of values, and then a lazy lowering to terms.

1. `reader` turns the document into *nodes* (`nodes`), each a set of JSON values. A node knows its
   strings, numbers and constants exactly (`scalars`, `numbers`, `formats`).
2. `algebra` works out a node's arrays and objects as a union of *shapes*, such as "objects with
   these keys". `shapes` intersects and subtracts them.
3. `emptiness` finds the *height* of a node: the depth of one of its values, or 0 if it has none.
   Where members depend on each other, it asks `object_plans` or `array_plans` for an example.
4. `lowering` writes terms for what has a value, and leaves their spelling to a `syntax`.

`document` runs these stages in turn.
"""

from handrail.grammar.frontends.schema.document import lower_schema
from handrail.grammar.frontends.schema.layouts import json_syntax
from handrail.grammar.frontends.schema.nodes import ANY_VALUE, Node
from handrail.grammar.frontends.schema.options import JsonOptions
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
