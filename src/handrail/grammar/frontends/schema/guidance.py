"""The layout that a schema asks for in `x-guidance`, as llguidance reads it."""

from typing import Any

from handrail.errors import GrammarError
from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.frontends.schema.faults import SchemaError
from handrail.grammar.frontends.schema.syntax import FLEXIBLE_GAP, JSON_BLANK, JsonSyntax
from handrail.grammar.regular.combinations import intersection
from handrail.grammar.regular.expressions import EPSILON, Regex, complement, repeat, sequence, text
from handrail.grammar.regular.languages import is_empty

LAYOUT_FIELDS = ("whitespace_flexible", "whitespace_pattern", "item_separator", "key_separator")


def guidance_syntax(fields: Any) -> JsonSyntax | None:
    """The syntax for the root's `x-guidance`, or None if that says nothing about layout."""
    if not isinstance(fields, dict) or all(fields.get(name) is None for name in LAYOUT_FIELDS):
        return None
    gap = EPSILON if fields.get("whitespace_flexible") is False else FLEXIBLE_GAP
    if fields.get("whitespace_pattern") is not None:
        gap = repeat(_pattern(fields, "whitespace_pattern", ""), 0, 1)
    comma, colon = _pattern(fields, "item_separator", ","), _pattern(fields, "key_separator", ":")
    syntax = JsonSyntax()
    syntax.lay_out(gap, sequence([gap, comma, gap]), sequence([gap, colon, gap]))
    return syntax


def _pattern(fields: dict[str, Any], name: str, mark: str) -> Regex:
    """A field's regular expression, which may match only `mark` with whitespace around it."""
    pattern = fields.get(name)
    if pattern is None:
        return text(mark)
    if not isinstance(pattern, str):
        raise SchemaError(f"`{name}` must be a string", fields, name)
    try:
        asked = parse_regex(pattern, "a")
    except GrammarError as error:
        raise SchemaError(f"bad pattern: {error}", fields, name) from None
    blanks = repeat(JSON_BLANK, 0, -1)
    valid = intersection([asked, sequence([blanks, text(mark), blanks])])
    if is_empty(valid):
        raise SchemaError(f"no text that matches `{name}` is JSON", fields, name)
    return asked if is_empty(intersection([asked, complement(valid)])) else valid
