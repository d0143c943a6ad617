"""A made-up vocabulary with every awkward kind of token, and a slow reference for masks."""

import random
from functools import cache
from types import SimpleNamespace

import numpy as np

import handrail
from handrail.masks.tokenization import Tokenization
from handrail.matching.matcher import new_matcher
from handrail.parsing.stacks import Arena
from handrail.vocabulary.trie import Trie

PIECES = [
    *'":,{}[]\\ \n-_.@/',
    *"abcx01Aéß語🙂\u2028",
    *("ab", "the", "ing", "12", "true", "null", "晴れ", "Qz", "\\n", "\\u00e9"),
    *('": ', '", "', '"}', "  ", "\\ud83d", "\\ude42"),
]


@cache
def awkward_vocabulary():
    rng = random.Random(0)
    tokens = [bytes([byte]) for byte in range(256)]
    for _ in range(900):
        text = "".join(rng.choices(PIECES, k=rng.randint(1, 5))).encode()
        cut = rng.random() < 0.2
        tokens.append(text[rng.randint(0, 1) : rng.randint(2, len(text) + 1)] if cut else text)
    for _ in range(500):
        word = "".join(rng.choices("abcdefghijklmnopqrstuvwxyzAB", k=rng.randint(2, 9)))
        tokens.append(rng.choice(["", " "]).encode() + word.encode())
    tokens += [b"a" * 36, b" " * 33, b'"a":1,"a"', b'a":1,"b"', b"\xed\xa0\x80", b"\xe0\x80"]
    names = {name: len(tokens) + i for i, name in enumerate(["<eos>", "<a>", "<b>"])}
    return handrail.Vocabulary(
        tokens, special_tokens=names, stop_token_ids=[names["<eos>"]], size=len(tokens) + 40
    )


def limited_to(steps):
    """Limits under which a mask or a token is given up after so many steps."""
    return handrail.Limits(mask_work=steps, runaway_work=steps)


def small_vocabulary(*texts):
    """These tokens, then every byte, `<eos>` and `<a>`."""
    tokens = [text.encode() for text in texts] + [bytes([byte]) for byte in range(256)]
    names = {"<eos>": len(tokens), "<a>": len(tokens) + 1}
    return handrail.Vocabulary(tokens, special_tokens=names, stop_token_ids=[len(tokens)])


@cache
def _tokenization(vocabulary):
    return Tokenization(vocabulary, Trie(vocabulary.tokens), 1 << 26)


def term_matcher(term, vocabulary, token_budget=None, arena=None):
    stops = vocabulary.stop_token_ids
    limits = handrail.Limits()
    grammar = SimpleNamespace(term=term, written=b"")
    arena = arena or Arena()
    return new_matcher(grammar, _tokenization(vocabulary), arena, limits, stops, token_budget)


def allowed(matcher, vocabulary):
    bitmask = handrail.allocate_bitmask(1, vocabulary.size)
    matcher.fill_bitmask(bitmask, 0)
    return set(np.flatnonzero(np.unpackbits(bitmask.view(np.uint8), bitorder="little")).tolist())


def allowed_slowly(matcher, vocabulary):
    """Tries each text token byte by byte, with no trie and no quotient."""
    found = set(vocabulary.stop_token_ids) if matcher.is_complete else set()
    for token, text in enumerate(vocabulary.tokens):
        read = 0
        while read < len(text) and matcher.accept_text(text[read : read + 1]):
            read += 1
        matcher.rollback(read)
        if text and read == len(text):
            found.add(token)
    return found


def random_tokens(matcher, vocabulary, rng, steps):
    """Walks at random, and yields the mask before each token."""
    for _ in range(steps):
        mask = allowed(matcher, vocabulary)
        assert mask, "a dead end"
        yield mask
        options = sorted(mask - set(vocabulary.stop_token_ids)) or sorted(mask)
        marks = [token for token in options if set(vocabulary.tokens[token]) & set(b'",:]}')]
        assert matcher.accept_token(rng.choice(marks if marks and rng.random() < 0.4 else options))
        if matcher.is_terminated:
            return


def matches(matcher, text):
    twin = matcher.fork()
    return twin.accept_text(text) and twin.is_complete
