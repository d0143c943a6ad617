"""Counts the tokens that one client gets for each forward pass. It needs no quiet machine.

    python benchmarks/passes.py MODEL --data SETS --sets documents e2e --limit 40

Every pass counts, those that read the prompt and those of assist too.
"""

import argparse
import json
from pathlib import Path

from answer_sets import find_sets
from answers import DATA_HELP, MAX_TOKENS, SYSTEM

from handrail import LLM
from handrail.runtime.config import add_engine_arguments, engine_config


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    parser.add_argument("--sets", nargs="+", default=["documents", "e2e"])
    parser.add_argument("--skip", type=int, default=0, help="leave out each set's first N cases")
    parser.add_argument("--limit", type=int, default=40, help="cases a set; default: %(default)s")
    add_engine_arguments(parser, long_lived=False)
    args = parser.parse_args()
    readers = find_sets(args.data)
    if missing := set(args.sets) - set(readers):
        parser.error(f"{args.data} has no set {min(missing)}")
    llm = LLM(**vars(engine_config(args)))
    settings = {"system": SYSTEM, "temperature": 0, "max_tokens": MAX_TOKENS}
    for name in args.sets:
        before = llm.engine.stats()
        for case in readers[name]()[args.skip :][: args.limit]:
            llm.generate(case["text"], case["schema"], return_errors=True, **settings)
        after = llm.engine.stats()
        tokens, passes = (
            after.generated_tokens - before.generated_tokens,
            after.steps - before.steps,
        )
        row = {"set": name, "tokens": tokens, "passes": passes, "a pass": round(tokens / passes, 2)}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
