"""What a request's schemas say in words. The grammar enforces them; this only informs the model."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from handrail.matching.constraint import JsonSchema

_FORMATS = {
    "date": "YYYY-MM-DD",
    "time": "hh:mm:ssZ",
    "date-time": "YYYY-MM-DDThh:mm:ssZ",
    "duration": "an ISO 8601 duration",
}
_LONGEST_HINT = 300  # characters


class Schemas:
    """A property is found by its name alone, which is exact enough for a hint."""

    def __init__(self, leaves: Sequence[JsonSchema]) -> None:
        self._leaves = dict.fromkeys(leaves)

    @cached_property
    def ask_for_null(self) -> bool:
        """Whether a description tells the model when to answer null."""
        texts = (each.get("description") for each in self._objects)
        return any(isinstance(text, str) and "null" in text.casefold() for text in texts)

    def hint(self, key: str) -> str:
        """The description and the format of a property, on one line."""
        found = [each["properties"] for each in self._objects if "properties" in each]
        schema = next((each[key] for each in found if isinstance(each, dict) and key in each), None)
        parts = []
        for each in _objects_in(schema):
            if isinstance(text := each.get("description"), str):
                parts.append(text.rstrip("."))
            if isinstance(name := each.get("format"), str):
                parts.append(f"must be written as {_FORMATS.get(name, name)}")
            if isinstance(pattern := each.get("pattern"), str):
                parts.append(f"must match {pattern}")
        return " ".join("; ".join(parts).split())[:_LONGEST_HINT]

    @cached_property
    def _objects(self) -> list[dict[str, Any]]:
        sources = [leaf.source.removeprefix("\ufeff") for leaf in self._leaves]
        return _objects_in([json.loads(source, parse_int=str) for source in sources])


def _objects_in(value: Any) -> list[dict[str, Any]]:
    values = [value]
    for each in values:
        if isinstance(each, dict | list):
            values += each.values() if isinstance(each, dict) else each
    return [each for each in values if isinstance(each, dict)]
