# cython: language_level=3, boundscheck=False, wraparound=False
"""Numbers the frontiers of one vocabulary, and follows single bytes from them.

A *frontier* stands for the unread ends of some tokens. It is a set of trie nodes whose bytes come
next, known by a number: a trie node's own number stands for its children, and larger numbers for
other sets.

Invariants, since nothing here is bounds-checked:

- A frontier number is `NOWHERE`, a node of `trie`, or one that `number_of` of the same `Frontiers`
  gave. Only `common` takes `NOWHERE`.
- Every `Ints` of nodes holds nodes of `trie`, and every `TokenSet` is over its tokens.
"""

from typing import Any

import cython
from cython.cimports.handrail.native.keys import BY_BYTE, COMMON_NODES, MERGED_TOKENS

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.lexemes import DEAD, State, step
    from handrail.native.table import Table
    from handrail.native.tokensets import Ints, TokenSet, dense_copy, listed_set
    from handrail.parsing.starts import ANY_START, START
    from handrail.vocabulary.trie import HAS_CHILDREN, SEVERAL_TOKENS, Trie

    TrieNode = Any

ROOT, NOWHERE = 0, -1
ENTRY_BYTES = 100


@cython.no_gc
@cython.final
@cython.cclass
class Quotient:
    """What a lexeme's state does to the tokens of one frontier."""

    inside: TokenSet  # the tokens that end while the lexeme is still being read, or just as it ends
    leftover: cython.int  # the frontier of the tokens that go on past its end


@cython.no_gc
@cython.final
@cython.cclass
class Frontier:
    """A set of trie nodes that are not simply the children of one node."""

    storage: bytes
    nodes: cython.p_const_int
    size: cython.int
    number: cython.int
    starts: cython.ulonglong


