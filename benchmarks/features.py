"""Time each feature beside llguidance and XGrammar, on seeded random inputs.

    python benchmarks/features.py                 every row
    python benchmarks/features.py tools regex     the rows whose names hold one of these
    python benchmarks/features.py --seed 7        other inputs

Each constraint is new to the engine, and each text is walked once: no time comes from a repeat.
Rows share one process for each engine, as requests share a server. Times are in microseconds:

  first mask   source text to the first mask; the median of the row's constraints
  slowest      the largest of those, which is mostly the first of its kind
  request      first mask plus every token of one text, mean: what no engine can hide
  per token    fill plus accept, mean; "at N" is over the hundred tokens before the Nth
  per call     the median
  *            the engine ran out of time, so the figure covers only the row's first inputs

"ratio" is the best peer's figure over Handrail's: above 1, Handrail is ahead.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, takewhile
from statistics import fmean, median
from time import monotonic, perf_counter_ns
from typing import Any, NamedTuple

import programs
import workloads
from engines import ENGINES, Action, Engine, UnsupportedError
from harness import Record, first_mask, replay, run
from vocabularies import VOCABULARIES, encoding_of
from workloads import Case, Writer

PATIENCE = 3  # seconds for one engine's row, after which it is given no more tokens
CUT = "cut short"

Figures = dict[str, float]
Encoded = tuple[str, str, list[list[int]]]  # a case whose texts are token ids

# Compiled before a row is timed, so that no figure includes the loading of a front end's code.
TRIVIAL = {
    "regex": "a",
    "ebnf": 'root ::= "a"',
    "lark": 'start: "a"',
    "structural_tag": '{"structures": [{"begin":"@", "schema":{}, "end":""}], "triggers": ["@"]}',
}


class Row(NamedTuple):
    name: str
    measure: Callable[[Engine, list[Encoded]], Figures]
    make: Callable[[Writer], Case] = workloads.everyday_schema
    cases: int = 20
    vocabulary: str = "128k"


def _timed(action: Action) -> int:
    start = perf_counter_ns()
    action()
    return perf_counter_ns() - start


def _walk(engine: Engine, cases: list[Encoded]) -> tuple[Figures, list[list[int]]]:
    """The figures for starting, and each text's times. It stops early for a slow engine."""
    firsts, walks, requests = [], [], []
    if cases[0][0] in TRIVIAL:
        first_mask(engine, cases[0][0], TRIVIAL[cases[0][0]])
    deadline = monotonic() + PATIENCE

    def in_time(_: object = None) -> bool:
        return monotonic() < deadline

    for kind, source, texts in takewhile(in_time, cases):
        grammar, elapsed = first_mask(engine, kind, source)
        firsts.append(elapsed)
        for tokens in texts:
            allowed, times = replay(engine, engine.start(grammar), takewhile(in_time, tokens))
            if not allowed and in_time():
                raise ValueError("it blocks a valid text")
            if allowed and tokens is texts[0]:
                requests.append(elapsed + sum(times))
            walks += [times] * bool(times)
    figures = {"first mask": median(firsts)}
    if len(firsts) > 1:
        figures["slowest"] = max(firsts)
    if requests:
        figures["request"] = fmean(requests)
    return figures | ({} if in_time() else {CUT: 0}), walks


def stream(engine: Engine, cases: list[Encoded]) -> Figures:
    figures, walks = _walk(engine, cases)
    return figures | ({"per token": fmean(chain(*walks))} if walks else {})


def growth(engine: Engine, cases: list[Encoded]) -> Figures:
    figures, walks = _walk(engine, cases)
    for end in (200, 2000):
        if windows := [times[end - 100 : end] for times in walks if len(times) >= end]:
            figures[f"per token at {end}"] = fmean(chain(*windows))
    return figures


def batch(engine: Engine, cases: list[Encoded]) -> Figures:
    """A row for each case, from a random place in its text: no step of any row is a repeat."""
    steps = min(len(texts[0]) for _, _, texts in cases)

    def sequence(case: Encoded) -> Iterator[Any]:
        kind, source, (tokens,) = case
        matcher, accept = engine.matcher(first_mask(engine, kind, source)[0])
        skip = random.Random(source).randint(0, len(tokens) - steps)
        for position, token in enumerate(tokens):
            if position >= skip:
                yield matcher
            accept(token)

    sequences, bitmask = list(map(sequence, cases)), engine.allocate(len(cases))
    fills = (engine.batch_filler(list(map(next, sequences)), bitmask) for _ in range(steps))
    return {"per call": median(map(_timed, fills))}


