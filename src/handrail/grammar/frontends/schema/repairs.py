"""Gives a sloppy schema its one plain reading.

A tool's schema often comes from someone else's server, written by a Go or PHP encoder, in Gemini's
spelling or by hand. Its caller cannot mend it, so what has only one meaning is read that way, with
a note. What is in doubt is left for the compiler to refuse.
"""

import json
import re
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import unquote

from handrail.errors import GrammarError
from handrail.grammar.frontends.schema.faults import escaped
from handrail.grammar.frontends.schema.reader import KEYWORDS
from handrail.grammar.frontends.schema.references import (
    MAP_KEYWORDS,
    MISSING,
    SCHEMA_KEYWORDS,
    child_at,
    unescaped,
)
from handrail.grammar.frontends.source import json_text
from handrail.native.callstack import needs_large_stack

Schema = dict[str, Any]

MOST_NOTES = 8
LONGEST_POINTER = 200
HOISTED = "$defs"
ANY_TYPE = "any"
TYPE_NAMES = {
    name: meaning
    for meaning, names in {
        "string": "string str text char varchar uuid date datetime time timestamp",
        "integer": "integer int uint long short bigint smallint tinyint",
        "number": "number num float double decimal numeric real",
        "boolean": "boolean bool",
        "array": "array arr list tuple set sequence",
        "object": "object obj dict dictionary map mapping struct",
        "null": "null none nil",
        ANY_TYPE: "any type_unspecified",
    }.items()
    for name in names.split()
}
DEFINITIONS = ("$defs", "definitions")
NUMBERS = frozenset(
    [
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    ]
)
FLAGS = frozenset(["uniqueItems", "nullable", "additionalProperties", "required"])
_AMBIGUOUS = object()
_SNAKE_CASE = {re.sub("[A-Z]", r"_\g<0>", name).lower(): name for name in KEYWORDS}
_NUMERAL = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,15})?")
# A name with a width or with parameters: `int32`, `varchar(255)`, `List[str]`, `array<string>`.
_TYPE = re.compile(r"([a-z_]+)[0-9]*(?:[\[(<](.*)[\])>])?")


@needs_large_stack
def repaired(schema: Any) -> tuple[Any, list[str]]:
    """A copy with its plain faults mended, and notes on them; or `schema`, if it has none."""
    try:
        repair = _Repair(json.loads(json_text(schema)))
    except GrammarError:
        return schema, []
    notes = repair.notes
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"{len(notes) - MOST_NOTES} more such faults are mended"]
    return (repair.root if notes else schema), notes


class _Place(NamedTuple):
    """Where a subschema stands."""

    pointer: str  # its end, if it is long
    definitions: ChainMap[str, Any]  # those of the schemas around it, the nearest first

    def at(self, step: Any) -> "_Place":
        return self._replace(pointer=f"{self.pointer}/{escaped(str(step))}"[-LONGEST_POINTER:])


