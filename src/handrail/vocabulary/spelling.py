"""Which texts a set of tokens can spell."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from handrail.errors import VocabularyError

_UTF8_BYTES = frozenset([*range(0xC0), *range(0xC2, 0xF5)])
_CONTINUATION_BYTES = frozenset(bytes([byte]) for byte in range(0x80, 0xC0))

# Code point ranges whose UTF-8 forms have one length, less the surrogates.
_UTF8_RANGES = ((0, 0x7F), (0x80, 0x7FF), (0x800, 0xD7FF), (0xE000, 0xFFFF), (0x10000, 0x10FFFF))


def split_longest_first(data: bytes, ids: Mapping[bytes, int], longest: int) -> list[int]:
    """Takes the longest token at each place, backing up where the rest cannot be spelled."""
    cuts = [0]
    dead_ends: set[int] = set()
    while cuts and cuts[-1] < len(data):
        start = cuts[-1]
        for end in range(min(len(data), start + longest), start, -1):
            if end not in dead_ends and data[start:end] in ids:
                cuts.append(end)
                break
        else:
            dead_ends.add(cuts.pop())
    if not cuts:
        at = max(dead_ends)
        raise VocabularyError(f"no token can supply the byte 0x{data[at]:02x} at offset {at}")
    return [ids[data[start:end]] for start, end in pairwise(cuts)]


def unspellable_ranges(tokens: Sequence[bytes]) -> tuple[tuple[int, int], ...]:
    """The code points whose UTF-8 form is no sequence of `tokens`, as sorted inclusive ranges."""
    if {token[0] for token in tokens if len(token) == 1} >= _UTF8_BYTES:
        return ()
    short = {token for token in tokens if 0 < len(token) <= 4}
    prefixes = {token[:end] for token in short for end in range(1, len(token))}
    any_tail = short >= _CONTINUATION_BYTES

    def gaps(low: int, high: int, depth: int, begun: set[bytes]) -> Iterator[tuple[int, int]]:
        """`low` to `high` share `depth` bytes; `begun` holds each way to be inside a token."""
        left = len(chr(low).encode()) - depth
        if b"" in begun and (left == 0 or (depth > 0 and any_tail)):
            return
        if left == 0 or not begun:
            yield low, high
            return
        step = 64 ** (left - 1)
        for block in range(low - low % step, high + 1, step):
            first = max(block, low)
            byte = chr(first).encode()[depth : depth + 1]
            grown = {part + byte for part in begun}
            after = (grown & prefixes) | ({b""} if grown & short else set())
            yield from gaps(first, min(block + step - 1, high), depth + 1, after)

    merged: list[tuple[int, int]] = []
    for start, end in _UTF8_RANGES:
        for low, high in gaps(start, end, 0, {b""}):
            if merged and merged[-1][1] + 1 == low:
                low = merged.pop()[0]
            merged.append((low, high))
    return tuple(merged)
