# cython: language_level=3, boundscheck=False, wraparound=False
"""Divides the vocabulary by a lexeme: the tokens that stay inside it, and what is left of the rest.

A quotient's key names no grammar, so all grammars on a vocabulary share it.

Invariants, since nothing here is bounds-checked, beside those of `frontiers`:

- `lexemes.borrowers` is raised during a scan, so that no automaton state is freed under it.
"""

from typing import Any

import cython
from cython.cimports.handrail.grammar.regular.lexemes import GREEDY
from cython.cimports.handrail.native.keys import (
    BY_LEXEME,
    SLICE,
    WITH_QUOTED,
    tagged,
)

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular import lexemes
    from handrail.grammar.regular.expressions import ANY_CHAR, REPEAT, counted
    from handrail.grammar.regular.lexemes import (
        BOUNDARY,
        JSON_STRING,
        State,
        blurred,
        state_of,
        step,
    )
    from handrail.masks.frontiers import ENTRY_BYTES, NOWHERE, ROOT, Frontiers, Quotient
    from handrail.masks.openers import NO_OPENERS
    from handrail.masks.quoted import QuotedTokens
    from handrail.masks.scans import Difference, Scan, new_scan
    from handrail.masks.slice_tokens import SliceTokens
    from handrail.masks.slices import (
        Slice,
        is_unanchored,
        needs_others,
        risky_kinds,
        slice_of,
    )
    from handrail.native.tokensets import (
        Ints,
        TokenSet,
        compact_set,
        dense_copy,
        listed_set,
    )
    from handrail.parsing.starts import QUOTING, state_starts
    from handrail.vocabulary.trie import Trie

    Kinds = Any

RARE_LETTER = cython.declare(cython.int, ord("z"))  # unlikely to continue a trigger or keyword


@cython.final
@cython.cclass
class Quotients(Frontiers):
    """The cache of quotients for one vocabulary.

    It only grows. Its owner evicts by starting a new one, so frontier numbers never dangle.
    """

    named: dict[frozenset[int], TokenSet]  # for each negated `Tokens` term, what it allows
    slices: SliceTokens
    quoted: QuotedTokens
    by_quoted: dict[bytes, Quotient]  # for each list from `quoted`

    def __init__(self, trie: Trie) -> None:
        super().__init__(trie)
        self.named, self.by_quoted = {}, {}
        self.slices, self.quoted = SliceTokens(trie), QuotedTokens(trie)

    def divide(self, frontier: cython.int, state: State, openers: cython.int) -> Quotient:
        """The quotient of a frontier by a state, where one of `openers` comes after the lexeme.

        Its leftover may omit tokens that are inside anyway, and those that leave on no opener.
        """
        if state.regex.largest_count > self.trie.longest:
            state = blurred(state, self.trie.longest)
        key: cython.ulonglong = tagged(BY_LEXEME, openers)
        quotient: Quotient | None = self.known.get(key, frontier, state.id)
        if quotient is None:
            if frontier == ROOT and is_unanchored(state):
                quotient = self.divide_unanchored(state, openers)
            elif frontier == ROOT and state.encoding != GREEDY:
                quotient = self.amend(state, openers)
            if quotient is None:
                quotient = self.scan(frontier, state, openers)
            self.keep(key, frontier, state.id, quotient, quotient.inside.size)
        return quotient

    def divide_unanchored(self, state: State, openers: cython.int) -> Quotient | None:
        """If no one token can end the string, its quotient is that of any long string."""
        least: cython.int = self.quoted.longest + 1
        far: State = state_of(counted(ANY_CHAR, least, -1), state.encoding)
        if state is not far and (
            state.regex.min_length >= least
            or needs_others(state.regex, self.quoted.closing, self.known)
        ):
            return self.divide(ROOT, far, openers)
        return None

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
        is_counted: cython.bint = state.regex.kind == REPEAT and state.regex.high > 0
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