@cython.cclass
class Frontiers:
    """The part of `Quotients` that reads no lexeme: its frontiers, its table and its size."""

    trie: Trie
    known: Table
    frontiers: list[Frontier]
    numbers: dict[bytes, Frontier]
    size: cython.longlong  # bytes
    counted: cython.size_t  # entries of `known` that are in `size`; `slices` adds some too
    marks: bytearray  # a bit for each trie node, clear between calls

    def __init__(self, trie: Trie) -> None:
        self.trie, self.known, self.frontiers, self.numbers = trie, Table(), [], {}
        self.marks = bytearray(trie.size // 8 + 1)

    def keep(
        self,
        a: cython.ulonglong,
        b: cython.ulonglong,
        c: cython.ulonglong,
        value: object,
        size: cython.longlong,
    ) -> cython.int:
        """Cache a value of `size` bytes, under a key whose tag is in `native/keys.pxd`."""
        self.known.put(a, b, c, value)
        self.size += size + ENTRY_BYTES * (self.known.count - self.counted)
        self.counted = self.known.count
        return 0

    def number_of(self, nodes: Ints) -> cython.int:
        """The frontier that has these nodes."""
        if nodes.size == 0:
            return NOWHERE
        self.drop_repeats(nodes)
        storage: bytes = nodes.to_bytes()
        frontier: Frontier | None = self.numbers.get(storage)
        if frontier is None:
            frontier = Frontier.__new__(Frontier)
            frontier.storage, frontier.size = storage, nodes.size
            frontier.nodes = cython.cast(cython.p_const_int, cython.cast(cython.p_char, storage))
            i: cython.int
            for i in range(nodes.size):
                frontier.starts |= START[self.trie.labels[nodes.data[i]]]
            frontier.number = self.trie.size + len(self.frontiers)
            self.frontiers.append(frontier)
            self.numbers[storage] = frontier
            self.size += 200 + len(storage)
        return frontier.number

    def drop_repeats(self, nodes: Ints) -> cython.void:
        """Tokens can reach a node in several ways, which would multiply from lexeme to lexeme."""
        marks: cython.p_uchar = self.marks
        count: cython.int = 0
        i: cython.int
        for i in range(nodes.size):
            node: cython.int = nodes.data[i]
            nodes.data[count] = node
            count += not marks[node >> 3] >> (node & 7) & 1
            marks[node >> 3] |= 1 << (node & 7)
        nodes.size = count
        for i in range(count):
            marks[nodes.data[i] >> 3] = 0

    def common(self, a: cython.int, b: cython.int) -> cython.int:
        """The frontier of the nodes that two others share. Either may be `NOWHERE`."""
        if a in (b, NOWHERE) or b == NOWHERE:
            return min(a, b)
        number = self.known.get(COMMON_NODES, a, b)
        if number is None:
            nodes: Ints = Ints.__new__(Ints)
            others: Ints = Ints.__new__(Ints)
            self.entries(a, nodes)
            self.entries(b, others)
            marks: cython.p_uchar = self.marks
            count: cython.int = 0
            i: cython.int
            for i in range(others.size):
                marks[others.data[i] >> 3] |= 1 << (others.data[i] & 7)
            for i in range(nodes.size):
                nodes.data[count] = nodes.data[i]
                count += marks[nodes.data[i] >> 3] >> (nodes.data[i] & 7) & 1
            for i in range(others.size):
                marks[others.data[i] >> 3] = 0
            nodes.size = count
            number = self.number_of(nodes)
            self.keep(COMMON_NODES, a, b, number, 0)
        return number

    def entries(self, frontier: cython.int, nodes: Ints) -> cython.int:
        """Add the frontier's trie nodes to `nodes`."""
        if frontier >= self.trie.size:
            merged: Frontier = self.frontiers[frontier - self.trie.size]
            return nodes.extend(merged.nodes, merged.size)
        first: cython.int = self.trie.nodes[frontier].first_child
        count: cython.int = self.trie.nodes[frontier].child_end - first
        nodes.reserve(count)
        items: cython.p_int = nodes.data + nodes.size
        i: cython.int
        for i in range(count):
            items[i] = first + i
        nodes.size += count
        return 0

    def add_tokens(self, frontier: cython.int, unless: State | None, ids: Ints) -> cython.int:
        """Add the frontier's tokens to `ids`, but for those whose next byte continues `unless`."""
        trie: Trie = self.trie
        nodes: Ints = Ints.__new__(Ints)
        self.entries(frontier, nodes)
        i: cython.int
        for i in range(nodes.size):
            if unless is None or step(unless, trie.labels[nodes.data[i]]) is DEAD:
                node: cython.pointer[TrieNode] = trie.nodes + nodes.data[i]
                ids.extend(trie.ids + node.first_token, node.token_end - node.first_token)
        return spend(1 + (nodes.size >> 3))

    def starts(self, frontier: cython.int) -> cython.ulonglong:
        """A superset of the bytes that come next, as *starts* (see `parsing/starts`)."""
        if frontier >= self.trie.size:
            return cython.cast(Frontier, self.frontiers[frontier - self.trie.size]).starts
        node: cython.pointer[TrieNode] = self.trie.nodes + frontier
        if frontier == ROOT or node.child_end - node.first_child > 24:
            return ANY_START
        starts: cython.ulonglong = 0
        i: cython.int
        for i in range(node.first_child, node.child_end):
            starts |= START[self.trie.labels[i]]
        return starts

    def descend(self, frontier: cython.int, byte: cython.int, tokens: Ints) -> cython.int:
        """Add the tokens that end with this byte, and return the frontier after it.

        From a single node this is one step down the trie. From a set of nodes, it is cached.
        """
        trie: Trie = self.trie
        node: cython.pointer[TrieNode]
        child: cython.int
        if frontier < trie.size:
            child = trie.child(frontier, byte)
            if child < 0:
                return NOWHERE
            token: cython.int = trie.steps[child].token
            if token == SEVERAL_TOKENS:
                node = trie.nodes + child
                tokens.extend(trie.ids + node.first_token, node.own_end - node.first_token)
            else:
                if tokens.size == tokens.capacity:
                    tokens.reserve(1)
                tokens.data[tokens.size] = token
                tokens.size += token >= 0
            return child if trie.steps[child].letters & HAS_CHILDREN else NOWHERE
        merged: Frontier = self.frontiers[frontier - trie.size]
        if not merged.starts & START[byte]:
            return NOWHERE
        quotient: Quotient | None = self.known.get(BY_BYTE, frontier, byte)
        if quotient is None:
            ending: Ints = Ints.__new__(Ints)
            following: Ints = Ints.__new__(Ints)
            parents: cython.int = 0
            parent: cython.int = NOWHERE
            i: cython.int
            for i in range(merged.size):
                child = merged.nodes[i]
                if trie.labels[child] == byte:
                    node = trie.nodes + child
                    ending.extend(trie.ids + node.first_token, node.own_end - node.first_token)
                    if node.first_child < node.child_end:
                        self.entries(child, following)
                        parents, parent = parents + 1, child
            quotient = Quotient.__new__(Quotient)
            quotient.inside = listed_set(None, ending)
            quotient.leftover = self.number_of(following) if parents > 1 else parent
            self.keep(BY_BYTE, frontier, byte, quotient, quotient.inside.size)
            spend(5 + (merged.size >> 6))
        tokens.extend(quotient.inside.ids, quotient.inside.count)
        return quotient.leftover

    def viable_entries(
        self, frontier: cython.int, starts: cython.ulonglong, nodes: Ints
    ) -> cython.int:
        """List the frontier's nodes whose byte is among `starts`, and count the tokens below."""
        trie: Trie = self.trie
        self.entries(frontier, nodes)
        count: cython.int = 0
        tokens: cython.int = 0
        i: cython.int
        for i in range(nodes.size):
            nodes.data[count] = nodes.data[i]
            count += START[trie.labels[nodes.data[i]]] & starts != 0
        nodes.size = count
        for i in range(count):
            tokens += trie.nodes[nodes.data[i]].token_end - trie.nodes[nodes.data[i]].first_token
        return tokens

    def absorb(self, base: TokenSet | None, tokens: TokenSet, ids: Ints) -> TokenSet | None:
        """Add `tokens` to a set that is held as `base` and `ids`, and return its new base."""
        ids.extend(tokens.ids, tokens.count)
        dense: TokenSet | None = tokens if tokens.bitmap != cython.NULL else tokens.base
        if base is None or dense is None:
            return dense if base is None else base
        return self.merge(base, dense)

    def merge(self, a: TokenSet, b: TokenSet) -> TokenSet:
        """The union of two bitmasks."""
        if a is b:
            return a
        merged: TokenSet | None = self.known.get(MERGED_TOKENS, min(a.id, b.id), max(a.id, b.id))
        if merged is None:
            merged = dense_copy(a, self.trie.width)
            merged.unite(b)
            self.keep(MERGED_TOKENS, min(a.id, b.id), max(a.id, b.id), merged, merged.size)
            spend(20)
        return merged
