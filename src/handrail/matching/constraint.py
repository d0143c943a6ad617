"""A constraint's source and options: small, hashable, and the same for every vocabulary."""

import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from handrail.errors import GrammarError

WHITESPACE = ("flexible", "compact", "spaced")
MOST_DIGITS = 4000  # of an integer, which takes quadratic time to write out
_EBNF_RULE = re.compile(r"^[ \t\ufeff]*+[\w.-]++\s*+::=", re.MULTILINE)


class Constraint(NamedTuple):
    kind: str
    source: str
    options: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def json_schema(
        cls,
        schema: Any,
        extra_keys: bool = False,
        any_order: bool = False,
        whitespace: str = "flexible",
    ) -> "Constraint":
        """`schema` is a dict, a bool, JSON text, or a type that pydantic can describe."""
        if not isinstance(schema, (str, bytes, dict, bool, Mapping)):
            schema = _schema_of_type(schema)
        return cls("json_schema", _json_text(schema), _layout(extra_keys, any_order, whitespace))

    @classmethod
    def regex(cls, pattern: str) -> "Constraint":
        """The whole output matches `pattern`."""
        return cls("regex", _text(pattern, "a regex"))

    @classmethod
    def choice(cls, options: Iterable[str]) -> "Constraint":
        """The output is one of these texts."""
        if isinstance(options, (str, bytes)) or not isinstance(options, Iterable):
            raise GrammarError(f"a choice is a list of strings, not {type(options).__name__}")
        return cls("choice", _json_text(list(options)))

    @classmethod
    def ebnf(cls, text: str) -> "Constraint":
        return cls("ebnf", _text(text, "an EBNF grammar"))

    @classmethod
    def lark(cls, text: str) -> "Constraint":
        return cls("lark", _text(text, "a Lark grammar"))

    @classmethod
    def grammar(cls, text: str) -> "Constraint":
        """EBNF if some line begins a `name ::=` rule, and otherwise Lark."""
        return cls.ebnf(text) if _EBNF_RULE.search(_text(text, "a grammar")) else cls.lark(text)

    @classmethod
    def structural_tag(
        cls,
        tag: Any,
        extra_keys: bool = False,
        any_order: bool = False,
        whitespace: str = "flexible",
        strict: bool = False,
    ) -> "Constraint":
        """`tag` is a dict, JSON text or a pydantic model. `strict` refuses a missing schema."""
        if hasattr(tag, "model_dump_json"):
            tag = tag.model_dump_json()
        options = (*_layout(extra_keys, any_order, whitespace), ("strict", bool(strict)))
        return cls("structural_tag", _json_text(tag), options)


def _layout(extra_keys: bool, any_order: bool, whitespace: str) -> tuple[tuple[str, Any], ...]:
    if whitespace not in WHITESPACE:
        raise GrammarError(f"whitespace is one of {', '.join(WHITESPACE)}, not {whitespace!r}")
    return (
        ("extra_keys", bool(extra_keys)),
        ("any_order", bool(any_order)),
        ("whitespace", whitespace),
    )


def _text(source: Any, what: str) -> str:
    if not isinstance(source, str):
        raise GrammarError(f"{what} is a string, not {type(source).__name__}")
    return str(source)


def _schema_of_type(annotation: Any) -> dict[str, Any]:
    import pydantic

    from handrail.grammar.frontends.schema.annotations import AcceptedValues

    if annotation is None or isinstance(annotation, (int, float, list, tuple)):
        raise GrammarError(f"a schema is an object or a boolean, not {type(annotation).__name__}")
    try:
        if not isinstance(annotation, pydantic.TypeAdapter):
            annotation = pydantic.TypeAdapter(annotation)
        return dict(annotation.json_schema(schema_generator=AcceptedValues))
    except pydantic.PydanticUserError as error:
        raise GrammarError(f"this type has no JSON Schema: {error.message}") from None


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


def _json_text(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    try:
        return value.decode() if isinstance(value, bytes) else _encoder.encode(value)
    except RecursionError:
        raise GrammarError("the JSON is nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise GrammarError(f"this is not JSON: {error}") from None
