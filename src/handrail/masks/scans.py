# cython: language_level=3, boundscheck=False, wraparound=False
"""Walks the token trie beside a lexeme's automaton.

Invariants, since nothing here is bounds-checked:

- Every node number comes from `trie` itself, and every `TokenSet` is over its tokens.
- `Scan.visit` borrows states from transition tables, so `lexemes.borrowers` must be raised.
- Recursion is at most as deep as the longest token.
"""

from typing import Any

import cython

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.lexemes import DEAD, GREEDY, JSON_STRING, State, step
    from handrail.masks.openers import NO_OPENERS, kinds_of
    from handrail.masks.slices import ANY_LENGTH, Slice, other_kinds
    from handrail.native.table import Table
    from handrail.native.tokensets import Ints, TokenSet, dense_copy
    from handrail.parsing.starts import ANY_START, QUOTING, START, state_starts
    from handrail.parsing.stepping import is_barred
    from handrail.vocabulary.trie import Trie

    Kinds = Any
    TrieNode = Any

MOST_VISITS = cython.declare(cython.int, 1500)  # for a difference; past these, a scan is quicker
MOST_CUTS = cython.declare(cython.int, 32)
ONE = cython.declare(cython.ulonglong, 1)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def meet(a: Kinds, b: Kinds) -> cython.bint:
    """Whether two sets share a kind."""
    return a.bits[0] & b.bits[0] | a.bits[1] & b.bits[1] | a.bits[2] & b.bits[2] != 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def has(kinds: Kinds, byte: cython.int) -> cython.bint:
    """Whether a byte begins a character of these kinds."""
    if byte < 0x80:
        return kinds.bits[byte >> 6] >> (byte & 63) & 1
    return byte >= 0xC0 and kinds.bits[2] >> (byte & 63) & 1


def new_scan(trie: Trie, state: State, openers: cython.int) -> "Scan":
    scan: Scan = Scan.__new__(Scan)
    scan.trie, scan.inside, scan.leaving = trie, Ints.__new__(Ints), Ints.__new__(Ints)
    scan.wants_leftover, scan.greedy = openers != NO_OPENERS, state.encoding == GREEDY
    scan.following, scan.wanted = kinds_of(openers), ANY_START
    return scan


