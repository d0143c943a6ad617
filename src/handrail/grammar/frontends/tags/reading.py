"""Checks the shape of a tag's formats: their types, their fields and the tokens that they name."""

from typing import Any

from handrail.errors import GrammarError
from handrail.grammar.context import Context
from handrail.grammar.frontends.tags.fields import Fields, non_empty
from handrail.grammar.meter import spend
from handrail.grammar.terms import Term

FORMAT_COST = 40

LEGACY_FIELDS = ("structures", "triggers", "at_least_one", "stop_after_first")
_COUNTED = "tags at_least_one stop_after_first"
_SCHEMA = "json_schema style any_order max_whitespace_cnt excludes"
FIELDS = {
    kind: frozenset(["type", *names.split()])
    for kind, names in {
        "const_string": "value",
        "regex": "pattern",
        "json_schema": _SCHEMA,
        "qwen_xml_parameter": _SCHEMA,
        "grammar": "grammar syntax",
        "any_text": "excludes max_tokens max_chars",
        "token": "token",
        "exclude_token": "exclude_tokens",
        "any_tokens": "exclude_tokens max_tokens",
        "sequence": "elements",
        "or": "elements",
        "optional": "content",
        "plus": "content",
        "star": "content",
        "repeat": "content min max",
        "tag": "begin content end",
        "triggered_tags": f"triggers excludes {_COUNTED}",
        "token_triggered_tags": f"trigger_tokens exclude_tokens {_COUNTED}",
        "tags_with_separator": f"separator {_COUNTED}",
        "dispatch": "rules loop excludes",
        "token_dispatch": "rules loop exclude_tokens",
        "structural_tag": " ".join(["format", *LEGACY_FIELDS]),
    }.items()
}
SCHEMA_NAMES = frozenset(["schema", "json_schema"])
STRUCTURE_FIELDS = frozenset(["begin", "schema", "end"])

# The type of a format that has no `type`: the first of these whose field is present.
TELLTALES = (
    ("format", "structural_tag"),
    ("structures", "structural_tag"),
    ("begin", "tag"),
    ("value", "const_string"),
    ("json_schema", "json_schema"),
    ("pattern", "regex"),
    ("grammar", "grammar"),
    ("token", "token"),
    ("elements", "sequence"),
    ("triggers", "triggered_tags"),
    ("trigger_tokens", "token_triggered_tags"),
    ("separator", "tags_with_separator"),
    ("rules", "dispatch"),
    ("min", "repeat"),
    ("content", "optional"),
)


class FormatReader:
    def __init__(self, context: Context, strict: bool, embedded: Term | None) -> None:
        self.context = context
        self.embedded = embedded
        self.strict = strict

    def read(self, value: Any, where: str, expected: str | None = None) -> tuple[str, Fields]:
        spend(FORMAT_COST)
        limit = self.context.limits.grammar_nesting
        if where.count("/") > limit:
            raise GrammarError(f"the tag is nested deeper than grammar_nesting ({limit})", where)
        fields = Fields(value, where)
        kind = fields.values.get("type")
        if kind is None:
            kind = expected or next((k for name, k in TELLTALES if name in fields.values), None)
        if kind is None:
            raise GrammarError("`type` is required", fields.at("type"))
        if kind == "embedded" and self.embedded is not None and not expected:
            return kind, fields
        if type(kind) is not str or kind not in FIELDS:
            reason = f"unknown format type; the types are {', '.join(FIELDS)}"
            raise GrammarError(reason, fields.at("type"))
        if expected and kind != expected:
            raise GrammarError(f'expected the type "{expected}"', fields.at("type"))
        self.check_unknown(fields, FIELDS[kind])
        return kind, fields

    def check_unknown(self, fields: Fields, known: frozenset[str]) -> None:
        for name in fields.unknown(known):
            spend(FORMAT_COST)
            reason = f"unknown field {name[:80]!a}; the fields are {', '.join(sorted(known))}"
            # A schema under the wrong name would pass for a missing one, and constrain nothing.
            absent = any(not fields.has(wanted) for wanted in known & SCHEMA_NAMES)
            if self.strict or (absent and "schema" in name):
                raise GrammarError(reason, fields.where)
            self.context.notes.append(str(GrammarError(f"ignored an {reason}", fields.where)))

    def read_structure(self, value: Any, where: str) -> Fields:
        spend(FORMAT_COST)
        fields = Fields(value, where)
        self.check_unknown(fields, STRUCTURE_FIELDS)
        return fields

    def token_id(self, value: Any, where: str) -> int:
        vocabulary = self.context.vocabulary
        if type(value) is int:
            if not 0 <= value < vocabulary.size:
                raise GrammarError(f"a token id is from 0 to {vocabulary.size - 1}", where)
            if vocabulary.is_padding(value):
                raise GrammarError(f"id {value} is padding, not a token", where)
            return value
        if type(value) is not str:
            raise GrammarError("expected a token's id or its text", where)
        token = vocabulary.token_id(non_empty(value, where))
        if token is None:
            raise GrammarError(f"{value[:80]!a} is not one token of the vocabulary", where)
        return token

    def token_of(self, fields: Fields) -> int:
        return self.token_id(fields.require("token"), fields.at("token"))
