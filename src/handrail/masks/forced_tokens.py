# cython: language_level=3
"""Turns the text that must come next into the tokens that the tokenizer would give it."""

import cython

if not cython.compiled:
    from handrail.grammar.terms import Tokens
    from handrail.masks.tokenization import Tokenization
    from handrail.masks.walk import can_extend
    from handrail.parsing.closure import resolved
    from handrail.parsing.forcing import first_bytes, forced_text, token_heads
    from handrail.parsing.stacks import Arena, Stack
    from handrail.parsing.stepping import after_text

MOST_TOKENS = 1024  # in one answer; ask again for more
HELD_BACK = 4  # at most this many last tokens could merge with what follows


@cython.cfunc
def _forced_marker(tokenization: Tokenization, arena: Arena, stack: Stack) -> cython.int:
    """The whole token that must come next, or -1. Its name as text may be the other choice."""
    ids: set[int] = set()
    head: Stack
    for head in token_heads(arena, stack):
        if cython.cast(Tokens, head.term).negate:
            return -1
        ids |= cython.cast(Tokens, head.term).ids
    if len(ids) != 1 or resolved(arena, stack).accepting:
        return -1
    token = ids.pop()
    if first_bytes(arena, stack, 1):
        name: bytes = tokenization.vocabulary.decode([token], specials=True)
        byte: cython.uchar
        for byte in name:
            if first_bytes(arena, stack, 2) != {byte} or resolved(arena, stack).accepting:
                return -1
            stack = after_text(arena, stack, bytes((byte,)))
    return token


@cython.cfunc
def _split(tokenization: Tokenization, text: bytes, before: bytes) -> list:
    """Split as the tokenizer would, in the context of the token before if that stays whole."""
    for context in (before, b"") if before else (b"",):
        try:
            ids = tokenization.vocabulary.encode((context + text).decode())
        except ValueError:  # it begins or ends inside a character, or cannot be spelled
            continue
        if not context:
            return ids
        if tokenization.texts[ids[0]] == context:
            return ids[1:]
    return tokenization.trie.split(text, frozenset()) or []


def forced_ids(
    tokenization: Tokenization, arena: Arena, stack: Stack, previous: cython.int
) -> list:
    """The tokens that must come next, after the token `previous` (or -1).

    The last few are held back if a longer token could begin with them and go on into what follows:
    forcing them would make the model continue from a split that it never saw in training.
    """
    forced: list[int] = []
    end: Stack
    while len(forced) < MOST_TOKENS:
        text, end = forced_text(arena, stack)
        before = tokenization.texts[previous] if previous >= 0 else b""
        ids: list[int] = _split(tokenization, text, before) if text else []
        whole: cython.bint = bool(ids) or not text
        marker: cython.int = _forced_marker(tokenization, arena, end) if whole else -1
        if marker >= 0:
            ids.append(marker)
        else:
            tail: bytes = b""
            keep: cython.int = len(ids)
            for count in range(1, min(HELD_BACK, len(ids)) + 1):
                tail = tokenization.texts[ids[-count]] + tail
                if can_extend(tokenization, arena, end, tail):
                    keep = len(ids) - count
            del ids[keep:]
        for previous in ids:
            stack = tokenization.after(arena, stack, previous)
            if stack is arena.dead:  # a limit on tokens has cut in
                return forced
            forced.append(previous)
        if marker < 0:
            break
    return forced
