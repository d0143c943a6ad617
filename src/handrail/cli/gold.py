"""Scores results against answers that are known to be right."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from handrail.cli.documents import Document, decoded, format_of
from handrail.cli.records import records_in
from handrail.cli.tables import column_name, read_table
from handrail.errors import HandrailError
from handrail.runtime.fields import leaves

Fact = tuple[str, str]
Answers = dict[int, dict[str, Any]]
"""By a document's line: the right value of each column that the file has for it."""

_TRUSTED = 0.95
_NUMBER = re.compile(r"-?\d{1,40}(\.\d{1,40})?")


def read_gold(path: str, encoding: str, columns: Sequence[str], texts: list[Document]) -> Answers:
    """Answers are matched to texts by their ids, or if either has none, by their order."""
    entries = list(_entries(path, decoded(path, encoding), columns))
    lines = {str(json.loads(each.id)): each.line for each in texts if each.id is not None}
    if len(lines) == len(texts) and all(name is not None for name, _ in entries):
        answers = {lines[name]: answer for name, answer in entries if name in lines}
    elif len(entries) == len(texts):
        answers = {each.line: answer for each, (_, answer) in zip(texts, entries, strict=True)}
    else:
        counts = f"{len(entries)} answers for {len(texts)} texts"
        raise HandrailError(f"{path} has {counts}: give each text and answer an id of its own")
    if not answers:
        raise HandrailError(f"no id in {path} is that of a text")
    return answers


def _entries(path: str, text: str, columns: Sequence[str]) -> Iterator[tuple[str | None, Any]]:
    if format_of(path, text) == "csv":
        for row in read_table(text, path, columns):
            if row.error:
                raise HandrailError(f"{path}, row {row.number}: {row.error}")
            given = [name for name in columns if column_name(name) in row.cells]
            answer = {name: _cell_value(row.cells[column_name(name)]) for name in given}
            yield row.cells.get("id", "").strip() or None, answer
        return
    for record in records_in(text, path, columns[0]):
        members = {key: json.loads(value) for key, value in record.members.items()}
        gold = next((members[key] for key in ("gold", "output") if key in members), None)
        if gold is None and not members.keys() & {name.split(".")[0] for name in columns}:
            raise HandrailError(f"{path}, line {record.line}: {record.error or 'has no `gold`'}")
        answer = members if gold is None else gold
        values = column_values(answer, columns) if isinstance(answer, dict) else [answer]
        name = members.get("id")
        yield None if name is None else str(name), dict(zip(columns, values, strict=False))


def column_values(record: Any, columns: Sequence[str]) -> list[Any]:
    """A column is named by its keys, with dots between them."""

    def find(value: Any, name: str) -> Any:
        if not isinstance(value, dict) or name in value:
            return value.get(name) if isinstance(value, dict) else None
        key = next((key for key in value if name.startswith(f"{key}.")), None)
        return None if key is None else find(value[key], name[len(key) + 1 :])

    return [find(record, name) for name in columns]


def _cell_value(text: str) -> Any:
    if text.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(text)
    return text.removeprefix("'").strip() or None


def _fact(place: str, value: Any) -> Fact:
    """Case, spacing, the order of a list and a number's spelling do not count."""
    text = " ".join((value if isinstance(value, str) else json.dumps(value)).casefold().split())
    is_number = _NUMBER.fullmatch(text)
    return re.sub(r"/\d+", "/*", place), f"{Decimal(text).normalize():f}" if is_number else text


def report(gold: Answers, found: Mapping[int, list[tuple[str, str, Any, float]]]) -> str:
    """`found` has each text's values: a column, a pointer within it, a value and a probability."""
    marks: list[tuple[float, bool]] = []
    wanted = whole = 0
    for line, answer in gold.items():
        facts = Counter(
            _fact(column + pointer, leaf)
            for column, value in answer.items()
            for pointer, leaf in leaves(value)
            if leaf is not None
        )
        wanted, first = wanted + facts.total(), len(marks)
        for column, pointer, value, probability in found.get(line, ()):
            if column in answer and value is not None:
                fact = _fact(column + pointer, value)
                marks.append((probability, facts[fact] > 0))
                facts[fact] -= 1
        whole += line in found and not +facts and all(is_right for _, is_right in marks[first:])
    right = sum(is_right for _, is_right in marks)
    score = 2 * right / (wanted + len(marks)) if wanted + len(marks) else 1.0
    return (
        f"score {score:.3f} (F1): {right} of {len(marks)} values are right, and the file has "
        f"{wanted}; {whole} of {len(gold)} texts are wholly right\n{_threshold(marks)}"
    )


def _threshold(marks: list[tuple[float, bool]]) -> str:
    marks, right, best = sorted(marks, reverse=True), 0, None
    for count, (probability, is_right) in enumerate(marks, 1):
        right += is_right
        is_last = count == len(marks) or marks[count][0] < probability
        if is_last and right >= _TRUSTED * count:
            best = probability, count
    if best is None:
        return f"at no probability are {_TRUSTED:.0%} of the values right"
    return (
        f"at a probability of {best[0]:g} or more, {_TRUSTED:.0%} are right: "
        f"that is {best[1]} of {len(marks)} values"
    )
