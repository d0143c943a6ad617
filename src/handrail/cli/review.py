"""One page on which a person checks results: each text with its spans marked, least sure first."""

import base64
import io
import json
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from handrail.cli.documents import Document
from handrail.cli.results import replace_file

_PAGE = files("handrail.cli").joinpath("review.html").read_text("utf-8")
_SIGNATURE = '<meta name="generator" content="Handrail">'
_DOUBTFUL, _SURE = 0.5, 0.8
_SHOWN_ALTERNATIVES = 3
_THUMBNAIL = 1000  # pixels along the longer side


class Entry(NamedTuple):
    """A text, with its fields as a reply spells them, or with an error."""

    document: Document
    fields: list[dict[str, Any]]
    error: str | None

    @property
    def least(self) -> float:
        return -1 if self.error else min((each["probability"] for each in self.fields), default=1)


def is_review(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE.encode() in file.read(1024)


def write_review(path: Path, title: str, entries: Sequence[Entry]) -> None:
    doubtful = sum(entry.least < _DOUBTFUL for entry in entries)
    summary = f"{len(entries)} texts, least certain first. {doubtful} have a value under 50%."
    head, tail = _PAGE.replace("@summary", summary).split("@texts")
    cards = map(_card, sorted(entries, key=lambda entry: entry.least))
    pieces = [head.replace("@title", escape(title)), *cards, tail]
    replace_file(path, (piece.encode(errors="backslashreplace") for piece in pieces))


def _card(entry: Entry) -> str:
    document = entry.document
    name = f"line {document.line}" if document.id is None else _shown(json.loads(document.id))
    if entry.error:
        result = f'<p class="error">{escape(entry.error)}</p>'
    else:
        head = "<tr><th>Field</th><th>Value</th><th>Probability</th></tr>"
        result = f"<table>{head}{''.join(map(_row, entry.fields))}</table>"
    text = "".join(_marked(document.text, entry.fields))
    if document.image and not entry.error:
        text = f'<img alt="{name}" src="{_thumbnail(document.image)}">'
    return f'<article><h2>{name}</h2><p class="text" dir="auto">{text}</p>{result}</article>\n'


def _thumbnail(path: Path) -> str:
    """As a data URL, so that the page stands alone."""
    from handrail.runtime.models.vision import open_image, upright_rgb

    image = upright_rgb(open_image(path.read_bytes()))
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file := io.BytesIO(), "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _row(field: dict[str, Any]) -> str:
    others = [each for each in field["alternatives"] if each["value"] != field["value"]]
    runners_up = ", ".join(
        f"{_shown(each['value'])} {each['probability']:.0%}"
        for each in others[:_SHOWN_ALTERNATIVES]
        if each["probability"] >= 0.01
    )
    return (
        f"<tr><td>{_name(field)}</td>"
        f"<td><bdi>{_shown(field['value'])}</bdi><small>{runners_up}</small></td>"
        f'<td><span class="{_grade(field)}">{field["probability"]:.0%}</span></td></tr>'
    )


def _marked(text: str, fields: list[dict[str, Any]]) -> Iterator[str]:
    """Where spans overlap, the less certain colours the words."""
    starting: dict[int, list[dict[str, Any]]] = {}
    for field in fields:
        if field["span"]:
            starting.setdefault(field["span"][0], []).append(field)
    ends = {field["span"][1] for each in starting.values() for field in each}
    inside: list[dict[str, Any]] = []
    for start, end in pairwise(sorted({0, len(text), *starting, *ends})):
        inside = [each for each in [*inside, *starting.get(start, ())] if each["span"][1] > start]
        if not inside:
            yield escape(text[start:end])
            continue
        grade = _grade(min(inside, key=lambda field: field["probability"]))
        names = ", ".join(_name(each) for each in inside if each["span"][1] == end)
        yield f'<mark class="{grade}" data-name="{names}">{escape(text[start:end])}</mark>'


def _name(field: dict[str, Any]) -> str:
    return escape(field["pointer"].removeprefix("/") or "value")


def _shown(value: Any) -> str:
    if value is None:
        return "<i>not said</i>"
    return escape(value if isinstance(value, str) else json.dumps(value))


def _grade(field: dict[str, Any]) -> str:
    probability = field["probability"]
    return "low" if probability < _DOUBTFUL else "middle" if probability < _SURE else "high"
