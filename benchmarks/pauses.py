"""Find the slowest masks of one long-lived compiler, on labelled JSON instances.

    python benchmarks/pauses.py --data PATH

Each schema is compiled and its valid instances are replayed, until there have been 200,000 masks. A
mask is a fill plus an accept, timed by this thread's CPU. Runs of Python's cycle collector are
reported too, since one that falls between two masks still holds up the caller. It fails if a mask
takes over 5 ms.
"""

import argparse
import gc
import sys
import time
from array import array
from pathlib import Path
from typing import Any

import numpy as np
from corpus import DATA_HELP, load
from vocabularies import encoding_of, stop_token

import handrail

LONGEST = 5e6  # nanoseconds
MASKS_PER_SCHEMA = 100  # fewer than most have


class Collections:
    """The nanoseconds of each run of the collector."""

    def __init__(self) -> None:
        self.times, self._start = array("q"), 0

    def __call__(self, phase: str, info: dict[str, Any]) -> None:
        if phase == "start":
            self._start = time.thread_time_ns()
        else:
            self.times.append(time.thread_time_ns() - self._start)


def replay(grammar: handrail.Grammar, tokens: list[int], bitmask: Any, times: array) -> None:
    matcher = grammar.matcher()
    for token in tokens:
        start = time.thread_time_ns()
        matcher.fill_bitmask(bitmask)
        accepted = matcher.accept_token(token)
        times.append(time.thread_time_ns() - start)
        if not accepted:
            return


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    parser.add_argument("--masks", type=int, default=200_000)
    args = parser.parse_args()
    cases = load(args.data, args.masks // MASKS_PER_SCHEMA)
    encoding = encoding_of()
    compiler = handrail.Compiler(handrail.Vocabulary.from_tiktoken(encoding, stop_token(encoding)))
    bitmask, times = handrail.allocate_bitmask(1, compiler.vocabulary.size), array("q")
    gc.collect()
    gc.freeze()  # as hosts do once they have started, so that only Handrail's objects count
    gc.callbacks.append(collections := Collections())
    for case in cases:
        first = len(times)
        try:
            grammar = compiler.json_schema(case["schema"])
        except handrail.GrammarError:
            continue
        for tokens in (tokens for valid, tokens in case["tests"] if valid):
            replay(grammar, tokens, bitmask, times)
        for place in range(first, len(times)):
            if times[place] > LONGEST:
                print(f"{times[place] / 1e6:.1f} ms: mask {place - first} of {case['name']}")
        if len(times) >= args.masks:
            break
    for name, row in (("masks", times), ("collections", collections.times)):
        micros = np.array(row or [0]) / 1e3
        print(
            f"{len(row)} {name}: mean {micros.mean():.1f} µs, worst {micros.max():.0f} µs,",
            f"{np.sum(micros > LONGEST / 1e3)} over 5 ms",
        )
    sys.exit(max(times) > LONGEST)


if __name__ == "__main__":
    main()