@cython.no_gc
@cython.final
@cython.cclass
class Scan:
    """Finds the tokens that stay inside, and the nodes at which the others may leave."""

    trie: Trie
    inside: Ints
    leaving: Ints
    wants_leftover: cython.bint
    greedy: cython.bint
    following: Kinds  # the kinds that can begin what comes after the lexeme
    wanted: cython.ulonglong  # the starts that it follows: all, or all but `QUOTING`
    visited: cython.longlong

    slice: Slice | None
    outside: Kinds  # the kinds that the slice lacks
    given: TokenSet | None  # the slice's tokens, which therefore need not be listed
    relevant: Kinds  # a token with none of these can neither stay inside nor leave, unless given
    closed: cython.bint  # nor can one of the slice's kinds that is too long for it

    # For the subtree being walked:
    length: cython.int  # of the slice, in characters from a token's start
    covered: cython.bint  # `given` has all the slice's tokens in it

    def use_slice(
        self, found: Slice, state: State, given: TokenSet | None, known: Table
    ) -> cython.int:
        self.slice, self.given = found, given
        k: cython.int
        for k in range(3):
            self.outside.bits[k] = ~found.kinds.bits[k]
        if given is not None:
            leaving: Kinds = self.following
            if state.encoding >= JSON_STRING:  # it is left only after its quote
                leaving = kinds_of(NO_OPENERS)
            self.closed = found.closed and not meet(leaving, found.kinds)
            self.relevant = other_kinds(state, found, known)
            if state.encoding >= JSON_STRING and self.wanted & QUOTING:  # anything may follow these
                self.relevant.bits[0] |= ONE << 0x22
                self.relevant.bits[1] |= ONE << (0x5C - 64)
            for k in range(3):
                continuing: cython.ulonglong = found.kinds.bits[k] if self.greedy else 0
                self.relevant.bits[k] |= leaving.bits[k] & ~continuing
        return 0

    def is_given(self) -> cython.bint:
        """Whether a walk from the root would find nothing but the slice."""
        if self.given is None or meet(self.relevant, self.relevant):
            return False
        return self.closed or cython.cast(Slice, self.slice).length == ANY_LENGTH

    def handed_on(self, index: cython.int, state: State) -> State | None:
        """The state after a child of the root, if its subtree is worth a quotient of its own.

        Half of all tokens begin with a space, and the state after it may have a better slice.
        """
        node: cython.pointer[TrieNode] = self.trie.nodes + index
        if node.token_end - node.first_token <= self.trie.width >> 3:
            return None
        if self.slice is not None and not has(self.outside, self.trie.labels[index]):
            return None
        target: State = step(state, self.trie.labels[index])
        return None if target.final or (target.accepting and self.wants_leftover) else target

    def enter(
        self, index: cython.int, state: State, at_root: cython.bint, ends: cython.bint
    ) -> cython.bint:
        """Walk the subtree of one of the frontier's nodes."""
        second: cython.bint = self.trie.second_start <= index < self.trie.second_end
        self.covered = self.given is not None and (at_root or second)
        if self.slice is not None:
            self.length = self.slice.length + second
        return self.visit(index, index + 1, state, self.slice is not None, ends)

    def visit(
        self, first: cython.int, end: cython.int, state: State, pure: cython.bint, ends: cython.bint
    ) -> cython.bint:
        """Walk the sibling nodes `first` to `end`, and tell whether all their tokens stay inside.

        `state` is the state before their byte. `pure` says that the text so far is of the slice's
        kinds, so that a subtree with no other kind needs no walk. `ends` says that the lexeme may
        end before their byte: a node with a token that does not stay inside then joins the
        leftover.
        """
        nodes: cython.pointer[TrieNode] = self.trie.nodes
        labels: cython.p_uchar = self.trie.labels
        node: cython.pointer[TrieNode]
        known: cython.p_void
        target: State
        starts: cython.ulonglong = (state.starts or state_starts(state)) & self.wanted
        all_inside: cython.bint = True
        i: cython.int
        self.visited += end - first
        for i in range(first, end):
            node = nodes + i
            known = state.table[labels[i]]
            if START[labels[i]] & starts and known != cython.cast(cython.p_void, DEAD):
                if pure and (node.longest <= self.length or (self.closed and self.covered)):
                    if not meet(self.trie.kinds[i], self.outside):
                        if node.longest > self.length:
                            all_inside = False
                        elif not self.covered:
                            self.take(node.first_token, node.token_end)
                        continue
                    if self.covered and not meet(self.trie.kinds[i], self.relevant):
                        all_inside = False
                        continue
                target = cython.cast(State, known) if known else step(state, labels[i])
                if target is not DEAD:
                    if node.first_token < node.own_end:
                        self.take(node.first_token, node.own_end)
                    if node.first_child == node.child_end:
                        continue
                    if self.visit(
                        node.first_child,
                        node.child_end,
                        target,
                        pure and not has(self.outside, labels[i]),
                        target.accepting and self.wants_leftover,
                    ):
                        continue
                    if self.greedy:
                        all_inside = False
                        continue
            all_inside = False
            if (
                ends
                and (labels[i] >= 0x80 or has(self.following, labels[i]))
                and not (self.greedy and is_barred(state, labels[i]))
            ):
                self.leaving.add(i)
        return all_inside

    def take(self, first: cython.int, end: cython.int) -> cython.int:
        """Add the tokens `trie.ids[first:end]` to those inside, unless they are given."""
        inside: Ints = self.inside
        given: cython.p_uint = cython.NULL if self.given is None else self.given.bitmap
        if inside.size + end - first > inside.capacity:
            inside.reserve(end - first)
        ids: cython.p_int = self.trie.ids
        taken: cython.p_int = inside.data
        size: cython.int = inside.size
        i: cython.int
        token: cython.int
        for i in range(first, end):
            token = taken[size] = ids[i]
            size += given == cython.NULL or not given[token >> 5] >> (token & 31) & 1
        inside.size = size
        return 0


