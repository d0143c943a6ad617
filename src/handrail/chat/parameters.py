"""Turning arguments that are written one element each into a JSON object, as they stream."""

import json
from typing import TypeAlias

from handrail.chat.checking import Check
from handrail.chat.formats import PYTHON_CONSTANTS, Parameters, as_json
from handrail.chat.scanner import Reading, Scanner, Sink
from handrail.chat.tools import Tool
from handrail.grammar.frontends.schema import ALL, STRING

_JSON_STARTS = (*"-0123456789[{", *PYTHON_CONSTANTS, *PYTHON_CONSTANTS.values())
Nested: TypeAlias = str | list[tuple[str, "Nested"]]
"""What an element holds, in a style whose elements nest: raw text, or its children by key."""


class ParameterReader:
    """Strings are written raw, so `42` may be a number or a string: the schema says which."""

    def __init__(self, scanner: Scanner, form: Parameters, tool: Tool, sink: Sink) -> None:
        self._scanner = scanner
        self._padding = form.padding
        self._markup = markup = form.markup
        self._sink = sink
        self._check = Check(tool)
        shared = markup.heads[0][0]
        if len(markup.heads) > 1:  # they differ in the value of their last attribute
            shared = shared[: shared.rindex('="') + 2]
        self._opening = f"{markup.opener}$key{markup.key_closer}{shared}"
        self._labels = {head.removeprefix(shared): kinds for head, kinds in markup.heads}

    def read(self, tails: tuple[str, ...]) -> Reading[bool]:
        """Read up to the call's tail, and say whether it was reached."""
        self._write("{")
        comma = ""
        while (key := (yield from self._key())) is not None:
            self._write(f"{comma}{as_json(key)}: ")
            comma = ", "
            label = yield from self._scanner.take(self._labels)
            yield from self._scanner.skip(self._padding)
            kinds = self._labels[label[0].lstrip()] if label else ALL
            if not (yield from self._value(self._markup.closer.format(key=key), kinds)):
                return False
        if any(tails) and not (yield from self._scanner.peek(tails)):
            self._scanner.drop_unfinished([self._opening, *tails])
            return False
        self._write("}")
        return True

    def _key(self) -> Reading[str | None]:
        """Read the opening of an element, if one comes next."""
        # Where a key is the element's name, a closing tag begins as an opening one does.
        if (yield from self._scanner.peek([self._markup.opener + "/"])):
            return None
        opening = yield from self._scanner.take([self._opening])
        return opening and opening["key"]

    def _value(self, closer: str, kinds: int) -> Reading[bool]:
        """`kinds` are the JSON types that the element announces."""
        scanner, closings = self._scanner, (self._padding + closer, closer)
        string, other = kinds == STRING, kinds != STRING
        if kinds == ALL:
            string, other = self._check.value_kinds()
        nests = bool(self._markup.item_heads)
        starts = (*_JSON_STARTS, self._markup.opener) if nests else _JSON_STARTS
        if string and not (other and (yield from scanner.peek(starts))):
            self._write('"')
            if closing := (yield from scanner.until(closings, self._write_escaped)):
                self._write('"')
        elif nests:
            value = yield from self._nested(closer)
            if value is not None:
                self._write_nested(value)
            return value is not None
        elif not string and (yield from scanner.skip_space()) in ("[", "{"):
            yield from scanner.container(self._write)
            closing = yield from scanner.until(closings, lambda layout: None)
        else:
            parts: list[str] = []
            if closing := (yield from scanner.until(closings, parts.append)):
                self._write(self._typed("".join(parts), string))
        scanner.at += len(closing or "")
        return closing is not None

    def _nested(self, closer: str) -> Reading[Nested | None]:
        """What an element holds, and then its closer. None if the text ends first."""
        children: list[tuple[str, Nested]] = []
        while (key := (yield from self._key())) is not None:
            child = yield from self._nested(self._markup.closer.format(key=key))
            if child is None:
                return None
            children.append((key, child))
        parts: list[str] = []
        if not (yield from self._scanner.until((closer,), parts.append)):
            return None
        self._scanner.at += len(closer)
        return children or "".join(parts)

    def _write_nested(self, value: Nested) -> None:
        """Nothing marks an array but its children's key, and an empty one looks like a string."""
        allows = self._check.allows_start
        if isinstance(value, str):
            spellings = [] if value.strip() else [as_json(value), "[]", "{}"]
            spellings.append(self._typed(value, self._check.value_kinds()[0]))
            self._write(next(filter(allows, spellings), spellings[-1]))
            return
        is_array = all(key == "item" for key, _ in value) and allows("[")
        for at, (key, child) in enumerate(value):
            self._write(", " if at else "[" if is_array else "{")
            self._write("" if is_array else f"{as_json(key)}: ")
            self._write_nested(child)
        self._write("]" if is_array else "}")

    def _typed(self, text: str, may_be_string: bool) -> str:
        value = text.strip(" \t\r\n")
        value = PYTHON_CONSTANTS.get(value, value)
        raw = self._markup.item_heads and value.startswith(("[", "{"))
        if _is_json(value) and not raw and (not may_be_string or self._check.allows_value(value)):
            return value
        return as_json(text)

    def _write_escaped(self, text: str) -> None:
        self._write(as_json(text)[1:-1])

    def _write(self, text: str) -> None:
        self._check.accept(text)
        self._sink(text)


def _is_json(text: str) -> bool:
    """Whether the text is JSON, and not a string: a raw string's quotes are a part of it."""
    try:
        json.loads(text, parse_int=str, parse_constant=int)  # int() refuses NaN and Infinity
    except (ValueError, RecursionError):
        return False
    return not text.startswith('"')
