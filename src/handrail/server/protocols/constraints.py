"""Every spelling of a constraint. Each endpoint reads them all, from the one table here."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from handrail.errors import GrammarError, RequestError
from handrail.grammar.frontends.schema.options import WHITESPACE, JsonOptions
from handrail.matching.constraint import Constraint
from handrail.server.http.body import Body, Items
from handrail.server.settings import Defaults

Schema = dict[str, Any] | bool | str
Tag = dict[str, Any] | str
ToolSchema = dict[str, Any] | str | list[Any] | None
"""An object, or its JSON text. PHP writes an empty object as an empty list."""

_ANY_OBJECT = {"type": "object"}
_LARK_START = re.compile(r"^[ \t\ufeff?!]*+start\b[^\n:=]*+:", re.MULTILINE)
_FORMAT = "format"
"""Stands for the kind, in a field whose value says which it is."""
_SWITCH = "switch"
"""Stands for the kind, in a field that asks for any JSON object by being true."""

_SPELLINGS = {
    # OpenAI's, Anthropic's and Ollama's
    "response_format": _FORMAT,
    "text.format": _FORMAT,
    "output_config.format": _FORMAT,
    "output_format": _FORMAT,
    "format": _FORMAT,
    # SGLang's and llama.cpp's. A "grammar" is EBNF or Lark, as its rules look.
    "json_schema": "json_schema",
    "regex": "regex",
    "choice": "choice",
    "ebnf": "grammar",
    "lark": "lark",
    "grammar": "grammar",
    "structural_tag": "structural_tag",
    # vLLM's
    "guided_json": "json_schema",
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
    "structured_outputs.json": "json_schema",
    "structured_outputs.regex": "regex",
    "structured_outputs.choice": "choice",
    "structured_outputs.grammar": "grammar",
    "structured_outputs.json_object": _SWITCH,
    "structured_outputs.structural_tag": "structural_tag",
    # NVIDIA NIM's
    "nvext.guided_json": "json_schema",
    "nvext.guided_regex": "regex",
    "nvext.guided_choice": "choice",
    "nvext.guided_grammar": "grammar",
}
# `json` is a method of every pydantic model, so that field is called `json_`.
_ATTRIBUTES = {name: re.sub(r"\.json$", ".json_", name).split(".") for name in _SPELLINGS}


class Spelling(NamedTuple):
    """A constraint as a request gave it."""

    field: str
    kind: str
    source: Any


class ResponseFormat(Body):
    """An object whose `type` says what kind of constraint it holds."""

    def constraint(self, field: str) -> tuple[str, Any] | None:
        return None


class TextFormat(ResponseFormat):
    type: Literal["text"]


class NamedSchema(Body):
    name: str | None = None
    description: str | None = None
    schema_: Schema = Field(alias="schema")
    strict: bool | None = Field(None, description="A schema is enforced whatever this says.")


class JsonFormat(ResponseFormat):
    """The schema is in `json_schema` (OpenAI's chat), `value` (TGI) or `schema` (the rest)."""

    type: Literal["json_schema", "json_object", "json"]
    json_schema: NamedSchema | None = None
    schema_: Schema | None = Field(None, alias="schema")
    value: Schema | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None

    def constraint(self, field: str) -> tuple[str, Any]:
        places = self.json_schema and self.json_schema.schema_, self.schema_, self.value
        schemas = [schema for schema in places if schema is not None]
        if any(schema != schemas[0] for schema in schemas):
            raise RequestError("holds more than one schema", field)
        if not schemas and self.type == "json_schema":
            key = "json_schema" if field == "response_format" else "schema"
            raise RequestError("is required", f"{field}.{key}")
        return "json_schema", schemas[0] if schemas else _ANY_OBJECT


class RegexFormat(ResponseFormat):
    type: Literal["regex_schema"]
    regex_schema: str

    def constraint(self, field: str) -> tuple[str, Any]:
        return "regex", self.regex_schema


class TagFormat(ResponseFormat):
    """Either `format`, or `structures` with `triggers`."""

    type: Literal["structural_tag"]
    format: dict[str, Any] | None = None
    structures: Items[dict[str, Any]] | None = None
    triggers: Items[str] | None = None

    def constraint(self, field: str) -> tuple[str, Any]:
        return "structural_tag", {key: value for key, value in self if value is not None}


AnyFormat = Annotated[
    TextFormat | JsonFormat | RegexFormat | TagFormat, Field(discriminator="type")
]


class FormatHolder(Body):
    format: AnyFormat | None = None


class Guided(Body):
    guided_json: Schema | None = None
    guided_regex: str | None = None
    guided_choice: Items[str] | None = None
    guided_grammar: str | None = None


class StructuredOutputs(Body):
    json_: Schema | None = Field(None, alias="json")
    regex: str | None = None
    choice: Items[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    structural_tag: Tag | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None
    disable_fallback: bool | None = None


class Constrained(Guided):
    """At most one constraint, in any spelling, and the options of its JSON."""

    response_format: AnyFormat | None = None
    text: FormatHolder | None = None
    output_config: FormatHolder | None = None
    output_format: AnyFormat | None = None
    format: Schema | None = Field(None, description='A JSON Schema, or "json" for any object.')
    json_schema: Schema | None = None
    regex: str | None = None
    choice: Items[str] | None = None
    ebnf: str | None = None
    lark: str | None = None
    grammar: str | None = None
    structural_tag: Tag | None = None
    structured_outputs: StructuredOutputs | None = None
    nvext: Guided | None = None

    any_order: bool | None = Field(None, description="Let an object's keys come in any order.")
    extra_keys: bool | None = Field(None, description="Allow keys that a schema does not declare.")
    strict_order: bool | None = Field(None, description="Keep optional keys in order too.")
    infer_types: bool | None = Field(None, description="Take a missing `type` from the keywords.")
    whitespace: Literal[WHITESPACE] | None = None  # type: ignore[valid-type]

    def spelling(self) -> Spelling | None:
        """The request's constraint. It may be given twice, but two that differ are refused."""
        found = list(self._spellings())
        for other in found[1:]:
            if (other.kind, other.source) != (found[0].kind, found[0].source):
                message = f"a request takes one constraint, and has {found[0].field} too"
                raise RequestError(message, other.field)
        return found[0] if found else None

    def constraint(self, defaults: Defaults) -> Constraint | None:
        if (spelling := self.spelling()) is None:
            return None
        field, kind, source = spelling
        if field == "ebnf" and not _LARK_START.search(source):
            kind = "ebnf"  # It cannot be Lark, so its errors are those of EBNF.
        try:
            return Constraint.of(kind, source, self.json_options(defaults), defaults.strict_tags)
        except GrammarError as error:
            raise RequestError(str(error), field) from error

    def constraint_name(self) -> dict[str, str]:
        """The request's own name for its constraint, as `Job.field_names` holds it."""
        spelling = self.spelling()
        return {"response_format": spelling.field} if spelling else {}

    def json_options(self, defaults: Defaults) -> JsonOptions:
        whitespace, extra_keys = self.whitespace, self.extra_keys
        if (outputs := self.structured_outputs) is not None:
            if outputs.disable_any_whitespace and whitespace != "compact":
                whitespace = "spaced"
            if outputs.disable_additional_properties:
                extra_keys = False
        return defaults.json_options.updated(
            whitespace=whitespace,
            extra_keys=extra_keys,
            any_order=self.any_order,
            strict_order=self.strict_order,
            infer_types=self.infer_types,
        )

    def _spellings(self) -> Iterator[Spelling]:
        for field, kind in _SPELLINGS.items():
            value: Any = self
            for attribute in _ATTRIBUTES[field]:
                value = value and getattr(value, attribute)
            # In a top-level field, an empty string is how SGLang and Ollama say "none".
            if value is None or (value == "" and "." not in field):
                continue
            if kind == _SWITCH:
                found = ("json_schema", _ANY_OBJECT) if value else None
            elif isinstance(value, ResponseFormat):
                found = value.constraint(field)
            elif kind == _FORMAT:
                found = "json_schema", _ANY_OBJECT if value == "json" else value
            else:
                found = kind, value
            if found:
                yield Spelling(field, *found)
