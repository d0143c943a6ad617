# cython: language_level=3, wraparound=False
"""Unions of token sets that cost nothing until their tokens are wanted.

Each level of an expression's rules adds a few tokens to the thousands of the level below, and few
of these sets ever become a mask. So a union is just a number for a pair of earlier ones.

Invariants: every number comes from the same `Unions`, whose sets take no token away. A pointer
from `at` lasts until the next `add`.
"""

from typing import Any

import cython

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.native.table import untrack
    from handrail.native.tokensets import Ints, TokenSet, dense_copy, listed_set

    Union = Any  # `left` and `right`; or, if `left` is WHOLE, the set at `right`

NO_TOKENS = 0
WHOLE = cython.declare(cython.int, -1)
HEAVY = cython.declare(cython.int, 2000)  # a weight: about the pairs and sets that a union holds


@cython.no_gc
@cython.final
@cython.cclass
class Unions:
    storage: Ints  # four for each `Union`
    sets: list[TokenSet]
    width: cython.int  # words in a mask
    stamp: cython.int  # counts the calls to `tokens`, each of which marks what it has taken
    size: cython.longlong  # bytes

    def __init__(self, width: cython.int) -> None:
        self.storage, self.sets, self.width = Ints(), [listed_set(None, Ints())], width
        untrack(self.sets)
        self.add(WHOLE, 0, 0)

    def at(self, number: cython.int) -> cython.pointer[Union]:
        return cython.cast(cython.pointer[Union], self.storage.data) + number

    def add(self, left: cython.int, right: cython.int, weight: cython.int) -> cython.int:
        number: cython.int = self.storage.size >> 2
        self.storage.reserve(4)
        self.storage.size += 4
        self.size += 32
        added: cython.pointer[Union] = self.at(number)
        added.left, added.right, added.weight, added.stamp = left, right, min(weight, HEAVY), 0
        return number

    def of_set(self, tokens: TokenSet) -> cython.int:
        if tokens.base is None and not tokens.width and not tokens.count:
            return NO_TOKENS
        self.sets.append(tokens)
        return self.add(WHOLE, len(self.sets) - 1, 1)

    def join(self, left: cython.int, right: cython.int) -> cython.int:
        if left == NO_TOKENS or right in (NO_TOKENS, left):
            return right if left == NO_TOKENS else left
        return self.add(left, right, self.at(left).weight + self.at(right).weight + 1)

    def reuse(self, number: cython.int) -> cython.int:
        """`number`, for a second use. A heavy union is gathered now, once for all its users."""
        if self.at(number).weight >= HEAVY:
            self.tokens(number)
        return number

    def tokens(self, number: cython.int) -> TokenSet:
        """Gather a union into one set, which then takes its place."""
        if self.at(number).left == WHOLE:
            return self.sets[self.at(number).right]
        self.stamp += 1
        pending: Ints = Ints.__new__(Ints)
        pending.add(number)
        ids: Ints = Ints.__new__(Ints)
        base: TokenSet | None = None
        is_copy: cython.bint = False
        steps: cython.int = 0
        while pending.size:
            pending.size -= 1
            pair: cython.pointer[Union] = self.at(pending.data[pending.size])
            while pair.stamp != self.stamp and pair.left != WHOLE:
                pair.stamp, steps = self.stamp, steps + 1
                pending.add(pair.right)
                pair = self.at(pair.left)
            if pair.stamp == self.stamp:
                continue
            pair.stamp = self.stamp
            tokens: TokenSet = self.sets[pair.right]
            ids.extend(tokens.ids, tokens.count)
            dense: TokenSet | None = tokens if tokens.width else tokens.base
            if base is None:
                base = dense
            elif dense is not None and dense is not base:
                if not is_copy:
                    base, is_copy = dense_copy(base, self.width), True
                    self.size += base.size
                base.unite(dense)
                steps += 30
        tokens = listed_set(base, ids)
        if is_copy and base is not None:
            tokens.patch(base.bitmap)
            tokens = base
        elif tokens is not base:
            tokens = dense_copy(tokens, self.width) if ids.size > self.width >> 2 else tokens
            self.size += tokens.size
        self.sets.append(tokens)
        pair = self.at(number)
        pair.left, pair.right, pair.weight = WHOLE, len(self.sets) - 1, 1
        spend((steps >> 2) + (ids.size >> 6))
        return tokens
