"""Reads and spells JSON Lines without changing a value: an id of `1.10` stays `1.10`."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.cli.constraint_file import read_text
from handrail.errors import HandrailError, RequestError

# Numbers stay text here, so that none is too long to be read.
_SCANNER = json.JSONDecoder(parse_int=str, parse_float=str)
_PUNCTUATION = re.compile(r"\s*[{:,]\s*")


class RawJson(str):
    """JSON text that is written as it stands, since a float would not keep every number."""


@dataclass
class Record:
    """One line of input: the members of its object, or why it has none."""

    line: int
    members: dict[str, RawJson] = field(default_factory=dict)
    error: RequestError | None = None

    @property
    def id(self) -> RawJson | None:
        return self.members.get("id")


def read_records(path: str, text_key: str) -> list[Record]:
    """Each line that is not blank. One that is a bare string stands for `{text_key: string}`."""
    return records_in(read_text(path), path, text_key)


def records_in(text: str, path: str, text_key: str) -> list[Record]:
    lines = [line.lstrip("\ufeff").strip() for line in text.split("\n")]
    filled = [line for line in lines if line]
    if filled and filled[0].startswith("[") and (len(filled) == 1 or not _is_json(filled[0])):
        raise HandrailError(f"{path} is a JSON array; write one {text_key} a line instead")
    return [_record(number, line, text_key) for number, line in enumerate(lines, 1) if line]


def _record(number: int, line: str, text_key: str) -> Record:
    try:
        members = read_object(f"{{{json.dumps(text_key)}: {line}}}" if _is_string(line) else line)
    except RequestError as error:
        return Record(number, error=error)
    try:
        json.loads(members.get("id", "0"), parse_int=str, parse_constant=int)
    except ValueError:  # written back, it would make the output's line unreadable
        return Record(number, error=RequestError("NaN and Infinity are not JSON", "id"))
    return Record(number, members)


def _is_string(text: str) -> bool:
    return text.startswith('"') and _is_json(text)


def _is_json(text: str) -> bool:
    try:
        _SCANNER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def read_object(line: str) -> dict[str, RawJson]:
    """The members of a JSON object, each value as it was written."""
    try:
        value = _SCANNER.decode(line)
    except json.JSONDecodeError as error:
        raise RequestError(f"the line is not JSON: {error.msg} (column {error.colno})") from None
    except RecursionError:
        raise RequestError("the line is nested too deeply") from None
    if not isinstance(value, dict):
        raise RequestError("expected a string or an object")
    members: dict[str, RawJson] = {}
    parts = _parts(line) if value else iter(())
    for spelt_key in parts:
        if (key := json.loads(spelt_key)) in members:
            raise RequestError("is given twice", key)
        members[key] = next(parts)
    return members


def _parts(text: str) -> Iterator[RawJson]:
    """The keys and values, in turn, of a valid JSON object that is not empty."""
    end = 0
    while before := _PUNCTUATION.match(text, end):
        _, end = _SCANNER.raw_decode(text, before.end())
        yield RawJson(text[before.end() : end])


def json_line(fields: Mapping[str, Any]) -> bytes:
    """An object on one line, in UTF-8 whatever the locale."""
    members = ", ".join(f"{_spell(key)}: {_spell(value)}" for key, value in fields.items())
    return f"{{{members}}}\n".encode(errors="backslashreplace")


def _spell(value: Any) -> str:
    if isinstance(value, RawJson):  # its line breaks can only be between tokens
        return value.replace("\r", "").replace("\n", "")
    return json.dumps(value, ensure_ascii=False)
