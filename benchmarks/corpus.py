"""Reads schemas with labelled instances, for `replay.py` and `walk.py`."""

import argparse
import hashlib
import json
import lzma
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from engines import ENGINES
from harness import Record
from vocabularies import encoding_of

DATA_HELP = """maskbench/data in a checkout of guidance-ai/jsonschemabench; tests/draft2020-12 in a
checkout of json-schema-org/JSON-Schema-Test-Suite; or a .jsonl.xz file of {name, schema, tests}"""


def corpus_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("engines", nargs="+", choices=ENGINES)
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    parser.add_argument("--limit", type=int, help="use N schemas, the same ones in each run")
    parser.add_argument(
        "--held-out",
        action="store_true",
        help="use the half of MaskBench that Handrail was not developed on",
    )
    parser.add_argument("--timeout", type=float, default=20, help="seconds for each schema")
    parser.add_argument("--failures", action="store_true", help="list each failure")
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    return parser


def _digest(file: Path) -> str:
    return hashlib.sha1(file.name.encode()).hexdigest()


def _is_in_scope(file: Path, group: Record) -> bool:
    """False for the test suite's groups on other documents, vocabularies and unchecked formats."""
    text = json.dumps(group["schema"])
    return not (
        file.stem in ("format", "refRemote", "vocabulary")
        or (file.stem == "dynamicRef" and "//localhost" in text)
        or '"$ref": "https://json-schema.org/' in text
    )


def _groups(path: Path, held_out: bool) -> Iterator[Record]:
    """Handrail was developed on the MaskBench files whose digest begins with an even digit."""
    if not path.is_dir():
        with lzma.open(path, "rt", encoding="utf-8") as lines:
            yield from map(json.loads, lines)
        return
    for file in sorted(path.glob("*.json"), key=lambda file: _digest(file)[1:]):
        content = json.loads(file.read_bytes())
        if isinstance(content, list):
            for group in filter(partial(_is_in_scope, file), content):
                yield {"name": f"{file.stem} {group['description']}", **group}
        elif int(_digest(file)[0], 16) % 2 == held_out:
            yield {"name": file.stem, **content}


def load(path: Path, limit: int | None, held_out: bool = False) -> list[Record]:
    if held_out and not path.is_dir():
        raise SystemExit("--held-out needs MaskBench's own folder")
    encode = encoding_of().encode_ordinary
    cases = []
    for group in islice(_groups(path, held_out), limit):
        tests = [
            (test["valid"], encode(json.dumps(test["data"], ensure_ascii=False)))
            for test in group.get("tests", ())
        ]
        cases.append({"name": group["name"], "schema": json.dumps(group["schema"]), "tests": tests})
    if not cases:
        raise SystemExit(f"{path} holds no schemas")
    return cases


def print_table(table: dict[str, dict[str, float]], as_json: bool) -> None:
    """One column for each engine."""
    if as_json:
        print(json.dumps(table))
        return
    print(f"{'':22}", *(f"{name:>13}" for name in table))
    for row in next(iter(table.values())):
        digits = 1 if row.endswith(" us") else 0
        cells = (f"{column[row]:13,.{digits}f}" for column in table.values() if row in column)
        print(f"{row:22}", *cells)