def drafts(engine: Engine, cases: list[Encoded], depth: int, width: int) -> Figures:
    """The true next tokens, each with `width` - 1 rivals from elsewhere in the text."""
    rng, times, bitmask = random.Random(0), [], engine.allocate(depth * width + 1)
    for kind, source, (tokens,) in cases:
        matcher, accept = engine.matcher(first_mask(engine, kind, source)[0])
        for start in range(0, len(tokens) - depth, 3):
            draft, parents = [], []
            for level, token in enumerate(tokens[start : start + depth]):
                draft += [token, *rng.choices(tokens, k=width - 1)]
                parents += [(level - 1) * width if level else -1] * width
            times.append(_timed(engine.draft_filler(matcher, draft, parents, bitmask)))
            for token in tokens[start : start + 3]:
                accept(token)
    return {"per call": median(times)}


def apply(engine: Engine, cases: list[Encoded], rows: int, dtype: str, device: str) -> Figures:
    """On real masks: some allow a few tokens, and some nearly all."""
    import torch

    torch.set_num_threads(1)
    masks = []
    for kind, source, (tokens,) in cases:
        fill, accept, _ = engine.start(first_mask(engine, kind, source)[0])
        for token in tokens:
            fill()
            masks.append(torch.from_numpy(engine.row.copy()))
            accept(token)
    fresh = torch.randn(rows, engine.size).to(device, getattr(torch, dtype))
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    rng, times, logits = random.Random(0), [], fresh.clone()
    for _ in range(3 + max(10, 300 // rows)):
        action = engine.applier(logits, torch.stack(rng.choices(masks, k=rows)).to(device))
        logits.copy_(fresh)
        wait()
        times.append(_timed(lambda action=action: (action(), wait())))
    return {"per call, mean": fmean(times[3:])}  # the first calls may compile a kernel


def rows_for(device: str) -> Iterator[Row]:
    """Every row of the table. `device` is where the logits of the `apply` rows lie."""
    for name in VOCABULARIES:
        yield Row(f"schema, {name} vocabulary", stream, cases=100, vocabulary=name)
    yield Row("regex, short", stream, workloads.short_regex)
    yield Row("regex, wide classes", stream, workloads.wide_regex, 12)
    yield Row("regex, long counts", stream, workloads.counted_regex, 12)
    for path in programs.example_grammars():
        yield Row(
            f"example {path.parent.name}{path.suffix}",
            growth,
            partial(programs.example, path=path),
            1,
        )
    yield Row("ebnf, any JSON", stream, workloads.any_json)
    yield Row("lark, text then JSON", stream, workloads.thought_and_record)
    for size in (5, 40):
        yield Row(f"lark, permutation of {size}", stream, partial(workloads.permutation, size=size))
    for size, cases in ((1, 40), (20, 20), (500, 3)):
        yield Row(f"tools, {size}", stream, partial(workloads.tools, size=size), cases)
    yield Row(
        "tools, 100 triggers", stream, partial(workloads.tools, size=100, own_triggers=True), 5
    )
    yield Row("tools, 100, long", growth, partial(workloads.tools, size=100, calls=70), 3)
    for size, cases in ((20, 20), (5000, 3)):
        yield Row(f"choice, {size}", stream, partial(workloads.choice, size=size), cases)
    yield Row("choice, 5000, long", growth, partial(workloads.repeated_choice, size=5000), 3)
    for size, cases in ((50, 20), (50_000, 3)):
        yield Row(f"enum, {size}", stream, partial(workloads.enum, size=size), cases)
    for size, cases in ((5, 20), (60, 5)):
        yield Row(f"any_order, {size} keys", stream, partial(workloads.any_order, size=size), cases)
    yield Row("batch of 256", batch, cases=256)
    yield Row("draft chain of 4", partial(drafts, depth=4, width=1))
    yield Row("draft tree of 24", partial(drafts, depth=6, width=4))
    for dtype in ("float32", "bfloat16"):
        for rows in (1, 256):
            measure = partial(apply, rows=rows, dtype=dtype, device=device)
            yield Row(f"apply, {rows} x {dtype}", measure, cases=4)


def encoded(row: Row, seed: int) -> list[Encoded]:
    writer, encode = Writer(f"{seed} {row.name}"), encoding_of(row.vocabulary).encode_ordinary
    cases = [row.make(writer) for _ in range(row.cases)]
    return [(kind, source, list(map(encode, texts))) for kind, source, texts in cases]


def attempt(engine: Engine, job: tuple[Row, list[Encoded]]) -> Record:
    engine.lift_limits()
    try:
        return {name: ns / 1e3 for name, ns in job[0].measure(engine, job[1]).items()}
    except UnsupportedError:
        return {"outcome": "-"}
    except Exception as error:
        return {"outcome": "fails", "detail": repr(error)[:300]}


def measure_all(rows: list[Row], args: argparse.Namespace) -> dict[str, dict[str, Record]]:
    """Each row's record for each engine."""
    table: dict[str, dict[str, Record]] = {}
    for vocabulary in dict.fromkeys(row.vocabulary for row in rows):
        jobs = [(row, encoded(row, args.seed)) for row in rows if row.vocabulary == vocabulary]
        for name in args.engines:
            records, ready = run(name, attempt, jobs, args.timeout, vocabulary)
            costs = {"milliseconds": ready["time"] / 1e6, "megabytes": ready["memory"] / 1e6}
            table.setdefault(f"prepare {vocabulary} vocabulary", {})[name] = costs
            for (row, _), record in zip(jobs, records, strict=True):
                table.setdefault(row.name, {})[name] = record
    return table


def medians(tables: list[dict[str, dict[str, Record]]]) -> dict[str, dict[str, Record]]:
    """The first table, with each figure replaced by its median over the runs that have it."""
    for row, records in tables[0].items():
        for name, record in records.items():
            for figure in [figure for figure in record if isinstance(record[figure], float)]:
                runs = [table[row][name] for table in tables]
                record[figure] = median(run[figure] for run in runs if figure in run)
    return tables[0]


def _cell(record: Record, figure: str) -> str:
    if figure not in record:
        return record.get("outcome", "too slow" if CUT in record else "-")
    return f"{record[figure]:,.1f}" + "*" * (CUT in record)


def print_markdown(table: dict[str, dict[str, Record]], engines: list[str]) -> None:
    print(f"| {'row':28} | {'figure':17} |", *(f"{name:>13} |" for name in engines), " ratio |")
    print(f"|{'-' * 30}|{'-' * 19}|" + f"{'-' * 14}:|" * len(engines) + "-------:|")
    for row, records in table.items():
        named = dict.fromkeys(chain(*records.values()))
        for figure in [name for name in named if name not in (CUT, "outcome", "detail")] or [""]:
            cells = [_cell(record, figure) for record in records.values()]
            ours, *peers = [record.get(figure) for record in records.values()]
            best = min(filter(None, peers), default=None)
            ratio = f"{best / ours:6.2f}" if ours and best else f"{'-':>6}"
            print(f"| {row:28} | {figure:17} |", *(f"{cell:>13} |" for cell in cells), ratio, "|")
    for row, records in table.items():
        for name, record in records.items():
            if "detail" in record:
                print(f"\n{name} fails on {row}: {record['detail']}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default = ["handrail", "llguidance", "xgrammar", "xgrammar-lazy"]
    parser.add_argument("rows", nargs="*", help="names of rows, or parts of them")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=default, help="ours first")
    parser.add_argument("--runs", type=int, default=1, help="each in new processes; the median")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--timeout", type=float, default=30, help="seconds until an engine is killed"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="of the logits")
    parser.add_argument("--list", action="store_true", help="print the names of the rows")
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    args = parser.parse_args()

    every = list(rows_for(args.device))
    names = {row.name for row in every}
    parts = [part for part in args.rows or [""] if part not in names]
    rows = [row for row in every if row.name in args.rows or any(x in row.name for x in parts)]
    if not rows:
        parser.error("no row has such a name; --list prints them")
    if args.list:
        print(*(row.name for row in rows), sep="\n")
        return
    table = medians([measure_all(rows, args) for _ in range(args.runs)])
    if args.json:
        print(json.dumps(table))
    else:
        print_markdown(table, args.engines)


if __name__ == "__main__":
    main()
