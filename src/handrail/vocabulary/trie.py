# cython: language_level=3, boundscheck=False, wraparound=False
"""The text tokens of a vocabulary as a flat trie, with what is needed to admit many at once.

A node's children are neighbours. The first two levels come first, and the rest lie depth first, so
that a word's path touches little memory. Tokens are sorted by their bytes, so those under a node
are neighbours too. A character's *kind* is its first byte: there are 128 ASCII kinds and 64 others.
A token that is not a prefix of valid UTF-8 has the kind of 0xC0, which no character has.

Invariants, since nothing here is bounds-checked:

- All pointers lead into `storage`, and nothing changes after `__init__`.
- `nodes`, `labels`, `kinds` and `steps` have `size` entries. A node's children come after it, and
  `ids[first_token:own_end]` end at it, while `ids[first_token:token_end]` pass through it.
- Each mask has `width` words. Recursion is at most as deep as the longest token.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memcpy, memset

from handrail.native.callstack import on_large_stack

if not cython.compiled:
    Kinds = Any
    TrieNode = Any
    Spelling = Any
    Step = Any

LENGTHS = 33  # masks of the tokens with at most n characters are kept for n below this
GROUPS = cython.declare(cython.int, 192 + 48 + 12 + 3)  # of 1, 4, 16 and 64 neighbouring kinds
ID_BITS = cython.declare(cython.int, 22)  # in a sort key; above them, the next byte plus one
SHORT_TOKEN = 15  # bytes that a `Spelling` holds
HAS_CHILDREN = 1 << 26  # in `Step.letters`
HAS_OTHERS = cython.declare(cython.uint, 1 << 27)  # children that are not lower-case letters
NO_TOKEN, SEVERAL_TOKENS = -1, -2  # in `Step.token`


def kind_of(byte: cython.int) -> cython.int:
    """-1 for a continuation byte."""
    return byte if byte < 0x80 else (byte - 0x40 if byte >= 0xC0 else -1)


def group_of(start: cython.int, size: cython.int) -> cython.int:
    """The number of the mask for `size` kinds: a power of four, of which `start` is a multiple."""
    return 256 - 256 // size + start // size


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _ones(bits: cython.uint) -> cython.int:
    bits -= (bits >> 1) & 0x5555_5555
    bits = (bits & 0x3333_3333) + ((bits >> 2) & 0x3333_3333)
    bits = ((bits + (bits >> 4)) & 0x0F0F_0F0F) * 0x0101_0101
    return bits >> 24


@cython.final
@cython.cclass
class Trie:
    storage: list[Any]
    nodes: cython.pointer[TrieNode]  # `longest` is in characters of whole tokens
    kinds: cython.pointer[Kinds]  # for each node, those from it down
    steps: cython.pointer[Step]  # for each node, all that following a lower-case word needs
    spellings: cython.pointer[Spelling]  # for each token; a cache miss nearer than its `bytes`
    labels: cython.p_uchar  # the byte that leads to each node
    ids: cython.p_int
    with_kind: cython.p_uint  # a mask for each group of kinds: the tokens that hold one of them
    with_later_kind: cython.p_uint  # the same, for the characters after a token's first
    up_to_length: cython.p_uint  # a mask for each n: the tokens of 1 to n characters
    weights: cython.int[192]  # how often each kind occurs
    size: cython.int  # nodes
    token_count: cython.int
    second_start: cython.int  # the nodes that come after one ASCII character
    second_end: cython.int
    width: cython.int  # words in a mask
    longest: cython.int  # bytes in a token

    def __init__(self, tokens: list) -> None:
        assert len(tokens) <= 1 << ID_BITS
        self.storage, self.token_count = [], len(tokens)
        self.width = (len(tokens) + 31) // 32
        masks: cython.Py_ssize_t = (2 * GROUPS + LENGTHS) * self.width
        self.with_kind = cython.cast(cython.p_uint, self.reserve(4 * (masks + len(tokens))))
        self.with_later_kind = self.with_kind + GROUPS * self.width
        self.up_to_length = self.with_later_kind + GROUPS * self.width
        self.ids = cython.cast(cython.p_int, self.with_kind + masks)
        lengths: cython.int[::1] = np.empty(len(tokens), np.int32)
        token: cython.int
        size: cython.Py_ssize_t = len(tokens) * cython.sizeof(Spelling)
        self.spellings = cython.cast(cython.pointer[Spelling], self.reserve(size))
        for token in range(len(tokens)):
            lengths[token] = self.describe(tokens[token], token)
        on_large_stack(_link, self, tokens)
        self.summarise(cython.address(lengths[0]))
        self.join_masks()

    def reserve(self, size: cython.Py_ssize_t) -> cython.p_void:
        """Zeroed memory. NumPy asks for huge pages, which spare a walk most of its TLB misses."""
        block: cython.uchar[::1] = np.zeros(size + 1, np.uint8)
        self.storage.append(block)
        return cython.address(block[0])

    def describe(self, word: bytes, token: cython.int) -> cython.int:
        """Enter a token in the masks by kind and by length, decoding its UTF-8 on the way.

        Returns twice its number of characters, plus one if it is not a prefix of valid UTF-8.
        """
        characters: cython.int = 0
        broken: cython.bint = False
        owed: cython.int = 0
        low: cython.int = 0x80
        high: cython.int = 0xBF
        bit: cython.uint = cython.cast(cython.uint, 1) << (token & 31)
        byte: cython.uchar
        kind: cython.int
        self.spellings[token].size = min(len(word), SHORT_TOKEN + 1)
        memcpy(
            self.spellings[token].text,
            cython.cast(cython.p_char, word),
            min(len(word), SHORT_TOKEN),
        )
        for byte in word:
            if owed and low <= byte <= high:
                owed, low, high = owed - 1, 0x80, 0xBF
                continue
            if owed or byte >= 0x80:
                if owed or byte < 0xC2 or byte > 0xF4:
                    byte, broken = 0xC0, True
                owed = (byte >= 0xC2) + (byte >= 0xE0) + (byte >= 0xF0)
                low = 0xA0 if byte == 0xE0 else (0x90 if byte == 0xF0 else 0x80)
                high = 0x9F if byte == 0xED else (0x8F if byte == 0xF4 else 0xBF)
            characters += 1
            kind = kind_of(byte)
            self.with_kind[kind * self.width + (token >> 5)] |= bit
            if characters > 1 or byte == 0xC0:
                self.with_later_kind[kind * self.width + (token >> 5)] |= bit
            self.weights[kind] += 1
        if 0 < characters < LENGTHS:
            self.up_to_length[characters * self.width + (token >> 5)] |= bit
        return 2 * characters + broken

    def link(self, tokens: list) -> cython.int:
        """Build the nodes: the root's children, then theirs, and then the rest depth first."""
        starts: cython.longlong[::1] = np.zeros(len(tokens) + 1, np.longlong)
        keys: cython.int[::1] = np.empty(len(tokens), np.int32)
        count: cython.int = 0
        word: bytes
        i: cython.int
        for i in range(len(tokens)):
            word = tokens[i]
            starts[i + 1] = starts[i] + len(word)
            self.longest = max(self.longest, len(word))
            self.ids[count] = i
            count += len(word) > 0
        most: cython.Py_ssize_t = starts[len(tokens)] + 1  # what is never written takes no memory
        text: bytearray = bytearray(most)
        for i in range(len(tokens)):
            word = tokens[i]
            memcpy(
                cython.cast(cython.p_char, text) + starts[i],
                cython.cast(cython.p_char, word),
                len(word),
            )
        self.nodes = cython.cast(
            cython.pointer[TrieNode], self.reserve(most * cython.sizeof(TrieNode))
        )
        self.labels = cython.cast(cython.p_uchar, self.reserve(most))
        self.nodes[0].token_end, self.size = count, 1
        builder: _Builder = _Builder()
        builder.trie, builder.text = self, text
        builder.starts, builder.keys = cython.address(starts[0]), cython.address(keys[0])
        builder.branch(0, 0)
        self.second_start = self.second_end = self.size
        for i in range(1, self.second_start):
            builder.branch(i, 1)
            if self.labels[i] < 0x80:
                self.second_end = self.size
        for i in range(self.second_start, self.size):
            builder.branch(i, 2)
        return 0

    def summarise(self, lengths: cython.p_int) -> cython.int:
        """Tell each node, children first, what is under it. `lengths` are from `describe`."""
        size: cython.Py_ssize_t = self.size * (cython.sizeof(Kinds) + cython.sizeof(Step))
        self.kinds = cython.cast(cython.pointer[Kinds], self.reserve(size))
        self.steps = cython.cast(cython.pointer[Step], self.kinds + self.size)
        step: cython.pointer[Step]
        node: cython.pointer[TrieNode]
        bits: cython.p_ulonglong
        i: cython.int
        j: cython.int
        k: cython.int
        for i in range(self.size - 1, -1, -1):
            node, step, bits = self.nodes + i, self.steps + i, self.kinds[i].bits
            step.token, step.first_letter = NO_TOKEN, node.first_child
            if node.first_token < node.own_end:
                alone: cython.bint = node.own_end == node.first_token + 1
                step.token = self.ids[node.first_token] if alone else SEVERAL_TOKENS
                node.longest = lengths[self.ids[node.first_token]] >> 1
                bits[2] = lengths[self.ids[node.first_token]] & 1
            k = kind_of(self.labels[i])
            if k >= 0:
                bits[k >> 6] |= cython.cast(cython.ulonglong, 1) << (k & 63)
            for j in range(node.first_child, node.child_end):
                step.letters |= HAS_CHILDREN
                step.first_letter += self.labels[j] < 0x61
                if 0x61 <= self.labels[j] <= 0x7A:
                    step.letters |= 1 << (self.labels[j] - 0x61)
                else:
                    step.letters |= HAS_OTHERS
                node.longest = max(node.longest, self.nodes[j].longest)
                for k in range(3):
                    bits[k] |= self.kinds[j].bits[k]
        return 0

    def join_masks(self) -> cython.int:
        """Fill the masks of groups of kinds, and make the masks by length cumulative."""
        width: cython.int = self.width
        i: cython.int
        j: cython.int
        for later in range(2):
            tree: cython.p_uint = self.with_later_kind if later else self.with_kind
            for i in range(group_of(0, 64)):
                part: cython.p_uint = tree + i * width
                whole: cython.p_uint = tree + (192 + (i >> 2)) * width
                for j in range(width):
                    whole[j] |= part[j]
        for i in range(width, LENGTHS * width):
            self.up_to_length[i] |= self.up_to_length[i - width]
        return 0

    def short_text(self, token: cython.int) -> bytes | None:
        """A token's bytes, or None if they are too many to be kept here."""
        if not 0 <= token < self.token_count or self.spellings[token].size > SHORT_TOKEN:
            return None
        return cython.cast(cython.p_char, self.spellings[token].text)[: self.spellings[token].size]

    def child(self, node: cython.int, byte: cython.int) -> cython.int:
        """The node that `byte` leads to from `node`, or -1."""
        bits: cython.uint = self.steps[node].letters
        if 0x61 <= byte <= 0x7A:
            if not bits >> (byte - 0x61) & 1:
                return -1
            return self.steps[node].first_letter + _ones(bits & ((1 << (byte - 0x61)) - 1))
        if not bits & HAS_OTHERS:
            return -1
        low: cython.int = self.nodes[node].first_child
        end: cython.int = self.nodes[node].child_end
        if end - low == 256:
            return low + byte
        high: cython.int = end
        middle: cython.int
        while low < high:
            middle = (low + high) >> 1
            if self.labels[middle] < byte:
                low = middle + 1
            else:
                high = middle
        return low if low < end and self.labels[low] == byte else -1

    def longest_of(self, kinds: Kinds, node: cython.int) -> cython.int:
        """The length of the longest path from `node` that has only ASCII bytes of these kinds."""
        longest: cython.int = 0
        i: cython.int
        for i in range(self.nodes[node].first_child, self.nodes[node].child_end):
            byte: cython.int = self.labels[i]
            if byte < 0x80 and kinds.bits[byte >> 6] >> (byte & 63) & 1:
                longest = max(longest, 1 + self.longest_of(kinds, i))
        return longest

    def split(self, text: bytes, banned: frozenset[int]) -> list[int] | None:
        """The fewest tokens that spell `text`, none of them `banned`, or None if none do."""
        size: cython.int = len(text)
        # For each place: the fewest tokens from it on, plus one, or 0; the first; and its end.
        table: bytearray = bytearray(12 * cython.cast(cython.Py_ssize_t, size + 1))
        counts: cython.p_int = cython.cast(cython.p_int, cython.cast(cython.p_char, table))
        firsts: cython.p_int = counts + size + 1
        ends: cython.p_int = firsts + size + 1
        counts[size] = 1
        start: cython.int
        end: cython.int
        node: cython.int
        for start in range(size - 1, -1, -1):
            node = 0
            for end in range(start + 1, size + 1):
                node = self.child(node, text[end - 1])
                if node < 0:
                    break
                if not counts[end] or self.nodes[node].own_end == self.nodes[node].first_token:
                    continue
                token: cython.int = self.ids[self.nodes[node].own_end - 1]
                shorter: cython.bint = not counts[start] or counts[end] < counts[start]
                if shorter and not (banned and token in banned):
                    counts[start], firsts[start], ends[start] = counts[end] + 1, token, end
        if not counts[0]:
            return None
        tokens = []
        start = 0
        while start < size:
            tokens.append(firsts[start])
            start = ends[start]
        return tokens


