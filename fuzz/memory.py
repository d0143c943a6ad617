"""Show that the library's memory stays flat over many distinct schemas and patterns.

    python fuzz/memory.py --count 100000

Each constraint is new, and is compiled and then walked. The caches fill first, so the test is on
the rest: the peak over the last third must be within --slack of the peak until then.
"""

import argparse
import random
import resource
import string
import sys

from grammars import SPECIALS, STOP, TEXT, walk

import handrail
from handrail import Constraint
from handrail.limits import MIB, Limits


def word(rng: random.Random) -> str:
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9)))


def pattern(rng: random.Random) -> str:
    low, count = rng.randrange(0x100, 0x3000), rng.randint(1, 400)
    return f"({word(rng)}|[{chr(low)}-{chr(low + count)}]){{1,{count}}}-\\d+{word(rng)}"


def schema(rng: random.Random) -> dict:
    values = [
        {"type": "string", "pattern": f"^{pattern(rng)}$"},
        {"type": "string", "maxLength": rng.randrange(10**6)},
        {"type": "number", "minimum": rng.random(), "maximum": rng.randint(2, 10**9)},
        {"type": "array", "items": {"enum": [word(rng), word(rng)]}, "uniqueItems": True},
    ]
    properties = {word(rng): value for value in rng.sample(values, 3)}
    return {"type": "object", "properties": properties, "required": list(properties)[:2]}


def peak_megabytes() -> float:
    unit = MIB if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--cache-mb", type=int, help="each cache's budget; smaller fills sooner")
    parser.add_argument("--slack", type=float, default=0.1, help="growth that counts as flat")
    args = parser.parse_args()

    caches = ("grammar_cache_bytes", "mask_cache_bytes", "term_cache_bytes")
    limits = Limits(**dict.fromkeys(caches, args.cache_mb * MIB)) if args.cache_mb else Limits()
    vocabulary = handrail.Vocabulary(TEXT, special_tokens=SPECIALS, stop_token_ids=[STOP])
    compiler, rng, peaks = handrail.Compiler(vocabulary, limits), random.Random(0), []
    for stage in range(12):
        done = args.count * (stage + 1) // 12
        for index in range(args.count * stage // 12, done):
            constraint = (
                Constraint.regex(pattern(rng)) if index % 2 else Constraint.json_schema(schema(rng))
            )
            if index % 4 < 2:
                compiler.compile(constraint)  # a grammar is cached on its second use
            walk(compiler.compile(constraint), rng)
        peaks.append(peak_megabytes())
        print(f"{done:9,} constraints {peaks[-1]:7.0f} MB peak", compiler.cache_info(), flush=True)
    growth = peaks[-1] / peaks[7] - 1
    print(f"{'flat' if growth <= args.slack else 'GROWING'}: {growth:+.1%} over the last third")
    sys.exit(growth > args.slack)


if __name__ == "__main__":
    main()
