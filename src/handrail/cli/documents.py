"""The texts that `handrail extract` and `handrail classify` read."""

import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from handrail.cli.records import RawJson, records_in
from handrail.cli.tables import column_name, read_table
from handrail.errors import HandrailError

FORMATS = ("csv", "jsonl", "lines", "text", "images")
_FORMAT_OF = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst", ".eml", ".log", "")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")


class Document(NamedTuple):
    """`line` is its line, its row or its place in a folder. An `image` has no text, nor has
    one with an `error`."""

    line: int
    id: RawJson | None
    text: str = ""
    error: str | None = None
    image: Path | None = None


def read_documents(path: str, kind: str | None, column: str, encoding: str) -> list[Document]:
    """`kind` is one of `FORMATS`, or None for what the path suggests."""
    if Path(path).is_dir():
        documents = list(_files(Path(path), kind, encoding))
    elif kind == "images" or (kind is None and Path(path).suffix.lower() in _IMAGE_SUFFIXES):
        documents = [Document(1, _id(Path(path).name), image=Path(path).resolve(strict=True))]
    else:
        text = decoded(path, encoding)
        documents = list(_documents(text, path, kind or format_of(path, text), column))
    if not documents:
        raise HandrailError(f"{'standard input' if path == '-' else path} holds no texts")
    return documents


def format_of(path: str, text: str) -> str:
    """A pipe has no suffix, so there the first character tells JSON Lines from one text."""
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".pdf", ".docx"):
        raise HandrailError(f"{path}: save it as CSV or as plain text first")
    is_json = not suffix and text.lstrip().startswith(("{", '"'))
    return _FORMAT_OF.get(suffix, "jsonl" if is_json else "text")


def decoded(path: str | Path, encoding: str) -> str:
    """A file's text, or standard input's for "-", with no BOM and with plain line breaks."""
    data = sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except LookupError:
        raise HandrailError(f"--encoding: there is no text encoding {encoding!r}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        advice = "save it as UTF-8, or pass --encoding, such as cp1252 or utf-16"
        raise HandrailError(f"{path} is not {encoding} text: {advice}")
    return text


def _documents(text: str, path: str, kind: str, column: str) -> Iterator[Document]:
    if kind == "csv":
        for row in read_table(text, path, [column]):
            name = _id(row.cells["id"].strip()) if row.cells.get("id") else None
            yield Document(row.number, name, row.cells[column_name(column)], row.error)
    elif kind == "jsonl":
        for record in records_in(text, path, column):
            if (given := record.members.get(column, "")).startswith('"'):
                yield Document(record.line, record.id, json.loads(given))
            else:
                error = record.error or f'expected a string under "{column}"; see --column'
                yield Document(record.line, record.id, error=str(error))
    elif kind == "lines":
        lines = enumerate(text.split("\n"), 1)
        yield from (Document(number, None, line) for number, line in lines if line.strip())
    elif text.strip():
        yield Document(1, None if path == "-" else _id(Path(path).name), text)


def _files(folder: Path, kind: str | None, encoding: str) -> Iterator[Document]:
    """A folder's texts, or its images if it has no text or `kind` says so."""
    names = sorted(each.relative_to(folder) for each in folder.rglob("*") if each.is_file())
    shown = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    texts = [name for name in shown if name.suffix.lower() in _TEXT_SUFFIXES]
    images = [name for name in shown if name.suffix.lower() in _IMAGE_SUFFIXES]
    texts, images = ([], images) if kind == "images" or not texts else (texts, [])
    if others := sorted({name.suffix for name in set(shown) - {*texts, *images}}):
        print(f"{folder}: files that end in {', '.join(others)} are not read", file=sys.stderr)
    for number, name in enumerate(images, 1):
        yield Document(number, _id(name.as_posix()), image=folder / name)
    for number, name in enumerate(texts, 1):
        try:
            yield Document(number, _id(name.as_posix()), decoded(folder / name, encoding))
        except (HandrailError, OSError) as error:
            yield Document(number, _id(name.as_posix()), error=str(error))


def _id(name: str) -> RawJson:
    return RawJson(json.dumps(name, ensure_ascii=False))
