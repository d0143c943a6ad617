"""`handrail check`: compiles a constraint, and tests texts against it."""

import argparse
from dataclasses import replace

from handrail import Compiler, Grammar
from handrail.cli.constraint_file import add_grammar_arguments, compile_file, read_text
from handrail.constraints import JsonSchema, StructuralTag
from handrail.errors import GrammarError
from handrail.matching.explain import explain

_WIDER_OPTIONS = (["any_order"], ["extra_keys"], ["any_order", "extra_keys"])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_grammar_arguments(parser)
    parser.add_argument(
        "--text", action="extend", nargs="+", default=[], help="texts that it should allow"
    )
    parser.add_argument(
        "--text-file",
        action="extend",
        nargs="+",
        default=[],
        metavar="PATH",
        help="files that each hold such a text; - reads standard input",
    )
    parser.add_argument("--ebnf", action="store_true", help="print the compiled grammar as EBNF")
    parser.epilog = "Exits with 1 if the constraint is refused or a text does not match."


def run(args: argparse.Namespace) -> int:
    grammar = compile_file(args)
    print(f"{args.file}: ok ({grammar.constraint.kind})")
    for note in grammar.notes:
        print(f"note: {note}")
    if args.ebnf:
        print(str(grammar).rstrip())
    texts = [(f"text {number}", text) for number, text in enumerate(args.text, 1)]
    texts += [(path, read_text(path)) for path in args.text_file]
    status = 0
    for name, text in texts:
        mismatch = explain(grammar, text)
        print(f"{name}: {mismatch or 'matches'}")
        if mismatch:
            status = 1
            if flags := _flags_that_allow(grammar, text):
                print(f"  it matches with {flags}")
    return status


def _flags_that_allow(grammar: Grammar, text: str) -> str:
    """The flags that turn off the default which alone keeps a valid text out, if one does."""
    constraint = grammar.constraint
    if not isinstance(constraint, JsonSchema | StructuralTag):
        return ""
    for names in _WIDER_OPTIONS:
        options = constraint.options.updated(**dict.fromkeys(names, True))
        try:
            wider = Compiler(grammar.vocabulary).compile(replace(constraint, options=options))
        except GrammarError:
            continue
        if explain(wider, text) is None:
            return " ".join("--" + name.replace("_", "-") for name in names)
    return ""
