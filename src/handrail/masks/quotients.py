# cython: language_level=3, boundscheck=False, wraparound=False
"""Divides the vocabulary by a lexeme: the tokens that stay inside it, and what is left of the rest.

A *frontier* stands for the unread ends of some tokens. It is a set of trie nodes whose bytes come
next, known by a number: a trie node's own number stands for its children, and larger numbers for
other sets. A quotient's key names no grammar, so all grammars on a vocabulary share it.

Invariants, since nothing here is bounds-checked:

- A frontier number is `NOWHERE`, a node of `trie`, or one that `number_of` of the same `Quotients`
  gave. Only `common` takes `NOWHERE`.
- Every `Ints` of nodes holds nodes of `trie`, and every `TokenSet` is over its tokens.
- `lexemes.borrowers` is raised during a scan, so that no automaton state is freed under it.
"""

from typing import Any

import cython
from cython.cimports.handrail.grammar.regular.lexemes import GREEDY
from cython.cimports.handrail.native.keys import (
    BY_BYTE,
    BY_LEXEME,
    COMMON_NODES,
    MERGED_TOKENS,
    SLICE,
    WITH_QUOTED,
    tagged,
)

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular import lexemes
    from handrail.grammar.regular.expressions import REPEAT
    from handrail.grammar.regular.lexemes import (
        BOUNDARY,
        DEAD,
        JSON_STRING,
        State,
        blurred,
        step,
    )
    from handrail.masks.openers import NO_OPENERS
    from handrail.masks.quoted import QuotedTokens
    from handrail.masks.scans import Difference, Scan, new_scan
    from handrail.masks.slice_tokens import SliceTokens
    from handrail.masks.slices import (
        Slice,
        risky_kinds,
        slice_of,
    )
    from handrail.native.table import Table
    from handrail.native.tokensets import (
        Ints,
        TokenSet,
        compact_set,
        dense_copy,
        listed_set,
    )
    from handrail.parsing.starts import ANY_START, QUOTING, START, state_starts
    from handrail.vocabulary.trie import HAS_CHILDREN, SEVERAL_TOKENS, Trie

    Kinds = Any
    TrieNode = Any

ROOT, NOWHERE = 0, -1

ENTRY_BYTES = cython.declare(cython.int, 100)
RARE_LETTER = cython.declare(cython.int, ord("z"))  # unlikely to continue a trigger or keyword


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


