"""Walk generated everyday patterns over text that suits them, and report failures and mask times.

    python benchmarks/patterns.py --count 2000
    python benchmarks/patterns.py --count 2000 --set forms

The `prose` patterns ask for words, sentences, lines and banned words. The `forms` ask for
addresses, rows, names and passwords, or overlap and look around in awkward ways. All have counts
and length bounds, and half are a schema's `pattern`. Each follows its text as far as it allows, and
goes on at random. One compiler serves them all, on the Llama 3 vocabulary. Times are of this
thread's CPU.
"""

import argparse
import json
import random
import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from vocabularies import encoding_of, stop_token

import handrail

ROOT = Path(__file__).parents[1]
PROSE = re.sub(r"[^\w.,\n]+", " ", (ROOT / "LICENSE").read_text("utf-8"))
SENTENCES = [" ".join(text.split()) + "." for text in re.findall(r"[A-Z][^.]{30,}", PROSE)]
WORDS = re.findall(r"\b[a-z]{3,}\b", PROSE)
BANNED = re.findall(
    r"\w+", "sorry apologize delve unfortunately maybe cannot password error the very AI idiot"
)

# `N` stands for a count, `L` for a length, `W` for a few banned words and `V` for many.
# fmt: off
SETS = {
    "prose": {
        "words": [
            r"(\w+\s*)N", r"(\S+\s*)N", r"(\w+[.,]? ?)N", r"\w+( \w+)N", r"\S+(\s+\S+)N",
            r"([A-Za-z]+[ ,.]*)N", r"(?=.L$)(\w+\W*)N", r"(\b\w+\b\W*)N",
        ],
        "sentences": [
            r"([A-Z][^.!?]*[.!?] ?)N", r"([^.!?]+[.!?]\s*)N", r"((\w+,? ?){3,30}\. ?)N",
        ],
        "lines": [r"(.*\n)N", r"([^\n]+\n?)N", r"(.{1,80}\n?)N", r"(- [^\n]{1,120}\n)N"],
        "banned": [r"(?:(?!\bW\b).)L", r"(?:(?!W).)L", r"(?!.*W).L", r"(?!.*\bW\b)(\S+\s*)N"],
    },
    "forms": {
        "emails": [
            r"([\w.+-]{1,64}@([\w-]{1,63}\.){1,8}\w{2,24}(, )?)N",
            r"(?=.L$)(?=.{1,64}@)[\w.-]+@(?!-)([\w-]{1,63}(?<!-)\.)+[a-z]{2,}",
            r"(?!.{255})(?!.*\.\.)(\S+@\S+\.\S+\s*)N",
            r".*\w{1,30}@\w{2,30}\.\w{2,6}.*",
        ],
        "links": [
            r"https?://([\w-]{1,63}\.){1,5}[a-z]{2,10}(/[\w.%-]{0,40})N(\?\S{0,200})?",
            r".*https?://(www\.)?[-\w@:%.+~#=]{1,256}\.[a-z]{2,6}\b[-\w@:%+.~#?&/=]*.*",
            r"(?=.L$)(\w+://)?((?!-)[a-z0-9-]{1,63}(?<!-)\.?){1,10}(/\S*)N",
        ],
        "rows": [
            r'(("[^"]*"|[^,\n]*)(,("[^"]*"|[^,\n]*)){2,12}\n)N',
            r"(([^,\n]{0,30},){3}[^,\n]{1,30}\n?)N",
            r"((.*?,){3}.*\n?)N",
            r"(\s*[\w ]{1,20}\s*[,\n]?)N",
        ],
        "words": [
            r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[^\w\s]).L",
            r"(?!\s)(?!.*\s\s).L(?<!\s)",
            r"(\w{1,15}[ ,.]{0,2})N",
            r"(?:(?!\bW\b)\w+|\w+\s|\W)N",
            r"(?:(?!W)\S+\s*|(?<=\s)\d+|\s+(?=\w))N",
            r"(?:\b(?!W\b)\w{1,20}\b[\s,.]*)N",
            r"(?:(?!.{0,20}W)\S+\s?)N",
            r"(?=.*\bW\b)(?=.*\bW\b)(\S+\s*)N",
            r"(?=(\S+\s*)N$)([^.]{5,200}\.\s?){1,10}",
            r".*[aeiou].{20}",
        ],
        "banned": [r"(?!.*\bV\b).L", r"(?:(?!V)[\s\S])L", r"(?i:(?!.*\bV\b))(\S+\s*)N"],
    },
}
# fmt: on


