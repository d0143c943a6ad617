# cython: language_level=3
"""What must come next, as bytes."""

import cython

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.lexemes import DEAD, GREEDY, State, step
    from handrail.grammar.terms import Distinct, Tokens, Words, first_with
    from handrail.parsing.closure import resolved
    from handrail.parsing.stacks import Arena, Stack
    from handrail.parsing.stepping import after_text, is_taken

MOST_BYTES = 1024  # in one answer; ask again for more


def first_bytes(arena: Arena, stack: Stack, enough: cython.int) -> set:
    """The bytes that can come next, or at least `enough` of them.

    A lexeme's own automaton usually answers. A byte is tried on the whole head only if it may leave
    a greedy lexeme, or could finish a word that is taken.
    """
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


def token_heads(arena: Arena, stack: Stack) -> list:
    """The heads that wait for a whole token."""
    return [head for head in resolved(arena, stack).heads if isinstance(head.term, Tokens)]


def forced_text(arena: Arena, stack: Stack) -> tuple:
    """The bytes that are the only way on, and the stack after them."""
    text = bytearray()
    while len(text) < MOST_BYTES and not resolved(arena, stack).accepting:
        following = first_bytes(arena, stack, 2)
        if len(following) != 1 or token_heads(arena, stack):
            break
        text.extend(following)
        stack = after_text(arena, stack, bytes(following))
    return bytes(text), stack
