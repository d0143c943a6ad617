"""Replay labelled JSON instances through several grammar engines, side by side.

    python benchmarks/replay.py handrail llguidance glrmask --data PATH --limit 600

A schema passes when every valid instance is allowed token by token and may then
stop, and no invalid one is. Times cover the schemas that every named engine passes:

  first mask   schema text to the first mask, for a schema not seen before
  cold mask    fill plus accept, per token, on the schema's first valid instance
  new request  first mask plus all cold masks: what a lazy engine cannot hide
  warm mask    fill plus accept, per token, on a second pass over all valid instances

A hard schema is one that the first engine passes and another refuses.
"""

from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
from corpus import corpus_parser, load, print_table
from engines import Engine
from harness import Record, first_mask, replay, run

OUTCOMES = ("pass", "refused", "blocks valid", "allows invalid", "timeout", "crash")
SERIES = ("first mask", "cold mask", "new request", "warm mask")


def measure(engine: Engine, case: Record) -> Record:
    try:
        grammar, first = first_mask(engine, "json_schema", case["schema"])
    except Exception as error:
        # Refusing a schema that has only invalid instances is as good as blocking them.
        hopeless = case["tests"] and not any(valid for valid, _ in case["tests"])
        return {"outcome": "pass" if hopeless else "refused", "detail": str(error)[:200]}
    record: Record = {"outcome": "pass", "first mask": [first], "warm mask": []}
    for valid, tokens in case["tests"]:
        try:
            allowed, times = replay(engine, engine.start(grammar), tokens)
        except Exception:
            allowed, times = False, []
        if allowed and not valid:
            return {"outcome": "allows invalid"}
        if valid and not allowed:
            record["outcome"] = "blocks valid"
        elif valid and "cold mask" not in record:
            record |= {"cold mask": times, "new request": [first + sum(times)]}
    for valid, tokens in case["tests"]:
        if valid and record["outcome"] == "pass":
            record["warm mask"] += replay(engine, engine.start(grammar), tokens)[1]
    return record


def summarize(records: list[Record], timed: list[Record]) -> dict[str, float]:
    counts = Counter(record["outcome"] for record in records)
    column: dict[str, float] = {"schemas": len(records)}
    column |= {outcome: counts[outcome] for outcome in OUTCOMES}
    column["timed schemas"] = len(timed)
    for series in SERIES:
        micros = microseconds(timed, series)
        if micros.size:
            column[f"{series} mean us"] = float(micros.mean())
            for q in (50, 99):
                column[f"{series} p{q} us"] = float(np.percentile(micros, q))
    return column


def summarize_hard(results: dict[str, list[Record]]) -> dict[str, float]:
    hard = [
        ours
        for ours, *others in zip(*results.values(), strict=True)
        if ours["outcome"] == "pass" and any(other["outcome"] == "refused" for other in others)
    ]
    micros = microseconds(hard, "cold mask")
    if not micros.size:
        return {}
    return {"hard schemas": len(hard), "hard cold mask p99 us": float(np.percentile(micros, 99))}


def microseconds(records: list[Record], series: str) -> np.ndarray:
    return np.array([time for record in records for time in record.get(series, ())]) / 1e3


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--plot", type=Path, help="draw the latencies in this .svg or .png file")
    args = parser.parse_args()

    cases = load(args.data, args.limit, args.held_out)
    results = {name: run(name, measure, cases, args.timeout)[0] for name in args.engines}
    if args.failures:
        for case, record in zip(cases, results[args.engines[0]], strict=True):
            if record["outcome"] != "pass":
                print(case["name"], record["outcome"], record.get("detail", ""), sep="\t")
    common = [
        all(record["outcome"] == "pass" and "first mask" in record for record in records)
        for records in zip(*results.values(), strict=True)
    ]
    timed = {name: list(compress(records, common)) for name, records in results.items()}
    columns = {name: summarize(results[name], timed[name]) for name in results}
    columns[args.engines[0]] |= summarize_hard(results)
    print_table(columns, args.json)
    if args.plot:
        from plot import plot_latencies

        panels = {s: {name: microseconds(timed[name], s) for name in timed} for s in SERIES}
        plot_latencies(panels, args.plot)


if __name__ == "__main__":
    main()
