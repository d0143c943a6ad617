"""The `handrail` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from handrail import __version__
from handrail.errors import HandrailError

COMMANDS = {
    "serve": "Serve a model over an OpenAI-compatible API.",
    "generate": "Answer a prompt, or a file of prompts, with no server.",
    "extract": "Read a record from each text, with a probability for every value.",
    "classify": "Give each text a label, and every label a probability.",
    "check": "Compile a constraint and test texts against it, with no model.",
    "sample": "Print random outputs that a constraint allows, with no model.",
}
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one subcommand and returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = arguments[0] if arguments else ""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parser(command).parse_args(arguments)
        return args.run(args)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return 1
    except (HandrailError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        extra = "yaml" if (error.name or "").startswith("ruamel") else "serve"
        message = (
            f"{error}. Install Handrail's `{extra}` extra: in a clone, pip install '.[{extra}]'"
        )
    print(f"handrail {command}: {message}", file=sys.stderr)
    return 1


def _parser(chosen: str) -> argparse.ArgumentParser:
    """Imports only the chosen subcommand, so that the others' dependencies may be absent."""
    parser = argparse.ArgumentParser(
        prog="handrail",
        description="Exact, fast structured output for language models.",
        epilog="`handrail COMMAND --help` describes a command.",
    )
    parser.add_argument("--version", action="version", version=f"handrail {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser
