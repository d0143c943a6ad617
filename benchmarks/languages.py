"""Time the masks of real programs under a real Lark grammar, beside llguidance.

    python benchmarks/languages.py java.lark First.java Second.java

The grammar is new to each engine, and each program is walked once, in the order given. A time is
fill plus accept for one token, in microseconds, and the first mask is among them. An engine that
blocks a program is timed on the tokens before that.
"""

import argparse
from pathlib import Path

import numpy as np
from corpus import print_table
from engines import ENGINES, Engine
from harness import Record, replay, run
from vocabularies import encoding_of


def measure(engine: Engine, case: tuple[str, list[list[int]]]) -> Record:
    source, programs = case
    engine.lift_limits()
    times = []
    try:
        grammar = engine.compile("lark", engine.translate("lark", source))
        for tokens in programs:
            times.append(np.array(replay(engine, engine.start(grammar), tokens)[1]) / 1e3)
    except Exception as error:
        return {"outcome": f"fails: {str(error)[:200]}"}
    every = np.concatenate(times)
    return {
        "tokens": len(every),
        "tokens blocked": sum(map(len, programs)) - len(every),
        "mean us": float(every.mean()),
        "first program mean us": float(times[0].mean()),
        "worst us": float(every.max()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("grammar", type=Path)
    parser.add_argument("programs", nargs="+", type=Path)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=["handrail", "llguidance"])
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each engine")
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    args = parser.parse_args()

    encode = encoding_of().encode_ordinary
    programs = [encode(path.read_text("utf-8-sig")) for path in args.programs]
    case = (args.grammar.read_text("utf-8-sig"), programs)
    records = {name: run(name, measure, [case], args.timeout)[0][0] for name in args.engines}
    finished = {name: record for name, record in records.items() if "outcome" not in record}
    if finished:
        print_table(finished, args.json)
    for name in [] if args.json else records.keys() - finished.keys():
        print(name, records[name]["outcome"])


if __name__ == "__main__":
    main()
