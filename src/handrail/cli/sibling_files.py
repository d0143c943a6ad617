"""Finds the files that a schema file refers to."""

import json
from collections.abc import Callable, Iterator
from os.path import isfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from handrail.grammar.frontends.schema.references import draft_of, identifier_of, joined

SUFFIXES = ("", ".json", ".yaml", ".yml")  # an `$id` often leaves the suffix out


def sibling_files(path: Path, source: str, read: Callable[[Path], str]) -> dict[str, str]:
    """As `resources`: the JSON text of each file that a reference leads to, directly or not.

    What is missing or broken is left for the compiler to report, if the reference is ever used.
    """
    found: dict[str, str] = {}
    pending = [(path, source, "")]
    while pending:
        path, source, base = pending.pop()
        try:
            document = json.loads(source)
        except (ValueError, RecursionError):
            continue
        if isinstance(document, dict) and (
            own := identifier_of(document, draft_of(document), True)
        ):
            base = joined(base, own)
        for address in _addresses(document):
            uri = joined(base, address)
            if uri != base and uri not in found and (file := _file_for(path, base, address)):
                found[uri] = read(file)
                pending.append((file, found[uri], uri))
    return found


def _addresses(document: Any) -> Iterator[str]:
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if isinstance(value.get("$ref"), str) and (address := value["$ref"].partition("#")[0]):
                yield address
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _file_for(path: Path, base: str, address: str) -> Path | None:
    """A full address names a file only if it lies in the folder of the referring file's own."""
    if ":" in address or address.startswith("/"):
        folder, uri = base.rpartition("/")[0] + "/", joined(base, address)
        if ":" not in folder or not uri.startswith(folder):
            return None
        address = uri.removeprefix(folder)
    files = (path.parent / (unquote(address) + suffix) for suffix in SUFFIXES)
    return next((file for file in files if isfile(file)), None)
