"""`handrail sample`: prints random outputs that a constraint allows."""

import argparse
import json
import random

from handrail.cli.constraint_file import add_grammar_arguments, compile_file
from handrail.grammar.frontends.schema.options import GENERATION_OPTIONS
from handrail.matching.sample import DEFAULT_LENGTH, sample


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_grammar_arguments(parser, GENERATION_OPTIONS.updated(whitespace="spaced"))
    parser.add_argument(
        "-n", "--count", type=count, default=5, help="outputs to print (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, help="makes the outputs repeatable")
    parser.add_argument(
        "--length",
        type=count,
        default=DEFAULT_LENGTH,
        metavar="BYTES",
        help="after this many, finish an output by a short way (default: %(default)s)",
    )
    parser.add_argument(
        "--quote", action="store_true", help="print each output on one line, as a JSON string"
    )


def count(text: str) -> int:
    """argparse puts this function's name in its message: "invalid count value"."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def run(args: argparse.Namespace) -> int:
    grammar = compile_file(args)
    seeds = random.Random(args.seed)
    for _ in range(args.count):
        text = sample(grammar, seeds.getrandbits(64), args.length)
        print(json.dumps(text, ensure_ascii=False) if args.quote else text)
    return 0
