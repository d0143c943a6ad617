"""Reads and writes the JSON text of a schema or a tag."""

import json
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from handrail.errors import GrammarError
from handrail.grammar.context import Context
from handrail.native.callstack import needs_large_stack

MOST_DIGITS = 4000  # of an integer, which takes quadratic time to write out


def _refuse_constant(name: str) -> NoReturn:
    raise GrammarError(f"{name} is not JSON")


_decoder = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse_constant)


def load_json(text: str, context: Context) -> Any:
    """Parse JSON, with each fraction as an exact `Decimal`."""
    try:
        if text[:1] == "{" and text[-1] == "}":  # `decode` would search both ends for blanks
            value, end = _decoder.raw_decode(text)
            if end == len(text):
                return value
        return _decoder.decode(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise GrammarError(f"this is not JSON: {error.msg}", where) from None
    except RecursionError:
        limit = context.limits.grammar_nesting
        raise GrammarError(f"the JSON is nested deeper than grammar_nesting ({limit})") from None
    except GrammarError:
        raise
    except (ValueError, InvalidOperation):
        raise GrammarError("a number in the JSON has too many digits") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal) and value.is_finite():
        whole = value == value.to_integral_value() and value.adjusted() < MOST_DIGITS
        number = int(value) if whole else float(value)
        if Decimal(repr(number)) == value:
            return number
        raise ValueError(f"{value} has more digits than a float; pass the JSON as text")
    raise ValueError(f"a {type(value).__name__} is not JSON")


_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain)
_encode = needs_large_stack(_encoder.encode)


def json_text(value: Any) -> str:
    """The JSON of a value. A string is taken to be JSON already."""
    if isinstance(value, str):
        return str(value)
    try:
        return value.decode() if isinstance(value, bytes) else _encode(value)
    except RecursionError:
        raise GrammarError("the JSON is nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise GrammarError(f"this is not JSON: {error}") from None
