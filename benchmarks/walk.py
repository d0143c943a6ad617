"""Generate by picking allowed tokens at random, and let a validator judge the result.

    python benchmarks/walk.py handrail llguidance --data PATH --limit 400

Finds what labelled instances miss: output that breaks the schema, and dead ends
(a state in which no token is allowed and the text may not stop). Counts schemas.
Formats are checked too.
With --tight, each of Handrail's walks has a token budget, at or a little above the least.
"""

import json
import math
import random
from collections import Counter
from functools import partial
from typing import Any, NoReturn

import jsonschema_rs
import numpy as np
from corpus import corpus_parser, load, print_table
from engines import Engine
from harness import Record, first_mask, run
from vocabularies import encoding_of

WALKS, MAX_TOKENS, TEXT_TOKENS = 4, 400, 128_000
FAULTS = ("invalid output", "repeated key", "dead end", "over budget")
OUTCOMES = ("sound", "refused", "unjudged", *FAULTS, "timeout", "crash")

encoding = encoding_of()
CLOSERS = [encoding.encode_single_token(c) for c in '"}],']
SPACES = [t for t in range(TEXT_TOKENS) if encoding.decode_single_token_bytes(t).isspace()]


class RepeatedKeyError(Exception):
    pass


def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise RepeatedKeyError
    return dict(pairs)


def finite(text: str) -> float:
    if not math.isfinite(float(text)) or len(text) > 15:
        raise OverflowError("a double cannot hold this number exactly")
    return float(text)


def never_fetch(uri: str) -> NoReturn:
    raise LookupError(uri)


def pick(engine: Engine, rng: random.Random) -> int | None:
    """An allowed token, leaning towards closers and single bytes so that walks end."""
    allowed = np.unpackbits(engine.row.view(np.uint8), bitorder="little")[:TEXT_TOKENS].view(bool)
    closers = [token for token in CLOSERS if allowed[token]]
    if closers and rng.random() < 0.5:
        return rng.choice(closers)
    spaces = [token for token in SPACES if allowed[token]]
    allowed[spaces] = False
    pool = np.flatnonzero(allowed[:256]) if rng.random() < 0.7 else ()
    pool = pool if len(pool) else np.flatnonzero(allowed)
    pool = pool if len(pool) else spaces
    return int(rng.choice(pool)) if len(pool) else None


def tight_budget(grammar: Any, rng: random.Random) -> int:
    try:
        grammar.matcher(token_budget=0)
    except ValueError as refusal:
        return refusal.sufficient + rng.choice([0, rng.randint(1, 10), rng.randint(10, 40)])
    raise AssertionError("a budget of nothing was accepted")


def walk(engine: Engine, grammar: Any, validator: Any, rng: random.Random, tight: bool) -> Record:
    options = {"token_budget": tight_budget(grammar, rng)} if tight else {}
    fill, accept, may_stop = engine.start(grammar, **options)
    tokens: list[int] = []
    while len(tokens) < options.get("token_budget", MAX_TOKENS):
        fill()
        token = pick(engine, rng)
        if may_stop() and (token is None or rng.random() < 0.6):
            break
        if token is None:
            return {"outcome": "dead end", "detail": encoding.decode(tokens)}
        accept(token)
        tokens.append(token)
    else:
        return {
            "outcome": "over budget" if tight else "unjudged",
            "detail": encoding.decode(tokens),
        }
    text = encoding.decode_bytes(tokens)
    try:
        value = json.loads(text.decode(), object_pairs_hook=distinct, parse_float=finite)
        outcome = "sound" if validator.is_valid(value) else "invalid output"
    except RepeatedKeyError:
        outcome = "repeated key"
    except OverflowError:
        outcome = "unjudged"
    except ValueError:  # not JSON, not UTF-8, or a lone surrogate
        outcome = "invalid output"
    return {"outcome": outcome, "detail": text.decode(errors="replace")}


def explore(engine: Engine, case: Record, tight: bool) -> Record:
    try:
        validator = jsonschema_rs.validator_for(
            json.loads(case["schema"]), validate_formats=True, retriever=never_fetch
        )
    except Exception:
        return {"outcome": "unjudged"}
    try:
        grammar = first_mask(engine, "json_schema", case["schema"])[0]
    except Exception:
        return {"outcome": "refused"}
    rng = random.Random(case["name"])
    records = []
    for _ in range(WALKS):
        try:
            records.append(walk(engine, grammar, validator, rng, tight))
        except Exception as error:
            records.append({"outcome": "dead end", "detail": repr(error)})
    worst_first = (*FAULTS, "sound", "unjudged")
    return min(records, key=lambda record: worst_first.index(record["outcome"]))


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--tight", action="store_true", help="walk under tight token budgets")
    args = parser.parse_args()
    cases = load(args.data, args.limit, args.held_out)
    table = {}
    for name in args.engines:
        records = run(name, partial(explore, tight=args.tight), cases, args.timeout)[0]
        counts = Counter(record["outcome"] for record in records)
        table[name] = {outcome: counts[outcome] for outcome in OUTCOMES}
        for case, record in zip(cases, records, strict=True):
            if args.failures and record["outcome"] in FAULTS:
                print(name, case["name"], record["outcome"], ascii(record["detail"][-200:]))
    print_table(table, args.json)


if __name__ == "__main__":
    main()
