"""Recognises what gets passed in place of a schema, and as a schema would allow any JSON."""

from collections.abc import Set
from typing import Any

# Where the APIs of OpenAI, Anthropic and MCP keep a schema, or the object that holds one.
HOLDERS = (
    *("schema", "json_schema", "parameters", "input_schema", "inputSchema"),
    *("function", "response_format"),
)
WRAPPER_TYPES = ("json_schema", "json_object", "function")


def unwrapped(document: Any, keywords: Set[str]) -> tuple[Any, str]:
    """The schema and its JSON pointer, if `document` is the part of a request that holds it."""
    pointer = ""
    while isinstance(document, dict) and not document.keys().isdisjoint(HOLDERS):
        holder = next((key for key in HOLDERS if isinstance(document.get(key), dict)), None)
        if holder is None or any(
            key in keywords and not (key == "type" and value in WRAPPER_TYPES)
            for key, value in document.items()
        ):
            break
        document, pointer = document[holder], f"{pointer}/{holder}"
    return document, pointer


def is_bare_properties(document: Any, keywords: Set[str]) -> bool:
    """Whether it looks like the value of `properties`, without the schema around it."""
    if not isinstance(document, dict) or not keywords.isdisjoint(document):
        return False
    return any(isinstance(each, dict) and "type" in each for each in document.values())
