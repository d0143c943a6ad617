# cython: language_level=3, boundscheck=False, wraparound=False
"""The text tokens of a vocabulary as a flat trie, with what is needed to admit many at once.

Nodes are numbered breadth first, so a node's children are neighbours; tokens are sorted by their
bytes, so the tokens under a node are too. A character's *kind* is its first byte: there are 128
ASCII kinds and 64 others. A token that is not a prefix of valid UTF-8 has the kind of 0xC0, which
no character has.
"""

from collections.abc import Sequence
from typing import Any

import cython

if not cython.compiled:
    Node = Any

LENGTHS = 33  # masks of the tokens with at most n characters are kept for n below this


def kind_of(byte: cython.int) -> cython.int:
    """-1 for a continuation byte."""
    return byte if byte < 0x80 else (byte - 0x40 if byte >= 0xC0 else -1)


@cython.final
@cython.cclass
class Trie:
    storage: list[bytearray]
    nodes: cython.pointer[Node]  # `kinds` are those from it down; `longest` is of whole tokens
    labels: cython.p_uchar  # the byte that leads to each node
    ids: cython.p_int
    with_kind: cython.p_uint  # a segment tree of masks: at 256 + kind, the tokens that hold it
    with_later_kind: cython.p_uint  # the same, for the characters after a token's first
    up_to_length: cython.p_uint  # a mask for each n: the tokens of 1 to n characters
    weights: cython.int[192]  # how often each kind occurs
    size: cython.int  # nodes
    second_start: cython.int  # the nodes that come after one ASCII character
    second_end: cython.int
    width: cython.int  # words in a mask
    longest: cython.int  # bytes in a token

    def __init__(self, tokens: Sequence[bytes]) -> None:
        order = sorted([i for i, token in enumerate(tokens) if token], key=tokens.__getitem__)
        words: list[bytes] = [tokens[token] for token in order]
        self.storage = []
        self.width = (len(tokens) + 31) // 32
        self.longest = max(map(len, words), default=0)
        self.ids = cython.cast(cython.p_int, self.reserve(4 * len(order)))
        self.with_kind = cython.cast(cython.p_uint, self.reserve(4 * 448 * self.width))
        self.with_later_kind = cython.cast(cython.p_uint, self.reserve(4 * 448 * self.width))
        self.up_to_length = cython.cast(cython.p_uint, self.reserve(4 * LENGTHS * self.width))
        self.link(words)
        ascii_starts = len({word[0] for word in words if word[0] < 0x80})
        self.second_start, self.second_end = (
            self.nodes[0].child_end,
            self.nodes[ascii_starts].child_end,
        )
        i: cython.int
        j: cython.int
        k: cython.int
        node: cython.pointer[Node]
        for i in range(self.size - 1, -1, -1):
            node = self.nodes + i
            for j in range(node.first_token, node.own_end):
                self.ids[j] = order[j]
                self.describe(words[j], self.ids[j], node)
            k = kind_of(self.labels[i])
            if k >= 0:
                node.kinds[k >> 6] |= cython.cast(cython.ulonglong, 1) << (k & 63)
            for j in range(node.first_child, node.child_end):
                node.longest = max(node.longest, self.nodes[j].longest)
                for k in range(3):
                    node.kinds[k] |= self.nodes[j].kinds[k]
        tree: cython.p_uint
        for k in range(2):
            tree = self.with_later_kind if k else self.with_kind
            for i in range(447, 7, -1):
                for j in range(self.width):
                    tree[(i >> 1) * self.width + j] |= tree[i * self.width + j]
        for i in range(self.width, LENGTHS * self.width):
            self.up_to_length[i] |= self.up_to_length[i - self.width]

    def reserve(self, size: cython.Py_ssize_t) -> cython.p_void:
        block: bytearray = bytearray(size + 1)
        self.storage.append(block)
        return cython.cast(cython.p_char, block)

    def link(self, words: list) -> cython.int:
        capacity: cython.int = 1
        previous: bytes = b""
        word: bytes
        shared: cython.int
        for word in words:
            shared = 0
            while shared < len(previous) and previous[shared] == word[shared]:
                shared += 1
            capacity += len(word) - shared
            previous = word
        self.nodes = cython.cast(cython.pointer[Node], self.reserve(capacity * cython.sizeof(Node)))
        self.labels = cython.cast(cython.p_uchar, self.reserve(capacity))
        self.nodes[0].token_end = len(words)
        self.size = 1
        depth: cython.int = 0
        level_end: cython.int = 1
        i: cython.int
        j: cython.int
        node: cython.pointer[Node]
        for i in range(capacity):
            if i == level_end:
                depth, level_end = depth + 1, self.size
            node = self.nodes + i
            node.own_end, node.first_child = node.first_token, self.size
            for j in range(node.first_token, node.token_end):
                word = words[j]
                if len(word) == depth:
                    node.own_end = j + 1
                    continue
                if self.size == node.first_child or self.labels[self.size - 1] != word[depth]:
                    self.labels[self.size] = word[depth]
                    self.nodes[self.size].first_token = j
                    self.size += 1
                self.nodes[self.size - 1].token_end = j + 1
            node.child_end = self.size
        return 0

    def describe(self, word: bytes, token: cython.int, node: cython.pointer[Node]) -> cython.int:
        characters: cython.int = 0
        owed: cython.int = 0
        low: cython.int = 0x80
        high: cython.int = 0xBF
        bit: cython.uint = cython.cast(cython.uint, 1) << (token & 31)
        byte: cython.uchar
        kind: cython.int
        for byte in word:
            if owed and low <= byte <= high:
                owed, low, high = owed - 1, 0x80, 0xBF
                continue
            if owed or 0x80 <= byte < 0xC2 or byte > 0xF4:
                byte = 0xC0
            owed = (byte >= 0xC2) + (byte >= 0xE0) + (byte >= 0xF0)
            low = 0xA0 if byte == 0xE0 else (0x90 if byte == 0xF0 else 0x80)
            high = 0x9F if byte == 0xED else (0x8F if byte == 0xF4 else 0xBF)
            characters += 1
            kind = kind_of(byte)
            node.kinds[2] |= byte == 0xC0
            self.with_kind[(256 + kind) * self.width + (token >> 5)] |= bit
            if characters > 1 or byte == 0xC0:
                self.with_later_kind[(256 + kind) * self.width + (token >> 5)] |= bit
            self.weights[kind] += 1
        node.longest = max(node.longest, characters)
        if characters < LENGTHS:
            self.up_to_length[characters * self.width + (token >> 5)] |= bit
        return 0

    def child(self, node: cython.int, byte: cython.int) -> cython.int:
        """-1 if there is none."""
        low: cython.int = self.nodes[node].first_child
        end: cython.int = self.nodes[node].child_end
        high: cython.int = end
        middle: cython.int
        while low < high:
            middle = (low + high) >> 1
            if self.labels[middle] < byte:
                low = middle + 1
            else:
                high = middle
        return low if low < end and self.labels[low] == byte else -1

    def split(self, text: bytes, banned: frozenset[int]) -> list[int] | None:
        """The fewest tokens that spell `text`, or None if none do."""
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
