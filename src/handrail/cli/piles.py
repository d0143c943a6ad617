"""What `handrail extract` and `handrail classify` share: a pile of texts in, a result for each."""

import argparse
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from handrail.cli import gold, results
from handrail.cli.documents import FORMATS, Document, read_documents
from handrail.cli.records import json_line
from handrail.cli.review import Entry, is_review, write_review
from handrail.cli.tables import CsvResults
from handrail.errors import HandrailError
from handrail.pipeline.job import Job
from handrail.pipeline.reply import Completion
from handrail.runtime.config import DEFAULT_MODEL, add_engine_arguments, engine_config
from handrail.runtime.messages import Alternative, Field

PLACES = 5  # of a probability, after the point
_LOGGED_SECONDS = 30

T = TypeVar("T")


class Reader(Protocol):
    """What a command does with each text."""

    columns: list[str]
    """The names of its values, in CSV and in `--gold`."""
    settings: Any
    """All that a result depends on beside the text and the model, as JSON."""

    def job(self, document: str | Path) -> Job: ...

    def result(self, completion: Completion) -> results.Fields: ...

    def fields(self, result: dict[str, Any]) -> list[dict[str, Any]]:
        """The values of a result, spelt as `fields` are."""
        ...

    def values(self, result: dict[str, Any]) -> list[Any]:
        """The value of each column."""
        ...

    def place(self, pointer: str) -> tuple[str, str]:
        """The column that a field is in, and its pointer from there."""
        ...


def spelt(field: Field) -> dict[str, Any]:
    options = [Alternative(value, round(share, PLACES)) for value, share in field.alternatives]
    rounded = field._replace(probability=round(field.probability, PLACES), alternatives=options)
    return rounded.as_json()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The same command resumes an --output that is not finished. Exits with 1 if a text fails."
    )
    add = parser.add_argument
    add("input", metavar="INPUT", help="a folder of texts or images, CSV, JSON Lines, a file, or -")
    add("--input-format", choices=FORMATS, help="`lines` is a text a line (default: by suffix)")
    add("--column", default="text", metavar="NAME", help="the texts' column or key (default: text)")
    add("--encoding", default="utf-8", metavar="NAME", help="of the input (default: utf-8)")
    add("--instructions", metavar="TEXT", help="what the model should know of the task")
    add("-o", "--output", default="-", metavar="FILE", help="default: -, for standard output")
    add("--output-format", choices=("csv", "jsonl"), help="default: by suffix, or else jsonl")
    add("--overwrite", action="store_true", help="drop what --output holds from other commands")
    add("--review", metavar="FILE.html", help="write a page of the texts, least certain first")
    add("--gold", metavar="FILE", help="CSV or JSON Lines of right answers, to score against")
    add("-m", "--model", default=DEFAULT_MODEL, help="a hub id, folder or GGUF file (%(default)s)")
    add_engine_arguments(parser, long_lived=False)


def run(args: argparse.Namespace, reader: Reader, other_inputs: dict[str, str | None]) -> int:
    _check_paths(args, {"INPUT": args.input, "--gold": args.gold, **other_inputs})
    texts = read_documents(args.input, args.input_format, args.column, args.encoding)
    right = args.gold and gold.read_gold(args.gold, args.encoding, reader.columns, texts)
    tasks = list(_tasks(texts, args, reader))
    with results.open_results(args.output, tasks, args.overwrite, _form(args, reader)) as output:
        pending = {task.line for task in output.pending}
        if kept := len(tasks) - len(pending):
            note = f"{args.output} already answers {kept} of {len(tasks)} texts"
            print(f"handrail {args.command}: {note}", file=sys.stderr)
        answers = _answers(args, reader, [each for each in texts if each.line in pending])
        for line, result in _with_progress(answers, args.output, len(tasks), kept):
            output.add(output.tasks[line], result)
    done = [json.loads(json_line(output.done[each.line])) for each in texts]
    entries = [
        Entry(text, [] if "error" in result else reader.fields(result), result.get("error"))
        for text, result in zip(texts, done, strict=True)
    ]
    if args.review:
        write_review(Path(args.review), f"handrail {args.command} {args.input}", entries)
    if right:
        found = {
            document.line: [(*reader.place(f["pointer"]), f["value"], f["probability"]) for f in fs]
            for document, fs, error in entries
            if error is None
        }
        print(gold.report(right, found), file=sys.stderr if args.output == "-" else sys.stdout)
    if failed := [entry for entry in entries if entry.error]:
        first = f"line {failed[0].document.line}: {failed[0].error}"
        raise HandrailError(f"{len(failed)} of {len(tasks)} texts failed; the first is {first}")
    return 0


