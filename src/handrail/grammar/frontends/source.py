"""Reads the JSON text of a schema or a tag."""

import json
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from handrail.errors import GrammarError
from handrail.grammar.context import Context


def _refuse_constant(name: str) -> NoReturn:
    raise GrammarError(f"{name} is not JSON")


_decoder = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse_constant)


def load_json(text: str, context: Context) -> Any:
    """Parse JSON, with each fraction as an exact `Decimal`."""
    try:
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
