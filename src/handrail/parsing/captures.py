"""Finds the text of each capture by reading the output again. Masks pay nothing for captures."""

from collections.abc import Callable, Sequence

from handrail.grammar.meter import spend
from handrail.grammar.terms import Term
from handrail.parsing.closure import resolved
from handrail.parsing.stacks import Arena, Stack
from handrail.parsing.stepping import after_text
from handrail.vocabulary import Vocabulary

AfterToken = Callable[[Arena, Stack, int], Stack]


def _pieces(
    vocabulary: Vocabulary, after_token: AfterToken, term: Term, inputs: Sequence[int | bytes]
) -> list[int | bytes]:
    """The inputs as single bytes, and as the tokens that the grammar takes whole."""
    pieces: list[int | bytes] = []
    arena = Arena()
    stack = arena.push(term, arena.bottom)
    for item in inputs:
        if item == b"":
            continue
        text = item if isinstance(item, bytes) else vocabulary.tokens[item]
        target = after_text(arena, stack, text) if text else arena.dead
        if target is arena.dead:
            assert isinstance(item, int)
            pieces.append(item)
            target = after_token(arena, stack, item)
        else:
            pieces += [bytes((byte,)) for byte in text]
        stack = target
    return pieces


def find_captures(
    vocabulary: Vocabulary, after_token: AfterToken, term: Term, inputs: Sequence[int | bytes]
) -> list[tuple[str, bytes]]:
    """Each capture that is part of some reading of the whole output, in the order of their ends.

    One pass notes every place where a capture could end. A note counts if the rest of the output
    can be read from there. Of captures with one name and one start, only the longest counts.
    """
    pieces = _pieces(vocabulary, after_token, term, inputs)

    def advance(stack: Stack, position: int) -> Stack:
        spend(10)
        piece = pieces[position]
        if isinstance(piece, bytes):
            return after_text(arena, stack, piece)
        return after_token(arena, stack, piece)

    arena = Arena()
    stack = arena.push(term, arena.bottom)
    endings = []
    for position in range(len(pieces) + 1):
        arena.captures, arena.position = [], position
        resolved(arena, stack)
        if position < len(pieces):
            stack = advance(stack, position)
        endings.append(arena.captures)
    arena.captures = None

    fates: dict[tuple[Stack, int], bool] = {}

    def survives(stack: Stack, position: int) -> bool:
        path = []
        while stack is not arena.dead and position < len(pieces) and (stack, position) not in fates:
            path.append((stack, position))
            stack, position = advance(stack, position), position + 1
        fate = fates.get((stack, position), stack is not arena.dead)
        fates.update(dict.fromkeys(path, fate))
        return fate

    ends: dict[tuple[str, int], int] = {}
    for position, ending in enumerate(endings):
        for marker, below in ending:
            if survives(below, position):
                ends.pop((marker.source.name, marker.start), None)
                ends[marker.source.name, marker.start] = position

    texts = [p if isinstance(p, bytes) else vocabulary.decode([p], specials=True) for p in pieces]
    return [(name, b"".join(texts[start:end])) for (name, start), end in ends.items()]