@cython.final
@cython.cclass
class Quotients:
    """The cache of quotients for one vocabulary.

    It only grows. Its owner evicts by starting a new one, so frontier numbers never dangle.
    """

    trie: Trie
    known: Table
    frontiers: list[Frontier]
    numbers: dict[bytes, Frontier]
    named: dict[frozenset[int], TokenSet]  # for each negated `Tokens` term, what it allows
    size: cython.longlong  # bytes
    counted: cython.size_t  # entries of `known` that are in `size`; `slices` adds some too
    slices: SliceTokens
    quoted: QuotedTokens
    by_quoted: dict[bytes, Quotient]  # for each list from `quoted`
    marks: bytearray  # a bit for each trie node, clear between calls

    def __init__(self, trie: Trie) -> None:
        self.trie, self.known, self.frontiers, self.numbers = trie, Table(), [], {}
        self.named, self.marks = {}, bytearray(trie.size // 8 + 1)
        self.slices, self.quoted, self.by_quoted = SliceTokens(trie), QuotedTokens(trie), {}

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

    def divide(self, frontier: cython.int, state: State, openers: cython.int) -> Quotient:
        """The quotient of a frontier by a state, where one of `openers` comes after the lexeme.

        Its leftover may omit tokens that are inside anyway, and those that leave on no opener.
        """
        if state.regex.largest_count > self.trie.longest:
            state = blurred(state, self.trie.longest)
        key: cython.ulonglong = tagged(BY_LEXEME, openers)
        quotient: Quotient | None = self.known.get(key, frontier, state.id)
        if quotient is None:
            if frontier == ROOT and state.encoding != GREEDY:
                quotient = self.amend(state, openers)
            if quotient is None:
                quotient = self.scan(frontier, state, openers)
            self.keep(key, frontier, state.id, quotient, quotient.inside.size)
        return quotient

    def amend(self, state: State, openers: cython.int) -> Quotient | None:
        """Derive a quotient from that of the loop which `state` soon falls into, if it can be done.

        Free text that has begun a trigger is such a state, and so is the first letter of a name. It
        allows a little less than its loop, so only the differences need a walk.
        """
        loop: State = step(state, RARE_LETTER)
        if loop is state or loop.final or step(loop, RARE_LETTER) is not loop:
            return None
        trie: Trie = self.trie
        if blurred(loop, trie.longest) is not loop:  # dividing by it could lead back here
            return None
        difference: Difference = Difference(trie, openers != NO_OPENERS)
        ours: Kinds = risky_kinds(state, self.known)
        theirs: Kinds = risky_kinds(loop, self.known)
        i: cython.int
        for i in range(3):
            difference.risky.bits[i] = ours.bits[i] | theirs.bits[i]
        if not difference.visit(ROOT, state, loop, True):
            return None
        wider: Quotient = self.divide(ROOT, loop, openers)
        quotient: Quotient = Quotient.__new__(Quotient)
        quotient.inside = difference.narrowed(wider.inside)
        if wider.leftover != NOWHERE:
            nodes: Ints = Ints.__new__(Ints)
            self.entries(wider.leftover, nodes)
            difference.keep_leaving(nodes)
        quotient.leftover = self.number_of(difference.leaving)
        return quotient

    def scan(self, frontier: cython.int, state: State, openers: cython.int) -> Quotient:
        """Work a quotient out by walking the trie below the frontier.

        If many tokens lie there, the state's slice supplies most of them at once, and the walk
        visits only the subtrees that hold others.
        """
        trie: Trie = self.trie
        at_root: cython.bint = frontier == ROOT
        scan: Scan = new_scan(trie, state, openers)
        is_string: cython.bint = state.encoding >= JSON_STRING and state.phase == BOUNDARY
        if at_root and is_string:
            scan.wanted = ~QUOTING
        nodes: Ints = Ints.__new__(Ints)
        tokens: cython.int = self.viable_entries(frontier, state_starts(state) & scan.wanted, nodes)
        found: Slice | None = self.slice_of(state, at_root) if tokens > trie.width >> 3 else None
        base: TokenSet | None = None
        if found is not None:
            if at_root or tokens > trie.width:
                base = self.slice_tokens(found, frontier, scan.inside)
            scan.use_slice(found, state, base, self.known)
        if not (at_root and scan.is_given()):
            base = self.walk_entries(scan, nodes, state, at_root, openers)
        spend(10 + (scan.visited >> 4))
        if at_root and is_string:
            return self.with_quoted(state, base, scan)
        quotient: Quotient = Quotient.__new__(Quotient)
        quotient.inside = compact_set(base, scan.inside, trie.width)
        quotient.leftover = self.number_of(scan.leaving)
        return quotient

    def with_quoted(self, state: State, base: TokenSet | None, scan: Scan) -> Quotient:
        """Complete the scan of a JSON string's state from the root.

        A new bitmask would cost more than all the rest, so a state with counts, which few outputs
        pass twice, keeps a long list. Others mostly differ in nothing, and share a bitmask.
        """
        quoted: Quotient = self.divide_quoted(state)
        quotient: Quotient = Quotient.__new__(Quotient)
        quotient.leftover = quoted.leftover  # a token can leave only by a quote
        width: cython.int = self.trie.width
        is_counted: cython.bint = state.regex.kind == REPEAT and state.regex.largest_count > 1
        if base is None or is_counted or quoted.inside.count <= width >> 5:
            scan.inside.extend(quoted.inside.ids, quoted.inside.count)
        else:
            dense: TokenSet | None = self.known.get(WITH_QUOTED, base.id, id(quoted))
            if dense is None:
                dense = dense_copy(base, width)
                dense.unite(quoted.inside)
                self.keep(WITH_QUOTED, base.id, id(quoted), dense, dense.size)
            base = dense
        quotient.inside = listed_set(base, scan.inside)
        if scan.inside.size > width >> 2:
            quotient.inside = dense_copy(quotient.inside, width)
        return quotient

    def walk_entries(
        self, scan: Scan, nodes: Ints, state: State, at_root: cython.bint, openers: cython.int
    ) -> TokenSet | None:
        """Run a scan from these nodes, and return the bitmask that its list adds to."""
        trie: Trie = self.trie
        base: TokenSet | None = scan.given
        # A lexeme that may end before its first byte is skipped by the closure, so that case is
        # no leftover. A greedy one is not skipped: whether it ends depends on the byte.
        may_end: cython.bint = scan.greedy and state.accepting and scan.wants_leftover
        quotient: Quotient
        i: cython.int
        lexemes.borrowers += 1
        try:
            for i in range(nodes.size):
                index: cython.int = nodes.data[i]
                target: State | None = scan.handed_on(index, state) if at_root else None
                if target is None:
                    scan.enter(index, state, at_root, may_end)
                    continue
                quotient = self.divide(index, target, openers)
                base = self.absorb(base, quotient.inside, scan.inside)
                scan.take(trie.nodes[index].first_token, trie.nodes[index].own_end)
                if quotient.leftover != NOWHERE:
                    self.entries(quotient.leftover, scan.leaving)
        finally:
            lexemes.borrowers -= 1
        return base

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

    def slice_of(self, state: State, at_root: cython.bint) -> Slice | None:
        found: Slice | None = self.known.get(SLICE, state.id, at_root)
        if found is None:
            found = slice_of(state, at_root, self.trie, self.known)
            if found is not None:
                self.keep(SLICE, state.id, at_root, found, 80)
        return found

    def slice_tokens(self, found: Slice, frontier: cython.int, ids: Ints) -> TokenSet:
        """The slice as a bitmask. Its tokens that are too long for that are added to `ids`."""
        nodes: Ints = Ints.__new__(Ints)
        self.entries(frontier, nodes)
        tokens: TokenSet = self.slices.tokens(found, frontier, nodes, ids)
        self.size += self.slices.growth
        self.slices.growth = 0
        return tokens

    def divide_quoted(self, state: State) -> Quotient:
        """The quotient, by a JSON string's state, of the tokens with a quote or a backslash."""
        reached: Ints = self.quoted.reached(state)
        spend(10 + (reached.size >> 4))
        key: bytes = reached.to_bytes()
        quotient: Quotient | None = self.by_quoted.get(key)
        if quotient is None:
            ids: Ints = Ints.__new__(Ints)
            leaving: Ints = Ints.__new__(Ints)
            self.quoted.sort(reached, ids, leaving)
            quotient = Quotient.__new__(Quotient)
            quotient.inside, quotient.leftover = listed_set(None, ids), self.number_of(leaving)
            self.by_quoted[key] = quotient
            self.size += ENTRY_BYTES + len(key) + quotient.inside.size
        return quotient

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
