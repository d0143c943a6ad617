# cython: language_level=3
"""What must come next, as bytes and as tokens."""

import cython

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.lexemes import DEAD, GREEDY, State, step
    from handrail.grammar.terms import Distinct, Tokens, Words, first_with
    from handrail.masks.walk import Tokenization, can_extend
    from handrail.parsing.closure import resolved
    from handrail.parsing.stacks import Arena, Stack
    from handrail.parsing.stepping import after_text, is_taken

MOST_BYTES = 1024  # in one answer; ask again for more
MOST_TOKENS = 1024
HELD_BACK = 4  # at most this many last tokens could merge with what follows


def first_bytes(arena: Arena, stack: Stack, enough: cython.int) -> set:
    """The bytes that can come next, or at least `enough` of them."""
    found: set[int] = set()
    head: Stack
    state: State
    byte: cython.int
    low: cython.int
    for head in resolved(arena, stack).heads:
        if isinstance(head.term, Words):
            words: list[bytes] = cython.cast(Words, head.term).words
            low = head.low + is_taken(words, head.low, head.high, head.depth)
            while low < head.high and len(found) < enough:
                byte = words[low][head.depth]
                found.add(byte)
                low = first_with(words, low, head.high, head.depth, byte + 1)
        elif not isinstance(head.term, Tokens):
            fresh: cython.bint = isinstance(head.term, Distinct)
            state = cython.cast(Distinct, head.term).state if fresh else head.state
            leaves: cython.bint = state.accepting and state.encoding == GREEDY
            spend(5)
            for byte in range(256):
                if len(found) >= enough:
                    break
                if step(state, byte) is DEAD:
                    if not leaves or after_text(arena, head, bytes((byte,))) is arena.dead:
                        continue
                elif fresh and after_text(arena, head, bytes((byte,))) is arena.dead:
                    continue
                found.add(byte)
    return found


@cython.cfunc
def _token_heads(arena: Arena, stack: Stack) -> list:
    return [head for head in resolved(arena, stack).heads if isinstance(head.term, Tokens)]


def forced_text(arena: Arena, stack: Stack) -> tuple:
    """The bytes that are the only way on, and the stack after them."""
    text = bytearray()
    while len(text) < MOST_BYTES and not resolved(arena, stack).accepting:
        following = first_bytes(arena, stack, 2)
        if len(following) != 1 or _token_heads(arena, stack):
            break
        text.extend(following)
        stack = after_text(arena, stack, bytes(following))
    return bytes(text), stack


@cython.cfunc
def _forced_marker(tokenization: Tokenization, arena: Arena, stack: Stack) -> cython.int:
    """The token that alone can come next, if only its own name spelled out could stand for it."""
    ids: set[int] = set()
    head: Stack
    for head in _token_heads(arena, stack):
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
    """`previous` is the last token taken, or -1."""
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
