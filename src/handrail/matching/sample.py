"""Random texts that a grammar allows, weighted so that people can read them."""

import json
import random
import string

from handrail.matching.compiler import Grammar
from handrail.matching.constraint import StructuralTag
from handrail.matching.explain import allowed_markers
from handrail.matching.matcher import Matcher

DEFAULT_LENGTH = 300

_LEAVING_CHANCE = 0.15
_MARKER_CHANCE = 0.3
_PUNCTUATION = frozenset(string.punctuation.encode()) - {ord("\\")}
_FEW_MARKS = 12
_WEIGHTS = {
    **dict.fromkeys((string.ascii_lowercase + string.digits).encode(), 1.0),
    **dict.fromkeys(string.ascii_uppercase.encode() + b" ", 0.3),
    ord("\n"): 0.02,
}
_RARE = 1e-6


def sample(grammar: Grammar, seed: int | None = None, length: int = DEFAULT_LENGTH) -> str:
    """A random complete text. Past `length` bytes, it takes a short way to the end."""
    rng = random.Random(seed)
    matcher, vocabulary = grammar.matcher(), grammar.vocabulary
    openings = _openings(grammar)
    output = bytearray()
    while len(output) < length and not matcher.is_terminated:
        if output and matcher.is_complete and rng.random() < _LEAVING_CHANCE:
            break
        following = matcher.next_bytes()
        markers = allowed_markers(matcher, vocabulary) if vocabulary.special_tokens else []
        if markers and (not following or rng.random() < _MARKER_CHANCE):
            marker = rng.choice(markers)
            matcher.accept_token(marker)
            output += vocabulary.decode([marker], specials=True)
        elif following:
            chance = _LEAVING_CHANCE * (1 + bool(openings))
            leaves = _is_free_text(following) and rng.random() < chance
            way_out = (_open_tag(matcher, openings, rng) or _close(matcher)) if leaves else b""
            output += way_out or _step(matcher, following, rng)
        else:
            break
    return (output + matcher.completion()).decode(errors="replace")


def _is_free_text(following: bytes) -> bool:
    return len(_PUNCTUATION.intersection(following)) > _FEW_MARKS


def _step(matcher: Matcher, following: bytes, rng: random.Random) -> bytes:
    mark = 0.03 if _is_free_text(following) else 3.0
    weights = [mark if byte in _PUNCTUATION else _WEIGHTS.get(byte, _RARE) for byte in following]
    byte = bytes(rng.choices(following, weights))
    matcher.accept_text(byte)
    return byte


def _openings(grammar: Grammar) -> list[bytes]:
    """The texts that begin a structural tag's tags."""
    found: list[object] = []
    if isinstance(grammar.constraint, StructuralTag):
        source = grammar.constraint.source.encode()  # as bytes, it may have a BOM
        json.loads(source, object_hook=lambda fields: found.append(fields.get("begin")))
    return [text.encode() for text in found if isinstance(text, str)]


def _open_tag(matcher: Matcher, openings: list[bytes], rng: random.Random) -> bytes:
    """Takes an opening that ends free text, which chance would never spell."""
    if not openings or not matcher.accept_text(opening := rng.choice(openings)):
        return b""
    if _is_free_text(matcher.next_bytes()):
        matcher.rollback()
        return b""
    return opening


def _close(matcher: Matcher) -> bytes:
    """Takes the quote or marker that ends free text, which chance seldom finds."""
    way = matcher.completion()
    if way[:1].isalnum():
        return b""
    taken = 0
    while taken < len(way) and matcher.accept_text(way[taken : taken + 1]):
        taken += 1
        if not _is_free_text(matcher.next_bytes()):
            break
    return way[:taken]
