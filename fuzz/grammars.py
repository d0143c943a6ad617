"""Fuzz targets for the grammar languages: compile, then walk at random."""

import json
import random
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np
import seeds
from jsonschema_rs import validator_for
from mutation import mutate_json, mutate_text

import handrail
from handrail.errors import WorkLimitError

PIECES = ['{"', '":', '",', '"}', "ab", "aa", "<f", "</", " a", "true", "12", "é", "\\u", "\n\n"]
TEXT = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in PIECES]
SPECIALS = {name: len(TEXT) + i for i, name in enumerate(["<|call|>", "<|end|>", "<|eos|>"])}
STOP = SPECIALS["<|eos|>"]
CLOSERS = set(b'"}],>)')
WALKS, STEPS = 3, 40


class BrokenPromiseError(Exception):
    """A grammar compiled, and then its matcher did not keep a promise."""


def require(condition: object, promise: str, output: object) -> None:
    if not condition:
        error = BrokenPromiseError(promise)
        error.add_note(f"after {output!a}")
        raise error


@cache
def compiler() -> handrail.Compiler:
    vocabulary = handrail.Vocabulary(TEXT, special_tokens=SPECIALS, stop_token_ids=[STOP])
    return handrail.Compiler(vocabulary)


def walk(grammar: Any, rng: random.Random, budget: int | None = None) -> bytes | None:
    """One random output, if it ends in time. Checks each mask on the way."""
    vocabulary = grammar.vocabulary
    matcher = grammar.matcher(token_budget=budget)
    bitmask = handrail.allocate_bitmask(1, vocabulary.size)
    ids: list[int] = []
    for _ in range(budget or STEPS):
        matcher.fill_bitmask(bitmask, 0)
        bits = np.unpackbits(bitmask.view(np.uint8), bitorder="little")
        options = np.flatnonzero(bits).tolist()
        require(options, "dead end", vocabulary.decode(ids, specials=True))
        probe = rng.randrange(STOP)
        agrees = budget or matcher.validate_tokens([probe]) == bits[probe]
        require(agrees, "the mask and validate_tokens differ", [*ids, probe])
        closers = sorted(CLOSERS.intersection(options))
        token = rng.choice(closers if closers and rng.random() < 0.4 else options)
        if STOP in options and rng.random() < 0.3:
            token = STOP
        require(matcher.accept_token(token), "an allowed token was refused", [*ids, token])
        if token == STOP:
            return vocabulary.decode(ids)
        ids.append(token)
    return None


def walk_within_budget(grammar: Any, rng: random.Random) -> None:
    """A budget that the matcher takes is one in which every walk ends."""
    budget = rng.randint(1, STEPS)
    try:
        grammar.matcher(token_budget=budget)
    except handrail.BudgetError:
        return
    require(walk(grammar, rng, budget) is not None, "the token budget was overrun", budget)


def _exact(number: str) -> float | int:
    if len(number) > 15 or not 1e-300 < abs(float(number) or 1) < 1e15:
        raise OverflowError
    return json.loads(number)


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError(uri)


def is_valid(schema: str, output: str) -> bool:
    """An independent verdict, which is True where the validator cannot judge."""
    try:
        value = json.loads(output, parse_float=_exact, parse_int=_exact)
    except OverflowError:
        return True
    if re.search(r'"pattern": "[^"]*[{\\]', schema):
        return True  # it has its own dialect
    if "draft-04" in schema:
        return True  # it ignores the keywords of later drafts, which Handrail enforces
    try:
        parsed = json.loads(schema)
        validator = validator_for(parsed, validate_formats=True, retriever=_never_fetch)
    except Exception:
        return True
    return validator.is_valid(value)


def check_grammar(case: dict[str, Any], rng: random.Random) -> str:
    try:
        grammar = getattr(compiler(), case["kind"])(case["source"], **case.get("options", {}))
    except handrail.GrammarError:
        return "refused"
    try:
        for _ in range(WALKS):
            output = walk(grammar, rng)
            if output is not None and case["kind"] == "json_schema":
                require(is_valid(case["source"], output.decode()), "invalid output", output)
        walk_within_budget(grammar, rng)
    except (handrail.MatcherError, WorkLimitError):
        return "past runaway_work"
    if rng.random() < 0.1:
        str(grammar)
    return "walked"


def _mutated(mutate: Callable[..., Any], donors: Sequence[Any], rng: random.Random) -> Any:
    value = rng.choice(donors)
    for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 5, 8])):
        value = mutate(value, donors, rng)
    return value


def text_case(kind: str, donors: Sequence[str], rng: random.Random) -> dict[str, Any]:
    return {"kind": kind, "source": _mutated(mutate_text, donors, rng)}


def json_case(kind: str, donors: Sequence[Any], rng: random.Random) -> dict[str, Any]:
    source = json.dumps(_mutated(mutate_json, donors, rng))
    if rng.random() < 0.03:
        source = mutate_text(source, [source], rng)
    options = {
        "extra_keys": rng.random() < 0.5,
        "any_order": rng.random() < 0.3,
        "whitespace": rng.choice(["flexible", "compact", "spaced"]),
    }
    return {"kind": kind, "source": source, "options": options}


def ecma_case(rng: random.Random) -> dict[str, Any]:
    schema = {"type": "string", "pattern": _mutated(mutate_text, seeds.PATTERNS, rng)}
    return {"kind": "json_schema", "source": json.dumps(schema)}