def _joined(rng: random.Random, item: str, separator: str) -> str:
    return separator.join(item.format(*rng.sample(WORDS, 4)) for _ in range(20))


TEXTS: dict[str, Callable[[random.Random], str]] = defaultdict(
    lambda: lambda rng: " ".join(rng.sample(SENTENCES, 8)),
    emails=lambda rng: _joined(rng, "{}.{}@{}.{}.com", ", "),
    links=lambda rng: "https://www.example.org/" + _joined(rng, "{}-{}", "/"),
    rows=lambda rng: _joined(rng, "{} {},{},42,{}", "\n"),
)


def make(
    rng: random.Random, families: dict[str, list[str]]
) -> tuple[str, handrail.Constraint, str]:
    """A template's name, a constraint made from it, and a text for it to follow."""
    family = rng.choice(list(families))
    most = rng.randint(3, 200 if family in ("words", "banned") else 20)
    values = {
        "N": f"{{{rng.choice([1, 1, rng.randint(0, min(most, 10))])},{most}}}",
        "L": f"{{{rng.choice([1, 1, 20])},{rng.randint(40, 600)}}}",
        "W": f"(?:{'|'.join(rng.sample(BANNED, rng.choice([1, 1, 3])))})",
        "V": f"(?:{'|'.join(sorted(set(WORDS))[most % 7 :: 12])})",
    }
    template = rng.choice(families[family])
    pattern = re.sub(r"(?<!\\)[NLWV]", lambda match: values[match[0]], template)
    if rng.random() < 0.5:
        return template, handrail.Constraint.regex(pattern), TEXTS[family](rng)
    schema: dict[str, Any] = {"type": "string", "pattern": f"^{pattern}$"}
    if rng.random() < 0.6:
        schema |= {"minLength": rng.choice([0, 0, 10, 50]), "maxLength": rng.randint(100, 1000)}
    text = json.dumps(TEXTS[family](rng))
    return template + " in JSON", handrail.Constraint.json_schema(schema), text


def walk(grammar: handrail.Grammar, text: str, rng: random.Random, steps: int) -> list[int]:
    """The nanoseconds that each mask and its token took."""
    vocabulary, matcher, times = grammar.vocabulary, grammar.matcher(), []
    bitmask = handrail.allocate_bitmask(1, vocabulary.size)
    for token in vocabulary.encode(text)[:steps]:
        start = time.thread_time_ns()
        matcher.fill_bitmask(bitmask)
        accepted = matcher.accept_token(token)
        times.append(time.thread_time_ns() - start)
        if not accepted:
            bits = np.unpackbits(bitmask.view(np.uint8), bitorder="little").view(bool)
            options = np.flatnonzero(bits)
            assert matcher.accept_token(options[rng.randrange(len(options))])
        if matcher.is_terminated:
            break
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--set", choices=SETS, default="prose")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=100, help="tokens for each pattern")
    parser.add_argument("--only", default="", help="text that a pattern's template must hold")
    args = parser.parse_args()
    encoding = encoding_of()
    vocabulary = handrail.Vocabulary.from_tiktoken(encoding, stop_token(encoding))
    compiler = handrail.Compiler(vocabulary)
    times: dict[str, list[int]] = defaultdict(list)
    refused = failed = 0
    for number in range(args.count):
        rng = random.Random(number)
        template, constraint, text = make(rng, SETS[args.set])
        try:
            if args.only in template:
                times[template] += walk(compiler.compile(constraint), text, rng, args.steps)
        except (handrail.GrammarError, handrail.MatcherError) as error:
            refused += isinstance(error, handrail.GrammarError)
            failed += isinstance(error, handrail.MatcherError)
            print(f"{number} {constraint.source}: {type(error).__name__}: {error}", flush=True)
    rows = [*sorted(times.items()), ("all", [each for row in times.values() for each in row])]
    print(f"{'masks':>8} {'mean µs':>9} {'median':>9} {'worst':>9}")
    for name, row in rows:
        figures = (statistics.fmean(row), statistics.median(row), max(row)) if row else (0, 0, 0)
        print(f"{len(row):8}", *(f"{figure / 1000:9.0f}" for figure in figures), "", name)
    print(f"{refused} refused, {failed} failed after compiling")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