@cython.final
@cython.cclass
class Difference:
    """Finds what one state of a RAW lexeme lacks of another, looking only where they differ."""

    trie: Trie
    wants_leftover: cython.bint
    risky: Kinds  # a token with none of these stays inside from both states
    cuts: Ints  # the nodes at which only the wider state goes on
    leaving: Ints
    room: cython.int  # nodes that may still be visited

    def __init__(self, trie: Trie, wants_leftover: cython.bint) -> None:
        self.trie, self.wants_leftover, self.room = trie, wants_leftover, MOST_VISITS
        self.cuts, self.leaving = Ints.__new__(Ints), Ints.__new__(Ints)

    def visit(
        self, parent: cython.int, state: State, wider: State, safe: cython.bint
    ) -> cython.bint:
        """Walk both states below `parent`, and note each place where only the wider one goes on.

        False if they differ in many places, or in any other way. `safe` says that the text so far
        has no risky kind.
        """
        node: cython.pointer[TrieNode] = self.trie.nodes + parent
        self.room -= node.child_end - node.first_child
        ends: cython.bint = parent != 0 and self.wants_leftover
        if self.room < 0 or (ends and state.accepting != wider.accepting):
            return False
        spend(1 + ((node.child_end - node.first_child) >> 3))
        i: cython.int
        for i in range(node.first_child, node.child_end):
            if safe and not meet(self.trie.kinds[i], self.risky):
                continue
            ours: State = step(state, self.trie.labels[i])
            theirs: State = step(wider, self.trie.labels[i])
            if ours is theirs:
                continue
            if ours is DEAD:
                self.cuts.add(i)
                self.room -= (self.trie.nodes[i].token_end - self.trie.nodes[i].first_token) >> 3
            elif theirs is DEAD or not self.visit(
                i, ours, theirs, safe and not has(self.risky, self.trie.labels[i])
            ):
                return False
            if ends and state.accepting:
                self.leaving.add(i)
        return self.room >= 0 and self.cuts.size <= MOST_CUTS

    def narrowed(self, inside: TokenSet) -> TokenSet:
        """The wider state's tokens, less those under a cut."""
        if self.cuts.size == 0:
            return inside
        tokens: TokenSet = dense_copy(inside, self.trie.width)
        ids: cython.p_int = self.trie.ids
        one: cython.uint = 1
        i: cython.int
        j: cython.int
        for i in range(self.cuts.size):
            node: cython.pointer[TrieNode] = self.trie.nodes + self.cuts.data[i]
            for j in range(node.first_token, node.token_end):
                tokens.bitmap[ids[j] >> 5] &= ~(one << (ids[j] & 31))
        return tokens

    def keep_leaving(self, nodes: Ints) -> cython.int:
        """Add those of the wider state's leftover that lie under no cut."""
        spend((nodes.size * self.cuts.size) >> 6)
        i: cython.int
        j: cython.int
        for i in range(nodes.size):
            first: cython.int = self.trie.nodes[nodes.data[i]].first_token
            for j in range(self.cuts.size):
                cut: cython.pointer[TrieNode] = self.trie.nodes + self.cuts.data[j]
                if nodes.data[i] >= self.cuts.data[j] and cut.first_token <= first < cut.token_end:
                    break
            else:
                self.leaving.add(nodes.data[i])
        return 0


@cython.final
@cython.cclass
class Grouping:
    """Groups the tokens that stay inside a lexeme by the state that they lead to."""

    trie: Trie
    by_state: Table
    groups: list[tuple[State, Ints]]
    visited: cython.longlong

    def __init__(self, trie: Trie, nodes: Ints, state: State) -> None:
        self.trie, self.by_state, self.groups = trie, Table(), []
        i: cython.int
        for i in range(nodes.size):
            self.visit(nodes.data[i], state)
        spend(self.visited >> 3)

    def visit(self, index: cython.int, state: State) -> cython.int:
        self.visited += 1
        target: State = step(state, self.trie.labels[index])
        if target is DEAD:
            return 0
        node: cython.pointer[TrieNode] = self.trie.nodes + index
        if node.own_end > node.first_token:
            ids: Ints | None = self.by_state.get(target.id, 0, 0)
            if ids is None:
                ids = Ints.__new__(Ints)
                self.by_state.put(target.id, 0, 0, ids)
                self.groups.append((target, ids))
            ids.extend(self.trie.ids + node.first_token, node.own_end - node.first_token)
        child: cython.int
        for child in range(node.first_child, node.child_end):
            self.visit(child, target)
        return 0
