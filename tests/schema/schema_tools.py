"""Byte-level matching of JSON Schema grammars, and random walks through them."""

import json
from decimal import Decimal

import handrail

STOP = 256
BYTES = handrail.Vocabulary([bytes([byte]) for byte in range(256)] + [None], stop_token_ids=[STOP])
COMPILER = handrail.Compiler(BYTES)

_LIKELY = frozenset(b'"{}[],:abcd012-.tfn')


def accepts_text(grammar, text):
    matcher = grammar.matcher()
    return matcher.accept_text(text) and matcher.is_complete


def accepts(grammar, value):
    return accepts_text(grammar, json.dumps(value, ensure_ascii=False))


def _without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key repeats in {pairs}"
    return dict(pairs)


def parse(text, parse_float=Decimal):
    return json.loads(text, object_pairs_hook=_without_repeats, parse_float=parse_float)


def walk(grammar, rng, steps):
    """Takes random bytes, and then the matcher's own way out. Fails at a dead end."""
    matcher = grammar.matcher()
    text = b""
    for _ in range(steps):
        following = matcher.next_bytes()
        assert following or matcher.is_complete, f"a dead end after {text}"
        if not following or (matcher.is_complete and rng.random() < 0.4):
            break
        likely = [byte for byte in following if byte in _LIKELY]
        options = likely if likely and rng.random() < 0.97 else following
        byte = b'"' if b'"' in following and rng.random() < 0.35 else bytes([rng.choice(options)])
        assert matcher.accept_text(byte)
        text += byte
    ending = matcher.completion()
    assert not ending or matcher.accept_text(ending), f"{ending} does not follow {text}"
    assert matcher.is_complete
    return (text + ending).decode()
