"""`handrail generate`: answers a prompt, or a JSON Lines file of them, with no server."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from handrail import Constraint
from handrail.cli import results
from handrail.cli.constraint_file import add_constraint_options, json_options, read_constraint
from handrail.cli.prompt_lines import LineReader, settings_of, warnings_of
from handrail.cli.records import RawJson, Record, read_records
from handrail.errors import GrammarError, HandrailError, RequestError
from handrail.grammar.frontends.schema.options import GENERATION_OPTIONS
from handrail.pipeline.job import Job
from handrail.pipeline.reply import Completion
from handrail.runtime.config import DEFAULT_MODEL, add_engine_arguments, engine_config
from handrail.sampling import SamplingParams
from handrail.server.settings import Defaults

if TYPE_CHECKING:
    from handrail.llm import LLM

_SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "seed", "stop", "finish_within_limit")
_TOKEN_LIMITS = ("max_tokens", "finish_within_limit")
# The other arguments that an answer depends on, beside the model and the constraint.
_DECISIVE = (
    *("system", "raw", "dtype", "quantize"),
    *("whitespace", "any_order", "strict_order", "extra_keys", "infer_types"),
)
_CUT_SHORT = "the reply was cut short; raise --max-tokens, or pass --finish-within-limit"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of `handrail generate`."""
    parser.usage = "%(prog)s (PROMPT | --input FILE) [options]"
    parser.epilog = (
        'With --input, each line of output is an object with "line", any "id", and "output" or '
        '"error". The same command resumes an --output that is not finished. Exits with 1 if a '
        "prompt fails or a constrained reply is cut short."
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("prompt", nargs="?", metavar="PROMPT", help="one prompt")
    source.add_argument(
        "-i",
        "--input",
        metavar="FILE",
        help="JSON Lines, or - for standard input: each line is a string, or an object with "
        '"prompt" or "messages" and perhaps an "id" and settings of its own; each gives one line '
        "of output, in order",
    )
    parser.add_argument(
        "-o", "--output", default="-", metavar="FILE", help="default: -, for standard output"
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="drop whatever --output holds that is not an answer of this command",
    )
    parser.add_argument(
        "-m",
        "--model",
        default=DEFAULT_MODEL,
        help="a hub id, a folder or a GGUF file (default: %(default)s)",
    )
    framing = parser.add_mutually_exclusive_group()
    framing.add_argument("--system", metavar="TEXT", help="a system message for each prompt")
    framing.add_argument("--raw", action="store_true", help="continue the text, with no template")

    constraint = parser.add_mutually_exclusive_group()
    constraint.add_argument(
        "-c",
        "--constraint",
        "--schema",
        metavar="FILE",
        help="a JSON Schema, structural tag, regex or grammar, as `handrail check` takes it",
    )
    constraint.add_argument("--regex", metavar="PATTERN", help="each reply matches this")
    constraint.add_argument(
        "--choice", action="append", metavar="TEXT", help="each reply is one of these; repeat it"
    )
    add_constraint_options(parser, GENERATION_OPTIONS)
    _add_sampling_arguments(parser.add_argument_group("sampling"))
    add_engine_arguments(parser, long_lived=False)


def _add_sampling_arguments(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--max-tokens",
        type=int,
        metavar="N",
        help="tokens in a reply (default: what the context holds)",
    )
    group.add_argument(
        "--temperature", type=float, default=0.0, metavar="T", help="default: 0, for greedy"
    )
    group.add_argument("--top-p", type=float, metavar="P", help="default: the model's, or 1")
    group.add_argument("--top-k", type=int, metavar="K", help="default: the model's, or 0 for all")
    group.add_argument("--seed", type=int, metavar="N", help="for repeatable sampling")
    group.add_argument("--stop", action="append", metavar="TEXT", help="ends a reply")
    group.add_argument(
        "--finish-within-limit",
        action="store_true",
        help="steer a constrained reply to a valid end within --max-tokens",
    )


def run(args: argparse.Namespace) -> int:
    SamplingParams(**_given(args, *_SAMPLING))  # a bad flag is refused before the model loads
    if args.input == args.constraint == "-":
        raise HandrailError("--input and --constraint cannot both be standard input")
    results.refuse_to_overwrite(
        args.output, {"--input": args.input, "--constraint": args.constraint}
    )
    try:
        constraint = _constraint(args)
        if args.input is None:
            _answer_prompt(args, constraint)
        else:
            _answer_lines(args, constraint)
    except GrammarError as error:
        raise HandrailError(f"{args.constraint or 'the constraint'}: {error}") from None
    return 0


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    values = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _constraint(args: argparse.Namespace) -> Constraint | None:
    if args.constraint is not None:
        return read_constraint(args.constraint, args)
    if args.regex is not None:
        return Constraint.regex(args.regex)
    return Constraint.choice(args.choice) if args.choice else None


def _load(args: argparse.Namespace, constraint: Constraint | None) -> tuple[LLM, LineReader]:
    from handrail.llm import LLM

    llm = LLM(**asdict(engine_config(args)))
    if constraint is not None:
        llm.engine.compiler.compile(constraint.quoting(...))
    settings = _given(args, *_SAMPLING, "system", "raw")
    info = llm.engine.info
    defaults = Defaults(json_options(args), model=args.model, sampling=info.sampling_defaults)
    return llm, LineReader(settings, constraint, defaults, bool(info.tokenizer.chat_template))


def _answer_prompt(args: argparse.Namespace, constraint: Constraint | None) -> None:
    path = None if results.is_stream(args.output) else Path(args.output)
    if path and not path.parent.is_dir():
        raise HandrailError(f"--output: there is no folder {path.parent}")
    if path and path.exists() and path.stat().st_size and not args.overwrite:
        raise HandrailError(f"{path} is not empty: name another file, or pass --overwrite")
    llm, reader = _load(args, constraint)
    job = reader.job(Record(1, {"prompt": RawJson(json.dumps(args.prompt))}))
    (completion,) = llm.complete([job])
    if completion.error is not None:
        raise completion.error
    is_cut_short = constraint is not None and not completion.is_complete
    if args.output == "-" or (is_cut_short and path):
        print(completion.text)  # a file is only for a whole answer
    elif path is None:
        with results.open_stream(args.output) as stream:
            stream.write(f"{completion.text}\n".encode())
    else:
        results.replace_file(path, [f"{completion.text}\n".encode()])
    if is_cut_short:
        raise HandrailError(_CUT_SHORT)


def _answer_lines(args: argparse.Namespace, constraint: Constraint | None) -> None:
    records = {record.line: record for record in read_records(args.input, "prompt")}
    tasks = list(_tasks(list(records.values()), args, constraint))
    with results.open_results(args.output, tasks, args.overwrite) as output:
        pending = output.pending
        if kept := len(tasks) - len(pending):
            note = f"{args.output} already answers {kept} of {len(tasks)} lines"
            print(f"handrail generate: {note}", file=sys.stderr)
        if pending:
            answers = _answers(*_load(args, constraint), [records[task.line] for task in pending])
            shown = {"total": len(tasks), "initial": kept, "unit": "prompt"}
            is_quiet = True if args.output == "-" and sys.stdout.isatty() else None
            for line, result in tqdm(answers, disable=is_quiet, **shown):
                task = output.tasks[line]
                output.add(task, result, task.fingerprints[result.get("finish_reason") == "length"])
        if failed := len(output.pending):
            raise HandrailError(f'{failed} of {len(tasks)} lines failed; each has an "error"')


def _tasks(
    records: list[Record], args: argparse.Namespace, constraint: Constraint | None
) -> Iterator[results.Task]:
    """Each task has two fingerprints: without the token limit, and with it.

    A reply that ended by itself bears the first. So a run with a higher limit keeps it, and tries
    again only those that were cut short.
    """
    model = results.model_name(args.model)
    source = getattr(constraint, "source", None) or getattr(constraint, "texts", None)
    unlimited = [name for name in _SAMPLING if name not in _TOKEN_LIMITS]
    settings = _given(args, *unlimited, *_DECISIVE)
    if resources := getattr(getattr(constraint, "options", None), "resources", None):
        settings["resources"] = resources  # the files that a schema refers to
    command = results.fingerprint(model, constraint and constraint.kind, source, settings)
    for record in records:
        mark = results.fingerprint(command, record.id, settings_of(record))
        limited = results.fingerprint(mark, _given(args, *_TOKEN_LIMITS))
        yield results.Task(record.line, record.id, (mark, limited))


def _answers(
    llm: LLM, reader: LineReader, records: list[Record]
) -> Iterator[tuple[int, results.Fields]]:
    """Each line's number and result, as soon as it is known."""
    asked: list[tuple[Record, str | None]] = []
    refused: list[tuple[int, results.Fields]] = []

    def jobs() -> Iterator[Job]:
        for record in records:
            try:
                job = reader.job(record)
            except RequestError as error:
                refused.append((record.line, {"error": str(error)}))
            else:
                asked.append((record, job.constraint.kind if job.constraint else None))
                yield job

    for completion in llm.complete(jobs()):
        record, kind = asked[completion.index]
        yield record.line, _result(completion, kind, warnings_of(record))
        yield from refused
        refused.clear()
    yield from refused


def _result(completion: Completion, kind: str | None, warnings: list[str]) -> results.Fields:
    """`kind` is that of the reply's constraint, if it has one."""
    if completion.error is not None:
        return {"error": str(completion.error)}
    if (kind or completion.tool_calls) and not completion.is_complete:
        return {"error": _CUT_SHORT, "text": completion.text}
    is_json = kind == "json_schema" and not completion.tool_calls
    result = {
        "output": RawJson(completion.text) if is_json else completion.text,
        "finish_reason": completion.finish_reason,
    }
    extras = {
        "tool_calls": [
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in completion.tool_calls
        ],
        "reasoning": completion.reasoning,
        "steered": completion.steered,
        "warnings": [*warnings, *completion.warnings],
    }
    return result | {key: value for key, value in extras.items() if value}
