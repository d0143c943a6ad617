"""Reads a constraint from a file, for the commands that take one."""

import argparse
import io
import json
import sys
from pathlib import Path

from handrail import Compiler, Constraint, Grammar, Vocabulary
from handrail.cli.sibling_files import sibling_files
from handrail.errors import GrammarError, HandrailError
from handrail.grammar.frontends.schema.options import DEFAULT_OPTIONS, WHITESPACE, JsonOptions

KINDS = ("json_schema", "structural_tag", "choice", "regex", "ebnf", "lark")
_YAML_SUFFIXES = (".yaml", ".yml")
_TEXT_KINDS = {".regex": "regex", ".re": "regex", ".ebnf": "ebnf", ".gbnf": "ebnf", ".lark": "lark"}


def add_json_options(group: argparse._ArgumentGroup, defaults: JsonOptions) -> None:
    group.add_argument(
        "--whitespace",
        choices=WHITESPACE,
        default=defaults.whitespace,
        help="the layout of JSON: free at each gap, chosen once by the model, with no spaces, or "
        "with one after each , and : (default: %(default)s)",
    )
    group.add_argument("--any-order", action="store_true", help="allow keys in any order")
    group.add_argument(
        "--strict-order", action="store_true", help="keep optional keys in their declared order too"
    )
    group.add_argument(
        "--infer-types",
        action=argparse.BooleanOptionalAction,
        default=defaults.infer_types,
        help="give a schema without `type` the one that its keywords imply (default: %(default)s)",
    )
    group.add_argument(
        "--extra-keys", action="store_true", help="allow keys that a schema does not declare"
    )


def json_options(args: argparse.Namespace) -> JsonOptions:
    return JsonOptions(
        args.extra_keys, args.any_order, args.whitespace, args.strict_order, args.infer_types
    )


def add_constraint_options(parser: argparse.ArgumentParser, defaults: JsonOptions) -> None:
    group = parser.add_argument_group("constraint options")
    group.add_argument(
        "--kind",
        choices=KINDS,
        metavar="KIND",
        help=f"what the file holds: {', '.join(KINDS)} (default: by its suffix and contents)",
    )
    add_json_options(group, defaults)


def add_grammar_arguments(
    parser: argparse.ArgumentParser, defaults: JsonOptions = DEFAULT_OPTIONS
) -> None:
    """The arguments of `compile_file`."""
    parser.usage = "%(prog)s FILE [options]"
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a JSON Schema, structural tag or list of choices (.json, .yaml), a regular "
        "expression (.regex) or a grammar (.ebnf, .gbnf, .lark); - reads standard input",
    )
    parser.add_argument(
        "--tokenizer",
        metavar="MODEL",
        help="a hub id or folder, for a constraint that names a model's tokens",
    )
    parser.add_argument(
        "--quote-source", metavar="PATH", help="the text that `x-quote` strings are spans of"
    )
    add_constraint_options(parser, defaults)


def compile_file(args: argparse.Namespace) -> Grammar:
    vocabulary = _vocabulary(args.tokenizer)
    texts = [read_text(args.quote_source)] if args.quote_source else None
    try:
        return Compiler(vocabulary).compile(read_constraint(args.file, args).quoting(texts or ...))
    except GrammarError as error:
        raise HandrailError(f"{args.file}: {error}") from None


def byte_vocabulary() -> Vocabulary:
    return Vocabulary([*(bytes([byte]) for byte in range(256)), None], stop_token_ids=[256])


def _vocabulary(tokenizer: str | None) -> Vocabulary:
    if tokenizer is None:
        return byte_vocabulary()
    from transformers import AutoTokenizer

    try:
        return Vocabulary.from_huggingface(AutoTokenizer.from_pretrained(tokenizer))
    except ValueError as error:
        raise HandrailError(f"cannot read the tokenizer of {tokenizer}: {error}") from None


def read_text(path: str | Path) -> str:
    """A file's text, or standard input's for "-", without a BOM or its last line break."""
    data = sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read().removesuffix("\n")
    except UnicodeDecodeError as error:
        raise HandrailError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None


def read_constraint(path: str | Path, args: argparse.Namespace) -> Constraint:
    source, suffix = read_text(path), Path(path).suffix.lower()
    kind = args.kind or _TEXT_KINDS.get(suffix)
    if not source.strip():
        raise GrammarError("the file is empty")
    if kind == "regex":
        return Constraint.regex(_pattern_in(source))
    if kind in ("ebnf", "lark"):
        return Constraint.of(kind, source)
    if suffix in _YAML_SUFFIXES:
        source = _yaml_as_json(source)
    try:
        value = json.loads(source)
    except (ValueError, RecursionError):
        if not kind and suffix != ".json" and not source.lstrip().startswith("{"):
            raise GrammarError("it is not JSON, so say what it holds with --kind") from None
        value = None  # the compiler says what is wrong with it
    kind = kind or _kind_of(value)
    if kind == "choice":
        return Constraint.choice(value)
    resources = sibling_files(Path(path), source, read_json)
    return Constraint.of(kind, source, json_options(args).updated(resources=resources))


def read_json(path: Path) -> str:
    try:
        text = read_text(path)
        return _yaml_as_json(text) if path.suffix.lower() in _YAML_SUFFIXES else text
    except GrammarError as error:
        raise GrammarError(f"in {path}, {error}") from None


def _pattern_in(source: str) -> str:
    """Drops the blank lines at the end. A last space may be meant or stray, so it is refused."""
    pattern = source.rstrip()
    if source[len(pattern) :][:1] not in ("", "\n"):
        reason = "the pattern ends with a space: remove it, or write it as [ ]"
        raise GrammarError(reason, f"position {len(pattern)}")
    return pattern


def _kind_of(value: object) -> str:
    if isinstance(value, list):
        return "choice"
    if isinstance(value, dict) and (
        value.get("type") == "structural_tag"
        or {"structures", "triggers"} <= value.keys()
        or isinstance(value.get("format"), dict)
    ):
        return "structural_tag"
    return "json_schema"


def _yaml_as_json(source: str) -> str:
    from ruamel.yaml import YAML, YAMLError
    from ruamel.yaml.constructor import SafeConstructor

    class Constructor(SafeConstructor):
        """JSON has no dates, so they stay as they are written."""

    Constructor.add_constructor("tag:yaml.org,2002:timestamp", Constructor.construct_scalar)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    try:
        return json.dumps(yaml.load(source), allow_nan=False)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise GrammarError(f"not valid YAML: {getattr(error, 'problem', error)}", where) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise GrammarError(f"this YAML has no JSON form: {error}") from None
