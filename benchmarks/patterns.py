"""Walk generated everyday patterns over English text, and report failures and mask times.

    python benchmarks/patterns.py --count 2000

The patterns ask for words, sentences, lines and banned words, with counts and length bounds. Each
follows the text as far as it allows, and then goes on at random. One compiler serves them all, on
the Llama 3 vocabulary. Times are of this thread's CPU.
"""

import argparse
import random
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from vocabularies import encoding_of, stop_token

import handrail

ROOT = Path(__file__).parents[1]
PROSE = re.sub(r"[^\w.,\n]+", " ", (ROOT / "LICENSE").read_text("utf-8"))
SENTENCES = [" ".join(text.split()) + "." for text in re.findall(r"[A-Z][^.]{30,}", PROSE)]
BANNED = [
    "sorry",
    "apologize",
    "delve",
    "unfortunately",
    "maybe",
    "cannot",
    "password",
    "error",
    "the",
    "very",
    "AI",
    "idiot",
]

# `N` stands for a count, `L` for a length, and `W` for banned words.
FAMILIES = {
    "words": [
        *(r"(\w+\s*)N", r"(\S+\s*)N", r"(\w+[.,]? ?)N", r"\w+( \w+)N", r"\S+(\s+\S+)N"),
        *(r"([A-Za-z]+[ ,.]*)N", r"(?=.L$)(\w+\W*)N", r"(\b\w+\b\W*)N"),
    ],
    "sentences": [r"([A-Z][^.!?]*[.!?] ?)N", r"([^.!?]+[.!?]\s*)N", r"((\w+,? ?){3,30}\. ?)N"],
    "lines": [r"(.*\n)N", r"([^\n]+\n?)N", r"(.{1,80}\n?)N", r"(- [^\n]{1,120}\n)N"],
    "banned": [r"(?:(?!\bW\b).)L", r"(?:(?!W).)L", r"(?!.*W).L", r"(?!.*\bW\b)(\S+\s*)N"],
}


def make(rng: random.Random) -> tuple[str, handrail.Constraint]:
    family = rng.choice(list(FAMILIES))
    most = rng.randint(3, 200 if family in ("words", "banned") else 20)
    values = {
        "N": f"{{{rng.choice([1, 1, rng.randint(0, min(most, 10))])},{most}}}",
        "L": f"{{{rng.choice([1, 1, 20])},{rng.randint(40, 600)}}}",
        "W": f"(?:{'|'.join(rng.sample(BANNED, rng.choice([1, 1, 3])))})",
    }
    template = rng.choice(FAMILIES[family])
    pattern = re.sub(r"(?<!\\)[NLW]", lambda match: values[match[0]], template)
    if rng.random() < 0.5:
        return template, handrail.Constraint.regex(pattern)
    schema: dict[str, Any] = {"type": "string", "pattern": f"^{pattern}$"}
    if rng.random() < 0.6:
        schema |= {"minLength": rng.choice([0, 0, 10, 50]), "maxLength": rng.randint(100, 1000)}
    return template + " in JSON", handrail.Constraint.json_schema(schema)


def walk(grammar: handrail.Grammar, rng: random.Random, steps: int) -> list[int]:
    """The nanoseconds that each mask and its token took."""
    vocabulary, matcher, times = grammar.vocabulary, grammar.matcher(), []
    bitmask = handrail.allocate_bitmask(1, vocabulary.size)
    quote = '"' * (grammar.constraint.kind == "json_schema")
    for token in vocabulary.encode(quote + " ".join(rng.sample(SENTENCES, 8)))[:steps]:
        start = time.thread_time_ns()
        matcher.fill_bitmask(bitmask)
        accepted = matcher.accept_token(token)
        times.append(time.thread_time_ns() - start)
        if not accepted:
            options = np.flatnonzero(np.unpackbits(bitmask.view(np.uint8), bitorder="little"))
            assert matcher.accept_token(options[rng.randrange(len(options))])
        if matcher.is_terminated:
            break
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=100, help="tokens for each pattern")
    parser.add_argument("--only", default="", help="text that a pattern's template must hold")
    args = parser.parse_args()
    encoding = encoding_of()
    vocabulary = handrail.Vocabulary.from_tiktoken(encoding, stop_token(encoding))
    compiler = handrail.Compiler(vocabulary)
    times: dict[str, list[int]] = defaultdict(list)
    failures = 0
    for number in range(args.count):
        rng = random.Random(number)
        template, constraint = make(rng)
        try:
            if args.only in template:
                times[template] += walk(compiler.compile(constraint), rng, args.steps)
        except (handrail.GrammarError, handrail.MatcherError) as error:
            failures += isinstance(error, handrail.MatcherError)
            print(f"{number} {constraint.source}: {type(error).__name__}: {error}", flush=True)
    rows = [*sorted(times.items()), ("all", [each for row in times.values() for each in row])]
    print(f"{'':40} {'masks':>8} {'mean µs':>9} {'median':>9} {'worst':>9}")
    for name, row in rows:
        figures = (statistics.fmean(row), statistics.median(row), max(row)) if row else ()
        print(f"{name:40} {len(row):8}", *(f"{figure / 1000:9.0f}" for figure in figures))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
