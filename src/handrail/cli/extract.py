"""`handrail extract`: reads a record from each text, with a probability for every value."""

import argparse
import json
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pydantic

from handrail.answers.extraction import extraction_job, extraction_of
from handrail.answers.shapes import Shape
from handrail.cli import piles
from handrail.cli.constraint_file import (
    add_json_options,
    byte_vocabulary,
    json_options,
    read_constraint,
)
from handrail.cli.gold import column_values
from handrail.cli.records import RawJson
from handrail.cli.results import Fields
from handrail.errors import GrammarError, HandrailError
from handrail.grammar.frontends.schema.options import GENERATION_OPTIONS
from handrail.matching.compiler import Compiler
from handrail.matching.constraint import Constraint, JsonSchema
from handrail.pipeline.job import Job
from handrail.pipeline.reply import Completion
from handrail.runtime.fields import pointer_to
from handrail.sampling import SamplingParams

_CLASS = re.compile(r"[\w.]+:[\w.]+")
_DEEPEST = 3  # of objects whose members get columns of their own


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT --schema SCHEMA [options]"
    parser.add_argument(
        "-s",
        "--schema",
        required=True,
        help="a JSON Schema (.json, .yaml), or module:Class for a pydantic model",
    )
    parser.add_argument("--max-tokens", type=int, metavar="N", help="in one reading of a text")
    parser.set_defaults(kind="json_schema")
    piles.add_arguments(parser)
    add_json_options(parser.add_argument_group("schema options"), GENERATION_OPTIONS)


def run(args: argparse.Namespace) -> int:
    SamplingParams(max_tokens=args.max_tokens)  # a bad flag is refused before the model loads
    try:
        reader = _Extractor(args, *_schema(args))
    except GrammarError as error:
        raise HandrailError(f"{args.schema}: {error}") from None
    return piles.run(args, reader, {"--schema": args.schema})


def _schema(args: argparse.Namespace) -> tuple[Constraint, Callable[[str], Any]]:
    """The schema, checked, and what validates a record."""
    validate: Callable[[str], Any]
    if os.path.exists(args.schema) or not _CLASS.fullmatch(args.schema):
        constraint, validate = read_constraint(args.schema, args), str
    else:
        sys.path.insert(0, os.getcwd())
        try:
            model = pkgutil.resolve_name(args.schema)
        except (ImportError, AttributeError, ValueError) as error:
            raise HandrailError(f"--schema: cannot import {args.schema}: {error}") from None
        constraint = Constraint.of("json_schema", model, json_options(args))
        validate = pydantic.TypeAdapter(model).validate_json
    Compiler(byte_vocabulary()).compile(constraint.quoting(...))
    return constraint, validate


class _Extractor:
    def __init__(
        self, args: argparse.Namespace, schema: Constraint, validate: Callable[[str], Any]
    ) -> None:
        assert isinstance(schema, JsonSchema)
        self._args, self._schema, self._validate = args, schema, validate
        root = json.loads(schema.source)
        self._paths = list(_column_paths(Shape.of(root, root)))
        self.columns = [".".join(path) or "value" for path in self._paths]
        self.settings = [schema.source, repr(schema.options)]

    def job(self, document: str | Path) -> Job:
        args = self._args
        return extraction_job(document, self._schema, args.instructions, args.max_tokens)

    def result(self, completion: Completion) -> Fields:
        found = extraction_of(completion, self._validate)
        if found.error is not None:
            return {"error": str(found.error)}
        return {"output": RawJson(completion.text), "fields": list(map(piles.spelt, found.fields))}

    def fields(self, result: dict[str, Any]) -> list[dict[str, Any]]:
        return list(result["fields"])

    def values(self, result: dict[str, Any]) -> list[Any]:
        if self._paths == [()]:
            return [result["output"]]
        return column_values(result["output"], self.columns)

    def place(self, pointer: str) -> tuple[str, str]:
        for column, start in zip(self.columns, map(pointer_to, self._paths), strict=True):
            if f"{pointer}/".startswith(f"{start}/"):
                return column, pointer[len(start) :]
        return "", pointer


def _column_paths(shape: Shape, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if not shape.keys or len(path) == _DEEPEST:
        yield path
    else:
        for key in shape.keys:
            yield from _column_paths(shape.member(key), (*path, key))
