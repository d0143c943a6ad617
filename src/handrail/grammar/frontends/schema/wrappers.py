# cython: language_level=3
"""Recognises what gets passed in place of a schema, and as a schema would allow any JSON."""

from typing import Any

import cython

# Where the APIs of OpenAI, Anthropic and MCP keep a schema, or the object that holds one.
HOLDERS = (
    *("schema", "json_schema", "parameters", "input_schema", "inputSchema"),
    *("function", "response_format"),
)
WRAPPER_TYPES = ("json_schema", "json_object", "function")


def unwrapped(document: Any, keywords: frozenset) -> tuple:
    """The schema and its JSON pointer, if `document` is the part of a request that holds it."""
    pointer = ""
    while isinstance(document, dict) and not _constrains(document, keywords):
        holders = [key for key in HOLDERS if isinstance(document.get(key), dict)]
        if not holders:
            break
        document, pointer = document[holders[0]], f"{pointer}/{holders[0]}"
    return document, pointer


@cython.cfunc
def _constrains(document: Any, keywords: frozenset) -> cython.bint:
    for key in document:
        if key in keywords and not (key == "type" and document[key] in WRAPPER_TYPES):
            return True
    return False


def is_bare_properties(document: Any, keywords: frozenset) -> bool:
    """Whether it looks like the value of `properties`, without the schema around it."""
    if not isinstance(document, dict) or not keywords.isdisjoint(document):
        return False
    return any([isinstance(each, dict) and "type" in each for each in document.values()])
