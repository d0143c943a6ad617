"""Fuzz each of Handrail's parsers, on the compiled build.

    python fuzz/run.py --seconds 600            every target, for ten minutes each
    python fuzz/run.py lark tags --seconds 30
    python fuzz/run.py lark --case 1234         one case again, in this process

Cases run in a child process under a memory cap. A crash, a hang, a broken promise of the matcher,
and any exception but a GrammarError are findings. The first case of each kind is printed.
"""

import argparse
import json
import multiprocessing
import random
import resource
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import seeds
from grammars import check_grammar, ecma_case, json_case, text_case
from streams import check_stream, stream_case

Case = dict[str, Any]

# Each target makes a case from a random generator, and checks it.
TARGETS: dict[str, tuple[Callable[[random.Random], Case], Callable[..., str]]] = {
    "schema": (partial(json_case, "json_schema", seeds.SCHEMAS), check_grammar),
    "ecma": (ecma_case, check_grammar),
    "regex": (partial(text_case, "regex", seeds.PATTERNS), check_grammar),
    "ebnf": (partial(text_case, "ebnf", seeds.EBNF), check_grammar),
    "lark": (partial(text_case, "lark", seeds.LARK), check_grammar),
    "tags": (partial(json_case, "structural_tag", seeds.TAGS), check_grammar),
    "chat": (stream_case, check_stream),
}


def make(target: str, number: int) -> Case:
    return TARGETS[target][0](random.Random(number))


def check(target: str, number: int) -> str:
    return TARGETS[target][1](make(target, number), random.Random(number))


def work(target: str, first: int, memory: int, pipe: Connection) -> None:
    if memory:
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in count(first):
        try:
            pipe.send((check(target, number), None))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} in {frame.name}"
            if frame.name == "require":
                kind = str(error)
            pipe.send((kind, "".join(traceback.format_exception(error, limit=-3))))


def results(target: str, args: argparse.Namespace) -> Iterator[tuple[int, str, str | None]]:
    """Each case's number, its outcome and, for a finding, the details."""
    number, deadline = args.first, time.monotonic() + args.seconds
    while time.monotonic() < deadline:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=work, args=(target, number, args.memory_mb << 20, theirs)
        )
        child.start()
        theirs.close()
        try:
            while time.monotonic() < deadline:
                if not ours.poll(args.hang):
                    yield number, "hang", f"no answer in {args.hang} s"
                    break
                yield number, *ours.recv()
                number += 1
        except EOFError:
            child.join()
            yield number, "crash", f"exit code {child.exitcode}"
        finally:
            child.kill()
            child.join()
        number += 1


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=float, default=60, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--case", type=int, help="print and run only this case")
    parser.add_argument("--hang", type=float, default=20, help="seconds that one case may take")
    parser.add_argument("--memory-mb", type=int, default=3072, help="address space; 0 for no cap")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(TARGETS):
        parser.error(f"unknown target {min(unknown)}")

    findings = 0
    for target in args.targets or TARGETS:
        if args.case is not None:
            print(json.dumps(make(target, args.case)), flush=True)
            print(check(target, args.case))
            continue
        outcomes: Counter[str] = Counter()
        for number, outcome, details in results(target, args):
            outcomes[outcome] += 1
            findings += details is not None
            if details is not None and outcomes[outcome] == 1:
                case = json.dumps(make(target, number))[:600]
                print(f"FINDING {target} --case {number}: {outcome}", case, details, sep="\n")
        print(f"{target}: {outcomes.total()} cases", dict(outcomes.most_common()), flush=True)
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
