"""`handrail generate`: answers a prompt, or a JSON Lines file of them, with no server."""

from __future__ import annotations

import argparse
import io
import json
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from handrail import Constraint
from handrail.cli.constraint_file import add_constraint_options, read_constraint, read_text
from handrail.errors import GrammarError, HandrailError, RequestError
from handrail.grammar.frontends.schema.options import GENERATION_OPTIONS
from handrail.runtime.config import DEFAULT_MODEL, add_engine_arguments, engine_config
from handrail.sampling import SamplingParams

if TYPE_CHECKING:
    from handrail.llm import LLM, Completion

_SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "seed", "stop", "finish_within_limit")
_CUT_SHORT = "the reply was cut short; raise --max-tokens, or pass --finish-within-limit"


class _Json(str):
    """JSON text that is written as it stands, since a float would not keep every number."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (PROMPT | --input FILE) [options]"
    parser.epilog = (
        'With --input, each line of output is an object with "line", any "id", and "output" or '
        '"error". Exits with 1 if a prompt fails or a constrained reply is cut short.'
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("prompt", nargs="?", metavar="PROMPT", help="one prompt")
    source.add_argument(
        "-i",
        "--input",
        metavar="FILE",
        help="JSON Lines, or - for standard input: each line is a string, or an object with "
        '"prompt" or "messages" and perhaps an "id"; each gives one line of output, in order',
    )
    parser.add_argument(
        "-o", "--output", default="-", metavar="FILE", help="default: -, for standard output"
    )
    parser.add_argument(
        "-m", "--model", default=DEFAULT_MODEL, help="a hub id or folder (default: %(default)s)"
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

    group = parser.add_argument_group("sampling")
    group.add_argument(
        "--max-tokens",
        type=int,
        metavar="N",
        help="tokens in a reply (default: what the context holds)",
    )
    group.add_argument(
        "--temperature", type=float, default=0.0, metavar="T", help="default: 0, for greedy"
    )
    group.add_argument("--top-p", type=float, default=1.0, metavar="P", help="default: 1")
    group.add_argument("--top-k", type=int, default=0, metavar="K", help="default: 0, for all")
    group.add_argument("--seed", type=int, metavar="N", help="for repeatable sampling")
    group.add_argument("--stop", action="append", default=[], metavar="TEXT", help="ends a reply")
    group.add_argument(
        "--finish-within-limit",
        action="store_true",
        help="steer a constrained reply to a valid end within --max-tokens",
    )
    add_engine_arguments(parser, long_lived=False)


def run(args: argparse.Namespace) -> int:
    from handrail.llm import LLM

    params = SamplingParams(**{name: getattr(args, name) for name in _SAMPLING})
    lines = None if args.input is None else read_text(args.input).split("\n")
    if lines and lines[0].strip() == "[":
        raise HandrailError(f"{args.input} is a JSON array; write one prompt a line instead")
    to_file = args.output != "-"
    for flag, path in (("--input", args.input), ("--constraint", args.constraint)):
        if to_file and path and Path(args.output).resolve() == Path(path).resolve():
            raise HandrailError(f"--output would overwrite {flag}")
    try:
        constraint = _constraint(args)
        llm = LLM(**asdict(engine_config(args)))
        if constraint is not None:
            llm.engine.compiler.compile(constraint)
    except GrammarError as error:
        raise HandrailError(f"{args.constraint or 'the constraint'}: {error}") from None
    with open(args.output, "w", encoding="utf-8") if to_file else nullcontext(sys.stdout) as out:
        if lines is not None:
            return _answer_lines(llm, lines, constraint, params, args, out)
        prompts = [_with_system(args.prompt, args.system)]
        (completion,) = llm.complete(prompts, constraint, params, raw=args.raw)
        if completion.error is not None:
            raise completion.error
        print(completion.text, file=out)
    if constraint is not None and not completion.is_complete:
        raise HandrailError(_CUT_SHORT)
    return 0


def _constraint(args: argparse.Namespace) -> Constraint | None:
    if args.constraint is not None:
        return read_constraint(args.constraint, args)
    if args.regex is not None:
        return Constraint.regex(args.regex)
    return Constraint.choice(args.choice) if args.choice else None


def _with_system(prompt: Any, system: str | None) -> Any:
    if system is None:
        return prompt
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    return [{"role": "system", "content": system}, *messages]


def _answer_lines(
    llm: LLM,
    lines: list[str],
    constraint: Constraint | None,
    params: SamplingParams,
    args: argparse.Namespace,
    out: TextIO,
) -> int:
    from tqdm import tqdm

    if isinstance(out, io.TextIOWrapper):
        out.reconfigure(encoding="utf-8")  # as JSON Lines is, whatever the locale
    records: list[dict[str, Any]] = []
    asked: list[dict[str, Any]] = []
    prompts = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            record: dict[str, Any] = {"line": number}
            records.append(record)
            try:
                prompts.append(_with_system(_read_prompt(line, record), args.system))
                asked.append(record)
            except RequestError as error:
                record["error"] = str(error)

    written = 0

    def write_finished() -> None:
        nonlocal written
        while written < len(records) and records[written].keys() & {"error", "finish_reason"}:
            tqdm.write(_json_line(records[written]), file=out)
            written += 1
        out.flush()

    write_finished()
    completions = llm.complete(prompts, constraint, params, raw=args.raw)
    for completion in tqdm(completions, total=len(prompts), unit="prompt", disable=None):
        asked[completion.index].update(_result(completion, constraint))
        write_finished()
    if failed := sum("error" in record for record in records):
        raise HandrailError(f'{failed} of {len(records)} lines failed; each has an "error"')
    return 0


def _json_line(record: dict[str, Any]) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, _Json):  # its line breaks can only be between tokens
            return value.replace("\r", "").replace("\n", "")
        return json.dumps(value, ensure_ascii=False)

    members = ", ".join(f'"{key}": {spell(value)}' for key, value in record.items())
    return "{" + members.encode(errors="backslashreplace").decode() + "}"


def _read_prompt(line: str, record: dict[str, Any]) -> Any:
    try:
        item = json.loads(line)
    except json.JSONDecodeError as error:
        raise RequestError(f"the line is not JSON: {error.msg} (column {error.colno})") from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the line is not JSON: {error}") from None
    if isinstance(item, str):
        return item
    if isinstance(item, dict):
        if "id" in item:
            record["id"] = item["id"]
        if isinstance(item.get("prompt"), str) and "messages" not in item:
            return item["prompt"]
        messages = item.get("messages")
        if messages and isinstance(messages, list) and isinstance(messages[0], dict):
            return messages
    raise RequestError('expected a string, or an object with a "prompt" or a list of "messages"')


def _result(completion: Completion, constraint: Constraint | None) -> dict[str, Any]:
    if completion.error is not None:
        return {"error": str(completion.error)}
    if constraint is not None and not completion.is_complete:
        return {"error": _CUT_SHORT, "text": completion.text}
    is_json = constraint is not None and constraint.kind == "json_schema"
    result = {
        "output": _Json(completion.text) if is_json else completion.text,
        "finish_reason": completion.finish_reason,
    }
    extras = {"reasoning": completion.reasoning, "steered": completion.steered}
    return result | {key: value for key, value in extras.items() if value}
