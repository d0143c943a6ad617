"""CSV as spreadsheets save it, and CSV that is safe for them to open."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from handrail.cli.records import RawJson, json_line
from handrail.cli.results import Fields, JsonLines
from handrail.errors import HandrailError

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20  # that may stand above the header
# A spreadsheet that expects another delimiter starts a cell after that too.
_FORMULA = re.compile(r"""(\A|[;\t\r\n])(?=[\s"]{0,64}[=+\-@＝＋－＠]|[\s"]{64})""")
_BOM = "\ufeff"

csv.field_size_limit(min(sys.maxsize, 2**31 - 1))


class Row(NamedTuple):
    """`number` is the one that a spreadsheet shows. `cells` are by their `column_name`."""

    number: int
    cells: dict[str, str]
    error: str | None = None


def column_name(heading: str) -> str:
    return " ".join(heading.split()).casefold()


def read_table(text: str, path: str, wanted: Sequence[str]) -> list[Row]:
    """The filled rows under the header, which is the first row to name a `wanted` column."""
    names = set(map(column_name, wanted))
    tables, faults = [], []
    for delimiter in _DELIMITERS:
        rows: list[list[str]] = []
        try:
            rows += csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
            fault = None
        except csv.Error as error:
            fault = f"{path}: row {len(rows) + 1} is not CSV: {error}"
        heads = [list(map(column_name, row)) for row in rows[:_TITLE_ROWS]]
        found = [at for at, head in enumerate(heads) if names.intersection(head)]
        if not found:
            continue
        # A title is alone in its row, and may happen to be the name of a column.
        at = next((at for at in found if sum(map(bool, heads[at])) > 1), found[0])
        if fault:
            faults.append(fault)
        else:
            tables.append((heads[at], list(_rows(heads[at], rows, at + 1))))
    if not tables:
        first = next((line for line in text.splitlines() if line.strip()), "")[:200]
        missing = f"{path} has no column named {wanted[0]!r}; its first row is {first!r}"
        raise HandrailError(faults[0] if faults else missing)
    head, table = max(tables, key=lambda t: (len(t[0]), -sum(bool(row.error) for row in t[1])))
    if twice := [name for name in names if head.count(name) > 1]:
        raise HandrailError(f"{path} has two columns named {twice[0]!r}")
    return table


def _rows(head: list[str], rows: list[list[str]], first: int) -> Iterator[Row]:
    for number, row in enumerate(islice(rows, first, None), first + 1):
        if any(map(str.strip, row)):
            cells = dict(zip(head, row + [""] * len(head), strict=False))
            is_long = any(map(str.strip, row[len(head) :]))
            yield Row(number, cells, "the row has more cells than the header" if is_long else None)


def cell(value: Any) -> str:
    """A value as a cell that cannot run as a formula: an apostrophe marks it as text."""
    if value is None:
        return ""
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _FORMULA.sub(r"\1'", text.replace("\0", ""))


class CsvResults:
    """A row for each result. Its last cell holds the result as JSON, which a later run resumes.

    `values` gives the cells under `columns`, for a result that is no error.
    """

    def __init__(self, columns: Sequence[str], values: Callable[[Any], list[Any]]) -> None:
        self._columns, self._values = columns, values
        self._head = list(map(cell, ["line", "id", *columns, "error", "result"]))
        self.header = _BOM.encode() + _spelt(self._head)  # without it, Excel does not read UTF-8

    def spell(self, fields: Fields) -> bytes:
        return _spelt(self._cells(fields))

    def read(self, data: bytes) -> Iterator[Fields | None]:
        """A row that somebody has edited is no result of ours, so it is never written over."""
        data = data.rstrip(b"\0")
        if self.header.startswith(data):
            return
        try:
            text = data.decode(errors="replace").removeprefix(_BOM)
            head, *rows = csv.reader(io.StringIO(text, newline=""))
        except (csv.Error, ValueError):
            head, rows = [], []
        found = [self._result(row) for row in rows if row]
        if found and found[-1] is None and not data.endswith(b'}"\r\n'):
            found.pop()
        yield from found if head == self._head else [None]

    def _result(self, row: list[str]) -> Fields | None:
        result = next(JsonLines().read(row[-1].encode() + b"\n"), None)
        try:
            return result if result and self.spell(result) == _spelt(row) else None
        except (LookupError, TypeError):  # it is the result of another command
            return None

    def _cells(self, fields: Fields) -> list[str]:
        line = json_line(fields).decode().strip().replace(";", "\\u003b")
        result = json.loads(line)
        values = [None] * len(self._columns) if "error" in result else self._values(result)
        name = result.get("id")
        if isinstance(name, float) and isinstance(fields["id"], RawJson):
            name = str(fields["id"])
        return [*map(cell, [result["line"], name, *values, result.get("error")]), line]


def _spelt(cells: list[str]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(cells)
    return buffer.getvalue().encode(errors="backslashreplace")