def _with_progress(answers: Iterable[T], output: str, total: int, done: int) -> Iterable[T]:
    """No bar is drawn among results on a terminal, and a log gets one only now and then."""
    if output == "-" and sys.stdout.isatty():
        return answers
    pause = 0.1 if sys.stderr.isatty() else _LOGGED_SECONDS
    bar: Iterable[T] = tqdm(
        answers, total=total, initial=done, unit="text", mininterval=pause, delay=pause
    )
    return bar


def _check_paths(args: argparse.Namespace, inputs: dict[str, str | None]) -> None:
    if list(inputs.values()).count("-") > 1:
        raise HandrailError("only one file can be standard input")
    results.refuse_to_overwrite(args.output, inputs)
    if args.review is None:
        return
    page = Path(args.review)
    if os.path.realpath(page) == os.path.realpath(args.output):
        raise HandrailError("--review and --output are the same file")
    if not page.parent.is_dir() or page.is_dir() or results.is_stream(args.review):
        raise HandrailError(f"--review: {page} cannot be written as a file")
    results.refuse_to_overwrite(args.review, inputs)
    if page.exists() and page.stat().st_size and not (args.overwrite or is_review(page)):
        raise HandrailError(f"{page} is not a review page: name another file, or pass --overwrite")


def _tasks(
    texts: list[Document], args: argparse.Namespace, reader: Reader
) -> Iterator[results.Task]:
    settings = [reader.settings, args.instructions, args.dtype, getattr(args, "quantize", None)]
    command = results.fingerprint(args.command, results.model_name(args.model), settings)
    for line, name, text, _, image in texts:
        text = hashlib.sha256(image.read_bytes()).hexdigest() if image else text
        yield results.Task(line, name, (results.fingerprint(command, name, text),))


def _form(args: argparse.Namespace, reader: Reader) -> results.Format | None:
    if (args.output_format or Path(args.output).suffix.lower().lstrip(".")) != "csv":
        return None

    def cells(result: dict[str, Any]) -> list[Any]:
        """A list is as sure as its least sure value."""
        least: dict[str, float] = {}
        for field in reader.fields(result):
            column, _ = reader.place(field["pointer"])
            least[column] = min(least.get(column, 1), field["probability"])
        pairs = zip(reader.values(result), map(least.get, reader.columns), strict=True)
        return [each for pair in pairs for each in pair]

    headings = [each for name in reader.columns for each in (name, f"{name} probability")]
    return CsvResults(headings, cells)


def _answers(
    args: argparse.Namespace, reader: Reader, texts: list[Document]
) -> Iterator[tuple[int, results.Fields]]:
    """Each text's line and result, as soon as it is known. The model is loaded only if needed."""
    sound = []
    for each in texts:
        if each.error or not (each.image or each.text.strip()):
            yield each.line, {"error": each.error or "the text is empty"}
        else:
            sound.append(each)
    if sound:
        from handrail.llm import LLM

        llm = LLM(**asdict(engine_config(args)))
        for completion in llm.complete(reader.job(each.image or each.text) for each in sound):
            yield sound[completion.index].line, reader.result(completion)