class _Repair:
    """Mends `root` in place."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self.notes: list[str] = []
        self._defined: dict[str, Any] = {}  # every definition by its name, or `_AMBIGUOUS`
        self._hoisted: dict[int, str] = {}
        referring, has_identifiers = [], False
        pending = deque([(root, _Place("", ChainMap()))])
        while pending:
            schema, place = pending.popleft()
            self._mend_keywords(schema, place)
            self._mend_neighbours(schema, place)
            parts = list(self._subschemas(schema, place))
            if own := _mapping(schema.get("definitions")) | _mapping(schema.get("$defs")):
                for name, part in own.items():
                    if self._defined.setdefault(name, part) != part:
                        self._defined[name] = _AMBIGUOUS
                place = place._replace(definitions=place.definitions.new_child(own))
                parts = [(part, at._replace(definitions=place.definitions)) for part, at in parts]
            pending += parts
            has_identifiers |= schema is not root and "$id" in schema
            if isinstance(schema.get("$ref"), str):
                referring.append((schema, place))
        for schema, place in () if has_identifiers else referring:  # those rebase pointers
            self._mend_reference(schema, place)

    def _note(self, text: str, place: _Place) -> None:
        self.notes.append(f"{text} (at {place.pointer.encode(errors='replace').decode()})")

    def _replace(self, holder: Any, key: Any, value: Any, place: _Place) -> None:
        self._note(f"{_shown(holder[key])} is read as {_shown(value)}", place.at(key))
        holder[key] = value

    def _subschemas(self, schema: Schema, place: _Place) -> Iterator[tuple[Schema, _Place]]:
        """Yields them, having made one of each type name or empty value in their places."""
        for keyword, value in schema.items():
            keys: Iterable[Any]
            if keyword in MAP_KEYWORDS:
                holder, keys, at = value, _mapping(value), place.at(keyword)
            elif keyword in SCHEMA_KEYWORDS and isinstance(value, list):
                holder, keys, at = value, range(len(value)), place.at(keyword)
            elif keyword in SCHEMA_KEYWORDS:
                holder, keys, at = schema, [keyword], place
            else:
                continue
            for key in keys:
                part = holder[key]
                if keyword != "dependencies" and (part in (None, []) or _types(part)):
                    self._replace(holder, key, {"type": part} if part else {}, at)
                if isinstance(holder[key], dict):
                    yield holder[key], at.at(key)

    def _mend_keywords(self, schema: Schema, place: _Place) -> None:
        for written, value in list(schema.items()):
            keyword = _SNAKE_CASE.get(written, written)
            if keyword not in KEYWORDS and keyword not in DEFINITIONS:
                continue
            if keyword != written:
                if keyword in schema:
                    continue
                schema[keyword] = schema.pop(written)
                self._note(f"`{written}` is read as `{keyword}`", place.at(written))
            if _is_absent(keyword, value):
                del schema[keyword]
                self._note(f"{_shown(value)} is read as absent", place.at(keyword))
            elif (meant := _meant(keyword, value)) != value:
                self._replace(schema, keyword, meant, place)
                if keyword == "type":
                    _settle_type(schema, value)

    def _mend_neighbours(self, schema: Schema, place: _Place) -> None:
        """The faults that only a second keyword shows."""
        members = schema.get("enum")
        if schema.get("type") in ("integer", "number") and isinstance(members, list):
            numbers = [_number(each) for each in members]  # Gemini lists only strings
            if numbers != members:
                self._replace(schema, "enum", numbers, place)
        properties = _mapping(schema.get("properties"))
        names = properties.get("required")
        if names and isinstance(names, list) and "required" not in schema:
            schema["required"] = properties.pop("required")
            self._note("`required` is read as a keyword", place.at("properties"))

    def _mend_reference(self, schema: Schema, place: _Place) -> None:
        """Points a dangling reference to the nearest definition of its name, or to the only one."""
        reference = schema["$ref"]
        if not reference.startswith("#/") or _exists(self.root, reference):
            return
        name = unescaped(unquote(reference.rpartition("/")[2]))
        target = place.definitions.get(name, self._defined.get(name))
        if isinstance(target, dict | bool):
            schema["$ref"] = f"#/{HOISTED}/{self._hoist(target)}"
            self._note(f"{_shown(reference)} is read as the definition of that name", place)

    def _hoist(self, definition: Any) -> str:
        """A name at the root for a definition that stands elsewhere."""
        if id(definition) not in self._hoisted:
            hoisted = self.root[HOISTED] = _mapping(self.root.get(HOISTED))
            names = (f"moved{number}" for number in count(len(hoisted)))
            name = self._hoisted[id(definition)] = next(x for x in names if x not in hoisted)
            hoisted[name] = definition
        return self._hoisted[id(definition)]


def _is_absent(keyword: str, value: Any) -> bool:
    """Go writes a keyword that is not set as null, and PHP as an empty list."""
    if keyword == "const" or (
        keyword in ("required", "properties", "items", "not") and value == []
    ):
        return False
    return value in (None, []) or (value == {} and keyword in ("required", "enum"))


def _meant(keyword: str, value: Any) -> Any:
    if keyword == "type":
        names = value if isinstance(value, list) else [value]
        found = [_types("null" if name is None else name) for name in names]
        if not all(found) or found == [[name] for name in names if name != ANY_TYPE]:
            return value
        types = list(dict.fromkeys(name for each in found for name in each))
        return [] if ANY_TYPE in types else types[0] if len(types) == 1 else types
    if keyword == "properties" and value == []:
        return {}
    if keyword in FLAGS and isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if keyword == "required" and isinstance(value, str):
        return [value]
    return _number(value) if keyword in NUMBERS else value


def _types(written: Any) -> list[str]:
    """The JSON types that a name such as `Optional[int]` or `str | None` means, if it is known."""
    if not isinstance(written, str) or len(written) > 100:
        return []
    name = written.lower().replace(" ", "").removesuffix(",optional")
    if "|" in name and not re.search(r"[\[(<]", name):
        found = [_types(each) for each in name.split("|")]
        return [each for names in found for each in names] if all(found) else []
    if name.endswith("[]"):
        return ["array"]
    match = _TYPE.fullmatch(name)
    if match and match[1] == "optional":
        return (inner := _types(match[2])) and [*inner, "null"]
    return [TYPE_NAMES[match[1]]] if match and match[1] in TYPE_NAMES else []


def _settle_type(schema: Schema, written: Any) -> None:
    """Drops a `type` that allows anything, and keeps what `List[int]` says about the items."""
    if schema["type"] == []:
        del schema["type"]
    elif schema["type"] == "array" and isinstance(written, str) and "items" not in schema:
        match = _TYPE.fullmatch(written.lower())
        item = match[2] if match else written.removesuffix("[]")
        if _types(item) and item != written:
            schema["items"] = {"type": item}


def _number(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and _NUMERAL.fullmatch(value) else value


def _exists(root: Any, reference: str) -> bool:
    return reduce(child_at, unquote(reference).split("/")[1:], root) is not MISSING


def _mapping(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}


def _shown(value: Any) -> str:
    return json.dumps(value)[:80]
