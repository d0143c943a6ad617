# cython: language_level=3, annotation_typing=False
"""The keywords for strings, numbers and counts, and the checks on their values."""

import math
from decimal import Decimal
from functools import lru_cache
from typing import Any

from handrail.errors import GrammarError, WorkLimitError
from handrail.grammar.frontends.regex import parse_ecma
from handrail.grammar.frontends.schema.faults import SchemaError
from handrail.grammar.frontends.schema.formats import (
    INTEGER_FORMATS,
    format_narrowing,
    format_regex,
    format_superset,
)
from handrail.grammar.frontends.schema.nodes import UNBOUNDED
from handrail.grammar.frontends.schema.numbers import NumberSet, between, multiples_of
from handrail.grammar.regular.combinations import intersection
from handrail.grammar.regular.expressions import ANYTHING, Regex, length_between

LONGEST_CACHED_PATTERN = 512
# OpenAPI's names for what `type` already says.
PLAIN_FORMATS = frozenset(["float", "double", "password", "binary"])
# How pydantic's pattern for a `Decimal` with `max_digits` begins. Its first branch has no `$`, so
# it lets through any text that starts with a digit or a letter, which pydantic then rejects.
PYDANTIC_DECIMAL = "^(?!^[-+.]*$)[+-]?0*(?:"

_cached_pattern = lru_cache(maxsize=1024)(parse_ecma)


def is_number(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def is_text(string: str) -> bool:
    """Whether it has no lone surrogate, which no output can hold."""
    try:
        string.encode()
    except UnicodeEncodeError:
        return False
    return True


def read_count(schema: dict[str, Any], keyword: str, default: int) -> int:
    value = schema.get(keyword, default)
    if type(value) is not int or not 0 <= value < UNBOUNDED:
        if not is_number(value) or value < 0 or (value < UNBOUNDED and value != int(value)):
            raise SchemaError(f"`{keyword}` must be a whole number, 0 or more", schema, keyword)
        if value >= UNBOUNDED and default < UNBOUNDED:
            raise SchemaError(f"`{keyword}` is too large for any output", schema, keyword)
        return int(min(value, UNBOUNDED))
    return value


def read_pattern(pattern: Any, schema: dict[str, Any], *path: str) -> Regex:
    if not isinstance(pattern, str):
        raise SchemaError("`pattern` must be a string", schema, *path)
    try:
        return (_cached_pattern if len(pattern) <= LONGEST_CACHED_PATTERN else parse_ecma)(pattern)
    except WorkLimitError:
        raise
    except GrammarError as error:
        raise SchemaError(f"bad pattern: {error}", schema, *path) from None


def read_strings(
    schema: dict[str, Any], quoted: Regex, notes: dict[str, None]
) -> tuple[Regex, Regex]:
    """The strings that may be generated, and a superset of those that are valid.

    Only the first are kept to `quoted`, of which a validator knows nothing.
    """
    strings = possible = ANYTHING
    if "format" in schema:
        name = _format_name(schema)
        known = format_regex(name)
        if known is not None:
            strings, possible = known, format_superset(name) or ANYTHING
            if format_narrowing(name):
                notes[f"format {name!r} is narrowed: {format_narrowing(name)}"] = None
        elif name not in PLAIN_FORMATS and name not in INTEGER_FORMATS:
            notes[f"format {name[:80]!r} is unknown, and is not enforced"] = None
    if "pattern" in schema:
        pattern = read_pattern(schema["pattern"], schema, "pattern")
        strings, possible = intersection([strings, pattern]), intersection([possible, pattern])
        if schema["pattern"].startswith(PYDANTIC_DECIMAL):
            anchored = read_pattern(schema["pattern"] + "$", schema, "pattern")
            strings = intersection([strings, anchored])
    if quoted is not ANYTHING:
        strings = intersection([strings, quoted])
    if "minLength" in schema or "maxLength" in schema:
        low, high = read_count(schema, "minLength", 0), read_count(schema, "maxLength", UNBOUNDED)
        high = -1 if high == UNBOUNDED else high
        strings, possible = length_between(strings, low, high), length_between(possible, low, high)
    return strings, possible


def read_numbers(schema: dict[str, Any], integer: bool) -> NumberSet:
    low, exclusive_low = _bound(schema, "minimum", "exclusiveMinimum")
    high, exclusive_high = _bound(schema, "maximum", "exclusiveMaximum")
    if "format" in schema and _format_name(schema) in INTEGER_FORMATS:
        least, most = INTEGER_FORMATS[schema["format"]]
        integer = True
        if low is None or low < least:
            low, exclusive_low = least, False
        if high is None or high > most:
            high, exclusive_high = most, False
    numbers = between(
        low, high, exclusive_low=exclusive_low, exclusive_high=exclusive_high, integer=integer
    )
    if "multipleOf" in schema:
        step = schema["multipleOf"]
        if not is_number(step) or step <= 0:
            raise SchemaError("`multipleOf` must be a number above 0", schema, "multipleOf")
        numbers &= multiples_of(step)
    return numbers


def _format_name(schema: dict[str, Any]) -> str:
    if not isinstance(schema["format"], str):
        raise SchemaError("`format` must be a string", schema, "format")
    return schema["format"]


def _bound(schema: dict[str, Any], keyword: str, strict_keyword: str) -> tuple[Any, bool]:
    """The tighter of a pair of bounds, and whether it is exclusive."""
    bound, strict = schema.get(keyword), schema.get(strict_keyword, False)
    if type(bound) is not int and keyword in schema and not is_number(bound):
        raise SchemaError(f"`{keyword}` must be a number", schema, keyword)
    if isinstance(strict, bool):  # draft 4
        return bound, strict and bound is not None
    if not is_number(strict):
        raise SchemaError(f"`{strict_keyword}` must be a number", schema, strict_keyword)
    if bound is None or (strict >= bound if keyword == "minimum" else strict <= bound):
        return strict, True
    return bound, False
