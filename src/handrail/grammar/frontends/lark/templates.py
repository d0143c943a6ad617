"""Lark's templates, as in `list{item}: item ("," item)*`.

A template's body is skipped where it stands, and parsed once for each list of arguments.
"""

from collections.abc import Iterator
from typing import NamedTuple

from handrail.grammar.frontends.ebnf.cursor import Cursor
from handrail.grammar.meter import spend

Argument = str | range
"""The name of a rule or a template, or else the indices of a terminal's tokens."""

_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class _Template(NamedTuple):
    parameters: list[str]
    body: range  # of its tokens


class Templates:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._definitions: dict[str, _Template] = {}
        self._rules: dict[tuple[object, ...], str] = {}
        self._pending: list[tuple[str, str, list[Argument], int]] = []

    def read_parameters(self) -> list[str]:
        cursor = self._cursor
        cursor.expect("{")
        names: list[str] = []
        while not names or cursor.accept(","):
            if not cursor.peek().lstrip("_")[:1].islower() or cursor.peek() in names:
                cursor.unexpected("a new parameter, in lower case")
            spend(len(names))
            names.append(cursor.take())
        cursor.expect("}")
        return names

    def define(self, name: str, index: int, parameters: list[str]) -> None:
        """Note the template whose body is at the cursor, and move past that."""
        cursor = self._cursor
        if name in self._definitions:
            cursor.fail(f"{name!r} is defined twice", index)
        start, depth = cursor.index, 0
        while cursor.peek() and (depth or cursor.peek()[0] not in "\n}"):
            depth += _DEPTHS.get(cursor.take(), 0)
        self._definitions[name] = _Template(parameters, range(start, cursor.index))

    def rule_for(self, name: str, arguments: list[Argument], index: int) -> str:
        """The name of the rule that the template `name` gives for these arguments."""
        tokens = self._cursor.tokens
        key = (name, *(a if isinstance(a, str) else tuple(tokens[i] for i in a) for a in arguments))
        if key not in self._rules:
            self._rules[key] = f"{name}{{{len(self._rules) + 1}}}"
            self._pending.append((self._rules[key], name, arguments, index))
        return self._rules[key]

    def unparsed(self) -> Iterator[tuple[str, dict[str, Argument]]]:
        """Each such rule and its arguments by name, with the cursor at the body to parse."""
        cursor = self._cursor
        end = cursor.index
        while self._pending:
            rule, name, arguments, index = self._pending.pop()
            if name not in self._definitions:
                cursor.fail(f"the template {name[:40]!r} is not defined", index)
            parameters, body = self._definitions[name]
            if len(arguments) != len(parameters):
                cursor.fail(f"{name[:40]!r} takes {{{', '.join(parameters)}}}", index)
            spend(300 + 20 * len(body))  # a template can call for new rules without end
            cursor.index = body.start
            yield rule, dict(zip(parameters, arguments, strict=True))
            if cursor.index != body.stop:
                cursor.unexpected("the end of the line")
        cursor.index = end
