# cython: language_level=3
"""Frees a large cache a piece at a time, since freeing it at once would stall one mask.

Each operation that may add to the caches first frees one piece, which takes about 0.2 ms.
"""

from collections.abc import Iterator
from typing import Any

import cython

MANY = 16_384  # objects; fewer are freed at once
PIECE = 1024  # objects
MOST_WAITING = cython.declare(cython.Py_ssize_t, 8)  # past so many caches, memory comes first

_waiting = cython.declare(list, [])


def release_later(pieces: Iterator[None]) -> cython.int:
    """Each step of `pieces` frees one. Caches are freed in the order in which they come here."""
    _waiting.append(pieces)
    return 0


def release_some() -> cython.int:
    while _waiting:
        pieces = _waiting.pop(0)  # freeing can run any code, and so come back here
        if next(pieces, True) is None:
            _waiting.insert(0, pieces)
            if len(_waiting) <= MOST_WAITING:
                break
    return 0


def in_pieces(items: list, size: int = PIECE) -> Iterator[list[Any]]:
    """Empties a list from its end. Each piece is freed when the caller is done with it."""
    while items:
        piece = items[-size:]
        del items[-size:]
        yield piece
        piece.clear()


def emptying(items: list, size: int = PIECE) -> Iterator[None]:
    for _ in in_pieces(items, size):
        yield


def popping(entries: dict) -> Iterator[None]:
    while entries:
        for _ in range(min(len(entries), PIECE)):
            entries.popitem()
        yield
