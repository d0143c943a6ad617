"""Follows the JSON in a reply, a token at a time. The grammar has checked it, so this does not."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

_SPACE = b" \t\r\n"
_QUOTE, _BACKSLASH = b'"\\'


class Phase(IntEnum):
    OUTSIDE = 0  # in text around the JSON
    BEFORE_KEY = 1
    KEY = 2
    AFTER_KEY = 3
    BEFORE_VALUE = 4
    STRING = 5
    LITERAL = 6  # a number, true, false or null
    AFTER_VALUE = 7
    TEXT = 8  # the whole reply is one value, with no JSON around it


class Container(NamedTuple):
    """An open object or array. Offsets here count the bytes of the reply."""

    is_object: bool
    start: int
    separator: int  # of the `{`, `[` or `,` before the current member
    key: bytes = b""
    rank: int = 0  # of the current member, counted from 0


class Piece(NamedTuple):
    """A key or a scalar value. `start` and `end` leave out any quotes; `end` is -1 while open.

    `gap` is where the whitespace before it begins, and `path` holds the containers around it.
    """

    phase: Phase
    gap: int
    start: int
    end: int
    path: tuple[Container, ...]

    @property
    def key(self) -> bytes:
        """The nearest key above it."""
        return next((each.key for each in reversed(self.path) if each.is_object), b"")

    @property
    def is_quoted(self) -> bool:
        return self.phase in (Phase.KEY, Phase.STRING)


class JsonCursor(NamedTuple):
    """A place in the JSON of a reply. `gap` and `start` are those of the piece that it is in."""

    phase: Phase
    path: tuple[Container, ...] = ()
    gap: int = 0
    start: int = 0
    escaped: bool = False

    @property
    def piece(self) -> Piece | None:
        """The key or value that it is inside."""
        if self.phase in (Phase.KEY, Phase.STRING, Phase.LITERAL, Phase.TEXT):
            return Piece(self.phase, self.gap, self.start, -1, self.path)
        return None


def advance(
    cursor: JsonCursor, text: bytes | bytearray, first: int, opens_json: Callable[[int], bool]
) -> tuple[JsonCursor, list[Piece]]:
    """Reads `text` from `first` on, and returns where that leads and the pieces that it ends.

    `opens_json(offset)` tells whether a bracket outside any JSON begins some.
    """
    phase, path, gap, start, escaped = cursor
    ended = []
    for at in range(first, len(text) if phase != Phase.TEXT else 0):
        byte = text[at]
        if phase in (Phase.KEY, Phase.STRING):
            if byte == _QUOTE and not escaped:
                ended.append(Piece(phase, gap, start, at, path))
                if phase == Phase.KEY:
                    path = (*path[:-1], path[-1]._replace(key=bytes(text[start:at])))
                phase = Phase.AFTER_KEY if phase == Phase.KEY else Phase.AFTER_VALUE
            escaped = byte == _BACKSLASH and not escaped
            continue
        if phase == Phase.LITERAL:
            if byte not in b" \t\r\n,]}":
                continue
            ended.append(Piece(phase, gap, start, at, path))
            phase = Phase.AFTER_VALUE
        if not path and phase != Phase.BEFORE_VALUE:
            phase = Phase.OUTSIDE
            if byte not in b"{[" or not opens_json(at):
                continue
        if byte in _SPACE:
            continue
        if byte in b"{[":
            path = (*path, Container(byte == ord("{"), at, at))
        elif byte in b"}]":
            phase, path = Phase.AFTER_VALUE, path[:-1]
            continue
        elif byte == ord(",") and path:
            path = (*path[:-1], path[-1]._replace(separator=at, rank=path[-1].rank + 1))
        elif byte == ord(":"):
            phase, gap = Phase.BEFORE_VALUE, at + 1
            continue
        elif byte == _QUOTE:
            phase, start = Phase.KEY if phase == Phase.BEFORE_KEY else Phase.STRING, at + 1
            continue
        else:
            phase, start = Phase.LITERAL, at
            continue
        phase, gap = Phase.BEFORE_KEY if path[-1].is_object else Phase.BEFORE_VALUE, at + 1
    return JsonCursor(phase, path, gap, start, escaped), ended
