"""States that cannot be paged, such as a recurrent layer's, kept by the tokens that led to them."""

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from handrail.runtime.cache.pages import PAGE_SIZE

_Key = tuple[Hashable, bytes]  # a cache scope, and a digest of tokens


@dataclass(eq=False)
class Snapshot:
    """A model's state after `length` tokens. It is never changed, so sequences can share it."""

    key: _Key
    length: int
    state: Any
    size: int
    parent: _Key | None  # the key of the snapshot that it was computed from
    is_checkpoint: bool
    last_pass: int


class Snapshots:
    """Keeps each running sequence's last two states, and as many checkpoints as `budget` holds.

    The state before a sequence's last pass is what a rewind starts from. A checkpoint is a state
    that others are likely to start from: one for each page, and wherever a sequence has branched.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._size = 0
        self._pass = 0
        self._by_key: OrderedDict[_Key, Snapshot] = OrderedDict()  # least recently used first
        self._lengths: Counter[int] = Counter()

    def begin_pass(self) -> None:
        """Trims to the budget, but spares what the last pass made, which the next one needs."""
        while self._size > self._budget:
            oldest = next(iter(self._by_key.values()))
            if oldest.last_pass == self._pass:
                break
            self._drop(oldest)
        self._pass += 1

    def longest(self, scope: Hashable, tokens: np.ndarray) -> Snapshot | None:
        """The snapshot of the longest prefix of `tokens`."""
        found = self._by_key.get((scope, hashlib.sha256(tokens.data).digest()))
        if found is None:
            digest, done = hashlib.sha256(), 0
            for length in sorted(n for n in self._lengths if n < len(tokens)):
                digest.update(tokens[done:length].data)
                found, done = self._by_key.get((scope, digest.digest()), found), length
        if found is not None:
            found.last_pass = self._pass
            self._by_key.move_to_end(found.key)
        return found

    def add(
        self,
        scope: Hashable,
        tokens: np.ndarray,
        state: Any,
        size: int,
        parent: Snapshot | None,
        is_branch: bool,
    ) -> Snapshot:
        key, length = (scope, hashlib.sha256(tokens.data).digest()), len(tokens)
        is_checkpoint = is_branch or parent is None
        if parent is not None:
            is_checkpoint |= length // PAGE_SIZE > parent.length // PAGE_SIZE
            older = self._by_key.get(parent.parent) if parent.parent else None
            if older is not None and not older.is_checkpoint and older.last_pass < self._pass:
                self._drop(older)
        if (twin := self._by_key.get(key)) is not None:
            is_checkpoint |= twin.is_checkpoint
            self._drop(twin)
        self._by_key[key] = Snapshot(
            key, length, state, size, parent.key if parent else None, is_checkpoint, self._pass
        )
        self._size += size
        self._lengths[length] += 1
        return self._by_key[key]

    def _drop(self, snapshot: Snapshot) -> None:
        del self._by_key[snapshot.key]
        self._size -= snapshot.size
        self._lengths[snapshot.length] -= 1
        if not self._lengths[snapshot.length]:
            del self._lengths[snapshot.length]
