"""From the bytes of a request to a checked pydantic model."""

import json
import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from handrail.errors import RequestError
from handrail.limits import Limits
from handrail.pipeline.refusals import past_limit

_SURROGATE = re.compile("[\ud800-\udfff]")
_ERRORS_COMPARED = 32

T = TypeVar("T")
Path = tuple[str | int, ...]
Items = Annotated[list[T], Field(fail_fast=True)]
"""A list whose check ends at the first bad item, so a long one cannot make as many errors."""


class Body(BaseModel):
    """A request, or a part of one. A null field is an absent one, and unknown ones are kept."""

    model_config = ConfigDict(strict=True, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}


B = TypeVar("B", bound=Body)


def parse_body(raw: bytes, model: type[B], limits: Limits) -> B:
    return parse_part(_with_extra_body(_parse_json(raw, limits)), model, ())


def parse_part(data: Any, model: type[B], path: Path) -> B:
    """Checks the value that a body holds at `path`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False, include_context=False)
        raise _refusal(details[:_ERRORS_COMPARED], data, path) from None


def _with_extra_body(data: dict[str, Any]) -> dict[str, Any]:
    """The SDKs merge their `extra_body` argument into the body. Some clients send it as it is."""
    while (extra := data.pop("extra_body", None)) is not None:
        if not isinstance(extra, dict):
            raise RequestError("must be an object", "extra_body")
        for name, value in extra.items():
            if data.get(name) is None:
                data[name] = value
            elif value is not None and value != data[name]:
                raise RequestError(f"differs from the body's own {name}", f"extra_body.{name}")
    return data


def _parse_json(raw: bytes, limits: Limits) -> dict[str, Any]:
    # The parser holds the GIL throughout, for a time that the number of values bounds.
    if len(raw) > limits.json_values and sum(map(raw.count, b",[{")) > limits.json_values:
        raise past_limit("the body holds too many values", limits, "json_values", status=413)
    try:
        data = json.loads(raw)
        if isinstance(data, dict):
            _check_values(data.items(), (), limits)
            return data
    except RecursionError:
        raise past_limit("the body is nested too deeply", limits, "json_nesting") from None
    except RequestError:
        raise
    except ValueError as error:
        raise RequestError(f"the body is not JSON: {error}") from None
    raise RequestError("the body must be a JSON object")


def _check_values(items: Iterable[tuple[Any, Any]], path: Path, limits: Limits) -> None:
    """Refuse what Python's parser lets through and no later stage could handle."""
    if len(path) >= limits.json_nesting:
        raise past_limit("nested too deeply", limits, "json_nesting", spelled(path[:1]))
    for key, value in items:
        kind = type(value)
        if _has_surrogate(key) or _has_surrogate(value):
            raise RequestError("a lone surrogate is not Unicode text", spelled((*path, key)))
        if kind is dict:
            _check_values(value.items(), (*path, key), limits)
        elif kind is list:
            _check_values(enumerate(value), (*path, key), limits)
        elif kind is float and not math.isfinite(value):
            raise RequestError("must be a finite number", spelled((*path, key)))


def _has_surrogate(value: Any) -> bool:
    return type(value) is str and not value.isascii() and _SURROGATE.search(value) is not None


def _refusal(details: list[ErrorDetails], data: Any, within: Path) -> RequestError:
    """Of a union's complaints, give those of the branches that got furthest into the data."""
    placed = [(_place(detail, data), detail["msg"]) for detail in details]
    first = placed[0][0]
    deepest = max((path for path, _ in placed if path[: len(first)] == first), key=len)
    messages = dict.fromkeys(message for path, message in placed if path == deepest)
    return RequestError("; or ".join(messages), spelled(within + deepest) or None)


def _place(detail: ErrorDetails, data: Any) -> Path:
    """Pydantic's location, less the names that it gives to the branches of unions."""
    path = []
    for part in detail["loc"]:
        in_list = isinstance(data, list) and isinstance(part, int)
        if in_list or (isinstance(data, dict) and part in data):
            path.append(part)
            data = data[part]
    if detail["type"] == "missing" and path[-1:] != [detail["loc"][-1]]:
        path.append(detail["loc"][-1])
    return tuple(path)


def spelled(path: Path) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")
