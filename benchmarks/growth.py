"""Check that the memory and time of one long sequence grow no faster than the sequence.

    python benchmarks/growth.py

Each case runs at a size and at ten times that size, in a process of its own, on the Llama 3
vocabulary. Memory is the growth of the peak resident size, and time is of the CPU, both from the
schema's text to the last mask. It fails past 50 MB at the first size, or past 12 times either cost.
"""

import argparse
import json
import multiprocessing
import random
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import psutil
from vocabularies import encoding_of, stop_token

import handrail

MOST_BYTES, MOST_GROWTH = 50e6, 12
SMALL_BYTES, SMALL_SECONDS = 2e6, 0.01  # a cost below these is mostly noise, and counts as these
SENTENCE = "The committee met on Tuesday to review the harbour budget and agreed to repair it "


class Case(NamedTuple):
    schema: dict[str, Any]
    value: Any
    has_budget: bool = False


def unique_objects(size: int, differing: range = range(10), has_budget: bool = False) -> Case:
    """Objects of ten fields, strings and integers in turn, of which only some vary."""
    types = {f"field{i}": {"type": ("string", "integer")[i % 2]} for i in range(10)}
    item = {"type": "object", "properties": types, "required": list(types)}
    numbers = [[row * (i in differing) for i in range(10)] for row in range(size)]
    rows = [{f"field{i}": n if i % 2 else f"v{n}" for i, n in enumerate(row)} for row in numbers]
    return Case({"type": "array", "items": item, "uniqueItems": True}, rows, has_budget)


def unique_numbers(size: int, width: int = 0) -> Case:
    """Fractions, alone or in arrays of a `width`."""
    number, draw = {"type": "number"}, random.Random(0).random
    item = {"type": "array", "items": number, "maxItems": width} if width else number
    rows = [[round(1000 * draw(), 7) for _ in range(width or 1)] for _ in range(size)]
    values = rows if width else [row[0] for row in rows]
    return Case({"type": "array", "items": item, "uniqueItems": True}, values)


def long_minimum(size: int) -> Case:
    text = SENTENCE * (size // len(SENTENCE) + 1)
    return Case({"type": "string", "minLength": size}, text, True)


def recursive_properties(size: int) -> Case:
    """Optional properties that each hold the whole again, and of which most are forbidden."""
    forbidden = [{"required": [f"key{i}"]} for i in range(min(size * 10 // 11, size - 2))]
    properties = {f"key{i}": {"$ref": "#"} for i in range(size)}
    schema = {"type": "object", "properties": properties, "not": {"anyOf": forbidden}}
    last, other = f"key{size - 1}", f"key{size - 2}"
    return Case(schema, {other: {last: {}}, last: {other: {other: {}}}}, True)


def free_keys(size: int) -> Case:
    schema = {"type": "object", "additionalProperties": {"type": "integer"}}
    return Case(schema, {f"key number {i}": i for i in range(size)})


def counted_words(size: int) -> Case:
    schema = {"type": "string", "pattern": rf"^(\w+\s*){{10,{size}}}$", "maxLength": 10 * size}
    return Case(schema, SENTENCE * (size // len(SENTENCE.split())), True)


CASES: dict[str, tuple[Callable[[int], Case], int]] = {
    "unique objects": (unique_objects, 300),
    "unique objects, with a budget": (partial(unique_objects, has_budget=True), 300),
    "unique objects, alike but for the last field": (
        partial(unique_objects, differing=range(9, 10)),
        300,
    ),
    "unique fractions": (unique_numbers, 300),
    "unique pairs of fractions": (partial(unique_numbers, width=2), 300),
    "minLength, with a budget": (long_minimum, 5000),
    "recursive properties, with a budget": (recursive_properties, 110),
    "free keys": (free_keys, 300),
    "counted words, with a budget": (counted_words, 500),
}


def follow(compiler: handrail.Compiler, case: Case, tokens: list[int]) -> float:
    """Fill a mask for each token, and return the seconds of the slowest."""
    budget = 2 * len(tokens) + 100 if case.has_budget else None
    matcher = compiler.json_schema(case.schema).matcher(token_budget=budget)
    bitmask, worst = handrail.allocate_bitmask(1, compiler.vocabulary.size), 0.0
    for token in tokens:
        start = time.thread_time()
        matcher.fill_bitmask(bitmask)
        assert matcher.accept_token(token)
        worst = max(worst, time.thread_time() - start)
    assert matcher.is_complete
    return worst


def measure(compiler: handrail.Compiler, case: Case, pipe: Any) -> None:
    tokens = compiler.vocabulary.encode(json.dumps(case.value))
    resident, start = psutil.Process().memory_info().rss, time.thread_time()
    worst = follow(compiler, case, tokens)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    pipe.send((len(tokens), peak - resident, time.thread_time() - start, worst))


def in_child(compiler: handrail.Compiler, case: Case) -> tuple[int, float, float, float]:
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=measure, args=(compiler, case, theirs)
    )
    child.start()
    theirs.close()
    result = ours.recv()
    child.join()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="text that a case's name must hold")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each size")
    args = parser.parse_args()
    encoding = encoding_of()
    compiler = handrail.Compiler(handrail.Vocabulary.from_tiktoken(encoding, stop_token(encoding)))
    failed = False
    print(f"{'size':>7} {'tokens':>7} {'MB':>7} {'seconds':>8} {'worst ms':>9}")
    for name, (make, usual) in CASES.items():
        if args.only not in name:
            continue
        costs = []
        for size in (round(usual * args.scale), round(10 * usual * args.scale)):
            tokens, memory, seconds, worst = in_child(compiler, make(size))
            print(
                f"{size:7} {tokens:7} {memory / 1e6:7.1f} {seconds:8.3f} {1e3 * worst:9.1f}  {name}"
            )
            costs.append((max(memory, SMALL_BYTES), max(seconds, SMALL_SECONDS)))
        growth = [large / small for small, large in zip(*costs, strict=True)]
        misses = costs[0][0] > MOST_BYTES or max(growth) > MOST_GROWTH
        print(f"{'':15} {growth[0]:6.1f}x {growth[1]:7.1f}x {'MISSED' * misses:>9}", flush=True)
        failed |= misses
    sys.exit(failed)


if __name__ == "__main__":
    main()
