"""What extraction needs to know of a schema. The grammar enforces it; this only guides."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

QUOTE = "x-quote"
FEW_LABELS = 12  # more are told apart as topics, since a small model cannot keep them in mind
_DEEPEST = 16  # references and branches that are followed
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "additionalProperties")
# A string with one of these may have no span that fits it.
_SPELLING_KEYWORDS = ("enum", "const", "format", "pattern", "contentEncoding", QUOTE)


def with_quotations(schema: Any) -> Any:
    """The schema with `x-quote` on each string that it leaves free."""
    if not isinstance(schema, dict) or _is_spelt(schema):
        return schema
    if isinstance(parts := schema.get("allOf"), list) and any(map(_is_spelt, parts)):
        return schema
    marked = dict(schema)
    for key, value in schema.items():
        if key in (*_SCHEMA_LISTS, "items") and isinstance(value, list):
            marked[key] = list(map(with_quotations, value))
        elif key in _SCHEMA_MAPS and isinstance(value, dict):
            marked[key] = {name: with_quotations(each) for name, each in value.items()}
        elif key in _SCHEMAS:
            marked[key] = with_quotations(value)
    return marked | {QUOTE: True} if "string" in _types(schema) else marked


def _is_spelt(schema: Any) -> bool:
    return isinstance(schema, dict) and (
        any(key in schema for key in _SPELLING_KEYWORDS) or schema.get("minLength", 0) not in (0, 1)
    )


def _types(schema: dict[str, Any]) -> set[str]:
    given = schema.get("type")
    return {each for each in (given if isinstance(given, list) else [given]) if type(each) is str}


@dataclass(frozen=True)
class Shape:
    """One place in a schema, with its references followed and its `null` set aside."""

    schema: dict[str, Any]
    root: Any
    is_nullable: bool = False

    @staticmethod
    def of(schema: Any, root: Any) -> "Shape":
        merged: dict[str, Any] = {}
        is_nullable = False
        for _ in range(_DEEPEST):
            if not isinstance(schema, dict):
                break
            merged = schema | merged
            branches = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
            branches = branches if isinstance(branches, list) else []
            others = [b for b in branches if not (isinstance(b, dict) and _types(b) == {"null"})]
            is_nullable |= len(others) < len(branches) or "null" in _types(schema)
            kinds = [_types(each) if isinstance(each, dict) else None for each in others]
            is_decimal = kinds == [{"number"}, {"string"}] and "pattern" in others[1]
            schema = others[0] if len(others) == 1 or is_decimal else _target(schema, root)
        options = merged.get("enum")
        return Shape(merged, root, is_nullable or (isinstance(options, list) and None in options))

    @cached_property
    def options(self) -> list[Any]:
        """The values of a closed scalar, but for null."""
        options = self.schema.get("enum", [True, False] if self.type == "boolean" else [])
        if not isinstance(options, list) or any(isinstance(o, dict | list) for o in options):
            return []
        return [each for each in options if each is not None]

    @property
    def has_many_options(self) -> bool:
        return len(self.options) > FEW_LABELS

    @cached_property
    def kind(self) -> str:
        """`closed`, or what a mention of it is: `text`, `number` or `date`. A `list` is one
        of texts. Anything else is `other`."""
        if self.type == "array" and "prefixItems" not in self.schema:
            item = self.member(0)
            return "list" if item.type == "string" and item.kind == "text" else "other"
        if self.options:
            return "closed"
        if self.schema.get(QUOTE) is False or "const" in self.schema:
            return "other"
        if self.type in ("number", "integer"):
            return "number"
        if self.type == "string" and self.schema.get("format") in ("date", "date-time"):
            return "date"
        is_quoted = self.type == "string" and self.schema.get(QUOTE) is True
        return "text" if is_quoted else "other"

    @property
    def description(self) -> str:
        text = self.schema.get("description")
        return " ".join(text.split()).rstrip(".") if isinstance(text, str) else ""

    @property
    def keys(self) -> list[str]:
        properties = self.schema.get("properties")
        return list(properties) if isinstance(properties, dict) else []

    def requires(self, key: str) -> bool:
        required = self.schema.get("required")
        return isinstance(required, list) and key in required

    def member(self, step: str | int) -> "Shape":
        if isinstance(step, str):
            listed, rest = self.schema.get("properties"), self.schema.get("additionalProperties")
            return Shape.of(listed.get(step, rest) if isinstance(listed, dict) else rest, self.root)
        rest = self.schema.get("items")
        first = rest if isinstance(rest, list) else self.schema.get("prefixItems")
        is_listed = isinstance(first, list) and step < len(first)
        return Shape.of(first[step] if first and is_listed else rest, self.root)

    def descriptions(self, only_in_lists: bool = False) -> Iterator[str]:
        """A line for each described member, or only for lists and the members of their items."""
        for name, shape, in_list in self.members():
            if (in_list or not only_in_lists) and name and shape.description:
                yield f"{name}: {shape.description}"

    def members(self) -> Iterator[tuple[str, "Shape", bool]]:
        """Itself and all within it: each one's key, and whether it is a list or in one."""
        pending, seen = [(self, "", False)], set()
        for shape, name, in_list in pending:
            in_list |= "items" in shape.schema
            yield name, shape, in_list
            members = shape.schema.get("properties") or shape.schema.get("items")
            if members and id(members) not in seen:
                seen.add(id(members))
                pending += [(shape.member(key), key, in_list) for key in shape.keys]
                pending += [(shape.member(0), "", True)] * ("items" in shape.schema)

    @property
    def type(self) -> str | None:
        types = _types(self.schema) - {"null"}
        return types.pop() if len(types) == 1 else None


def _target(schema: dict[str, Any], root: Any) -> Any:
    """What a reference within the document leads to."""
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        root = root.get(key) if isinstance(root, dict) else None
    return root


def literal_of(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
