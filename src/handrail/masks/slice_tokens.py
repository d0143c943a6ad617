# cython: language_level=3, boundscheck=False, wraparound=False
"""Turns slices into bitmasks, from those that the trie holds for kinds and for lengths.

Invariants, since nothing here is bounds-checked: every node is of `trie`, every `TokenSet` is over
its tokens, and recursion is at most as deep as the longest token.
"""

from typing import Any

import cython
from cython.cimports.handrail.native.keys import (
    LATER_OUTSIDE_KINDS,
    OUTSIDE_KINDS,
    SECOND_TOKENS,
    SLICE_TOKENS,
    tagged,
)

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.masks.slices import ANY_LENGTH, Slice
    from handrail.native.table import Table
    from handrail.native.tokensets import Ints, TokenSet, dense_copy, dense_set, listed_set
    from handrail.vocabulary.trie import LENGTHS, Trie, group_of, kind_of

    Kinds = Any
    TrieNode = Any

ONE = cython.declare(cython.uint, 1)


@cython.no_gc
@cython.final
@cython.cclass
class SliceTokens:
    trie: Trie
    known: Table
    growth: cython.longlong  # bytes that its owner has not counted yet
    text_tokens: TokenSet
    long_tokens: Ints  # pairs: a token of at least `LENGTHS` characters, and their number

    def __init__(self, trie: Trie) -> None:
        self.trie, self.known, self.long_tokens = trie, Table(), Ints()
        ids: Ints = Ints()
        ids.extend(trie.ids, trie.nodes[0].token_end)
        self.text_tokens = dense_copy(listed_set(None, ids), trie.width)
        self.find_long(0, 0)

    def find_long(self, parent: cython.int, length: cython.int) -> cython.int:
        """List the long tokens at and under a node that is `length` characters deep."""
        node: cython.pointer[TrieNode] = self.trie.nodes + parent
        i: cython.int
        for i in range(node.first_token, node.own_end if length >= LENGTHS else 0):
            self.long_tokens.add(self.trie.ids[i])
            self.long_tokens.add(length)
        for i in range(node.first_child, node.child_end):
            if self.trie.nodes[i].longest >= LENGTHS:
                self.find_long(i, length + (kind_of(self.trie.labels[i]) >= 0))
        return 0

    def keep(
        self, a: cython.ulonglong, b: cython.ulonglong, c: cython.ulonglong, tokens: TokenSet
    ) -> TokenSet:
        self.known.put(a, b, c, tokens)
        self.growth += tokens.size
        return tokens

    def tokens(self, found: Slice, frontier: cython.int, nodes: Ints, ids: Ints) -> TokenSet:
        """The slice as a bitmask: all its tokens at the root, else those among `second_tokens`.

        `nodes` are the frontier's. The tokens that no mask by length tells apart go to `ids`.
        """
        later: cython.bint = frontier != 0
        bits: cython.p_ulonglong = found.kinds.bits
        # No character begins above 0xF4, which is bit 52.
        key: cython.ulonglong = tagged(LATER_OUTSIDE_KINDS if later else OUTSIDE_KINDS, bits[2])
        others: TokenSet | None = self.known.get(key, bits[0], bits[1])
        if others is None:
            others = self.keep(key, bits[0], bits[1], _outside(found.kinds, self.trie, later))
        length: cython.int = found.length
        i: cython.int
        if LENGTHS <= length < ANY_LENGTH:
            pairs: cython.p_int = self.long_tokens.data
            for i in range(0, self.long_tokens.size, 2):
                if pairs[i + 1] <= length and not others.contains(pairs[i]):
                    ids.add(pairs[i])
            length = LENGTHS - 1
        key = tagged(SLICE_TOKENS, frontier)
        tokens: TokenSet | None = self.known.get(key, others.id, length)
        if tokens is not None:
            return tokens
        width: cython.int = self.trie.width
        pool: TokenSet = self.second_tokens(frontier, nodes) if later else self.text_tokens
        short: cython.p_uint = pool.bitmap
        if length != ANY_LENGTH:
            short = self.trie.up_to_length + (length + later) * width
        tokens = dense_set(width)
        words: cython.p_uint = tokens.bitmap
        wanted: cython.p_uint = pool.bitmap
        unwanted: cython.p_uint = others.bitmap
        for i in range(width):
            words[i] = wanted[i] & short[i] & ~unwanted[i]
        return self.keep(key, others.id, length, tokens)

    def second_tokens(self, frontier: cython.int, nodes: Ints) -> TokenSet:
        """The frontier's tokens of which just one ASCII character has been read."""
        tokens: TokenSet | None = self.known.get(SECOND_TOKENS, frontier, 0)
        if tokens is not None:
            return tokens
        trie: Trie = self.trie
        tokens = dense_set(trie.width)
        words: cython.p_uint = tokens.bitmap
        ids: cython.p_int = trie.ids
        node: cython.pointer[TrieNode]
        i: cython.int
        j: cython.int
        for i in range(nodes.size):
            if trie.second_start <= nodes.data[i] < trie.second_end:
                node = trie.nodes + nodes.data[i]
                for j in range(node.first_token, node.token_end):
                    words[ids[j] >> 5] |= ONE << (ids[j] & 31)
        spend(trie.width >> 3)
        return self.keep(SECOND_TOKENS, frontier, 0, tokens)


@cython.cfunc
def _outside(kinds: Kinds, trie: Trie, later: cython.bint) -> TokenSet:
    """The tokens that hold some other kind; if `later`, after their first character."""
    tree: cython.p_uint = trie.with_later_kind if later else trie.with_kind
    tokens: TokenSet = dense_set(trie.width)
    words: cython.p_uint = tokens.bitmap
    width: cython.int = trie.width
    others: cython.p_uint
    start: cython.int = 0
    end: cython.int
    size: cython.int
    i: cython.int
    while start < 192:
        end = start
        while end < 192 and not (kinds.bits[end >> 6] >> (end & 63) & 1 and trie.weights[end]):
            end += 1
        while start < end:
            size = 64
            while start & (size - 1) or start + size > end:
                size >>= 2
            others = tree + group_of(start, size) * width
            for i in range(width):
                words[i] |= others[i]
            start += size
        start += 1
    spend(width >> 6)
    return tokens
