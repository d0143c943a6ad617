"""Turning arguments that are written one element each into a JSON object, as they stream."""

import json

from handrail.chat.checking import Check
from handrail.chat.formats import Parameters, as_json
from handrail.chat.scanner import Reading, Scanner, Sink
from handrail.chat.tools import Tool
from handrail.grammar.frontends.schema import ALL, STRING

# Some chat templates print these as Python does, and their models have learnt it.
_PYTHON = {"True": "true", "False": "false", "None": "null"}
_JSON_STARTS = (*"-0123456789[{", *_PYTHON, *_PYTHON.values())


class ParameterReader:
    """Strings are written raw, so `42` may be a number or a string: the schema says which."""

    def __init__(self, scanner: Scanner, form: Parameters, tool: Tool, sink: Sink) -> None:
        self._scanner = scanner
        self._form = form
        self._sink = sink
        self._check = Check(tool)
        markup = form.markup
        self._closings = (form.padding + markup.closer, markup.closer)
        shared = markup.heads[0][0]
        if len(markup.heads) > 1:  # they differ in the value of their last attribute
            shared = shared[: shared.rindex('="') + 2]
        self._opening = f"{markup.opener}$key{markup.key_closer}{shared}"
        self._labels = {head.removeprefix(shared): kinds for head, kinds in markup.heads}

    def read(self, tails: tuple[str, ...]) -> Reading[bool]:
        """Read up to the call's tail, and say whether it was reached."""
        self._write("{")
        comma = ""
        while opening := (yield from self._scanner.take([self._opening])):
            self._write(f"{comma}{as_json(opening['key'])}: ")
            comma = ", "
            label = yield from self._scanner.take(self._labels)
            yield from self._scanner.skip(self._form.padding)
            if not (yield from self._value(self._labels[label[0].lstrip()] if label else ALL)):
                return False
        if any(tails) and not (yield from self._scanner.peek(tails)):
            self._scanner.drop_unfinished([self._opening])
            return False
        self._write("}")
        return True

    def _value(self, kinds: int) -> Reading[bool]:
        """`kinds` are the JSON types that the element announces."""
        scanner = self._scanner
        string, other = (
            self._check.value_kinds() if kinds == ALL else (kinds == STRING, kinds != STRING)
        )
        if string and not (other and (yield from scanner.peek(_JSON_STARTS))):
            self._write('"')
            if closing := (yield from scanner.until(self._closings, self._write_escaped)):
                self._write('"')
        elif not string and (yield from scanner.skip_space()) in ("[", "{"):
            yield from scanner.container(self._write)
            closing = yield from scanner.until(self._closings, lambda layout: None)
        else:
            parts: list[str] = []
            if closing := (yield from scanner.until(self._closings, parts.append)):
                self._write(self._typed("".join(parts), string))
        scanner.at += len(closing or "")
        return closing is not None

    def _typed(self, text: str, may_be_string: bool) -> str:
        value = text.strip(" \t\r\n")
        value = _PYTHON.get(value, value)
        if _is_json(value) and (not may_be_string or self._check.allows_value(value)):
            return value
        return as_json(text)

    def _write_escaped(self, text: str) -> None:
        self._write(as_json(text)[1:-1])

    def _write(self, text: str) -> None:
        self._check.accept(text)
        self._sink(text)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=str, parse_constant=int)  # int() refuses NaN and Infinity
    except (ValueError, RecursionError):
        return False
    return True