def _link(trie: Trie, tokens: list) -> None:
    trie.link(tokens)


@cython.final
@cython.cclass
class _Builder:
    """Sorts the tokens a byte at a time, which yields the nodes."""

    trie: Trie
    text: cython.p_const_uchar  # all tokens, joined
    starts: cython.p_longlong  # of each in `text`
    keys: cython.p_int
    counts = cython.declare(cython.int[258])

    @cython.cfunc
    @cython.exceptval(check=False)
    def sort(self, ids: cython.p_int, count: cython.int, depth: cython.int) -> cython.void:
        """Replace `ids` with their sort keys, in order of the byte at `depth`."""
        keys: cython.p_int = self.keys
        i: cython.int
        j: cython.int
        for i in range(count):
            at: cython.longlong = self.starts[ids[i]] + depth
            byte: cython.int = self.text[at] + 1 if at < self.starts[ids[i] + 1] else 0
            keys[i] = byte << ID_BITS | ids[i]
        if count <= 32:
            for i in range(count):
                j = i
                while j and ids[j - 1] > keys[i]:
                    ids[j] = ids[j - 1]
                    j -= 1
                ids[j] = keys[i]
            return
        memset(self.counts, 0, cython.sizeof(self.counts))
        for i in range(count):
            self.counts[(keys[i] >> ID_BITS) + 1] += 1
        for i in range(257):
            self.counts[i + 1] += self.counts[i]
        for i in range(count):
            ids[self.counts[keys[i] >> ID_BITS]] = keys[i]
            self.counts[keys[i] >> ID_BITS] += 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def branch(self, index: cython.int, depth: cython.int) -> cython.void:
        """Give a node its children and, below the first two levels, all that is under them."""
        nodes: cython.pointer[TrieNode] = self.trie.nodes
        ids: cython.p_int = self.trie.ids
        node: cython.pointer[TrieNode] = nodes + index
        self.sort(ids + node.first_token, node.token_end - node.first_token, depth)
        size: cython.int = self.trie.size
        node.own_end, node.first_child = node.first_token, size
        last: cython.int = 0
        i: cython.int
        for i in range(node.first_token, node.token_end):
            byte: cython.int = ids[i] >> ID_BITS
            ids[i] &= (1 << ID_BITS) - 1
            if byte == 0:
                node.own_end = i + 1
                continue
            if byte != last:
                self.trie.labels[size], nodes[size].first_token = byte - 1, i
                size, last = size + 1, byte
            nodes[size - 1].token_end = i + 1
        node.child_end = self.trie.size = size
        for i in range(node.first_child, size if depth >= 2 else 0):
            self.branch(i, depth + 1)
