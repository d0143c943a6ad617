"""Mends the records of a list by where their values stand: those of one record stand together."""

import re
from collections.abc import Iterator
from functools import reduce

from handrail.answers.records import Change, Leaf, Node, Path, leaves_of
from handrail.answers.shapes import Shape, literal_of
from handrail.answers.spans import overlap
from handrail.runtime.assist.numbers import find_numbers, number_spellings
from handrail.runtime.messages import TextSpan

_MENDED = 0.6  # the probability of a value that only its place speaks for
_LONGEST_ROW = 200  # characters
_CELL = re.compile(r"[^\W\d_][\w'’&-]+(?: [^\W\d_][\w'’&-]*)*")  # words with single spaces


def mended_rows(record: Node, shape: Shape, text: str) -> Iterator[Change]:
    """Gives a value the one thing of its kind that is left on its record's line.

    That is for a number that the text does not say, and for words from another line that a field
    outside the list has too: having written a shop's name, a model may write it again as an item's.
    """
    outside: set[TextSpan | None] = {None}
    rows: dict[Path, list[tuple[Path, Leaf]]] = {}
    for path, leaf in leaves_of(record):
        if not any(isinstance(step, int) for step in path):
            outside.add(leaf.span)
        elif isinstance(path[-1], str):
            rows.setdefault(path[:-1], []).append((path, leaf))
    for row in rows.values():
        own = [leaf.span for _, leaf in row if leaf.span and leaf.span not in outside]
        if not own:
            continue
        start, end = min(own)[0], max(span[1] for span in own)
        line = _line_around(text, start, end)
        for path, leaf in row:
            kind = reduce(Shape.member, path, shape).kind
            if kind == "number" and not (leaf.span or leaf.is_null):
                texts = [span for span in own if re.search(r"[^\W\d]", text[slice(*span)])]
                found = _numbers(text, (start, end), [s for s in own if s not in texts])
            elif kind == "text" and leaf.span and leaf.span in outside and line:
                found = [] if overlap(leaf.span, line) else _cells(text, line, own)
            else:
                continue
            if len(found) == 1:
                yield path, found[0]


def _line_around(text: str, start: int, end: int) -> TextSpan | None:
    """None if it is too long to be a table's row."""
    first = max(0, start - _LONGEST_ROW)
    first += text[first:start].rfind("\n") + 1
    last = end + len(text[end : end + _LONGEST_ROW].partition("\n")[0])
    return (first, last) if last - first < _LONGEST_ROW else None


def _numbers(text: str, within: TextSpan, taken: list[TextSpan]) -> list[Leaf]:
    start, end = within[0], min(within[1], within[0] + _LONGEST_ROW)
    found = [
        Leaf(number_spellings(each.value)[0], _MENDED, (start + each.start, start + each.end))
        for each in find_numbers(text[start:end])
    ]
    return _free(found, taken)


def _cells(text: str, line: TextSpan, taken: list[TextSpan]) -> list[Leaf]:
    matches = _CELL.finditer(text, *line)
    return _free([Leaf(literal_of(each[0]), _MENDED, each.span()) for each in matches], taken)


def _free(leaves: list[Leaf], taken: list[TextSpan]) -> list[Leaf]:
    return [leaf for leaf in leaves if not any(overlap(leaf.span, span) for span in taken)]
