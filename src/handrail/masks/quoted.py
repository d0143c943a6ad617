# cython: language_level=3, boundscheck=False, wraparound=False
"""The tokens that can end a JSON string or hold an escape, in a small trie of their own.

They are one token in a hundred, but lie all over the large trie, and a slice can take none of them.
Each new state of a JSON string walks this trie for them, so its scan can pass them over.

Invariants, since nothing here is bounds-checked:

- `storage` holds three integers for each `Entry`, depth first. An entry's `end` is the number of
  the first entry that is not under it.
- `visit` borrows states from transition tables, so `lexemes.borrowers` is raised around it.
- Recursion is at most as deep as the longest token.
"""

from typing import Any

import cython

if not cython.compiled:
    from handrail.grammar.regular import lexemes
    from handrail.grammar.regular.expressions import ANYTHING
    from handrail.grammar.regular.lexemes import BOUNDARY, DEAD, JSON_STRING, State, state_of, step
    from handrail.masks.slices import PLAIN_KINDS
    from handrail.native.tokensets import Ints
    from handrail.parsing.starts import QUOTING, START, state_starts
    from handrail.vocabulary.trie import Trie, kind_of

    Entry = Any  # its `node` is of the large trie, or 0 if it only leads to a quote or a backslash
    Kinds = Any
    TrieNode = Any


ONE = cython.declare(cython.ulonglong, 1)


@cython.cfunc
def _add_spelled(kinds: cython.pointer[Kinds], byte: cython.int, state: State) -> cython.int:
    """Add the kinds of the characters that `byte` may help to spell, when `state` reads it."""
    kind: cython.int = kind_of(byte)
    if state.phase != BOUNDARY and byte == 0x75:  # the `u` of an escape, which can spell any
        for kind in range(192):
            kinds.bits[kind >> 6] |= ONE << (kind & 63)
    elif state.phase != BOUNDARY and 0x61 <= byte <= 0x7A:  # a control character
        kinds.bits[0] |= 0xFFFF_FFFF
    elif kind >= 0:
        kinds.bits[kind >> 6] |= ONE << (kind & 63)
    return 0


@cython.no_gc
@cython.final
@cython.cclass
class QuotedTokens:
    trie: Trie
    storage: Ints
    is_plain: cython.bint[256]  # all tokens that begin with this byte can stand in a string as is
    closing: Kinds  # a superset of those of the characters in a token before it ends a string
    longest: cython.int  # the most bytes in a token before it ends a string

    def __init__(self, trie: Trie) -> None:
        self.trie, self.storage = trie, Ints()
        self.copy(0, state_of(ANYTHING, JSON_STRING), False, 0)
        i: cython.int
        for i in range(trie.nodes[0].first_child, trie.nodes[0].child_end):
            kinds: Kinds = trie.kinds[i]
            self.is_plain[trie.labels[i]] = trie.labels[i] < 0x80 and not (
                kinds.bits[0] & ~PLAIN_KINDS.bits[0]
                | kinds.bits[1] & ~PLAIN_KINDS.bits[1]
                | kinds.bits[2] & ~PLAIN_KINDS.bits[2]
            )

    def copy(
        self, parent: cython.int, state: State, quoted: cython.bint, depth: cython.int
    ) -> cython.int:
        """Add the nodes under `parent` that `state`, of a string with any contents, gets to.

        `quoted`: a backslash has been read. Returns whether any of them ends the string.
        """
        trie: Trie = self.trie
        ends: cython.bint = False
        i: cython.int
        for i in range(trie.nodes[parent].first_child, trie.nodes[parent].child_end):
            is_own: cython.bint = quoted or START[trie.labels[i]] & QUOTING != 0
            leads: cython.ulonglong = trie.kinds[i].bits[0] >> 0x22 | trie.kinds[i].bits[1] >> 0x1C
            target: State = step(state, trie.labels[i]) if is_own or leads & 1 else DEAD
            if target is DEAD:
                continue
            start: cython.int = self.storage.size
            self.storage.add(trie.labels[i])
            self.storage.add(0)
            self.storage.add(i if is_own else 0)
            if target.final:
                ends, self.longest = True, max(self.longest, depth)
            elif self.copy(i, target, is_own, depth + 1):
                ends = True
                _add_spelled(cython.address(self.closing), trie.labels[i], state)
            self.storage.data[start + 1] = self.storage.size // 3
            if not is_own and self.storage.size == start + 3:
                self.storage.size = start
        return ends

    def reached(self, state: State) -> Ints:
        """The nodes that a string's state gets to by way of a quote or a backslash.

        Each is doubled, plus one if the string ends there. Many states have the same list.
        """
        found: Ints = Ints.__new__(Ints)
        found.reserve(self.storage.size // 3)
        lexemes.borrowers += 1
        try:
            self.visit(0, self.storage.size // 3, state, found)
        finally:
            lexemes.borrowers -= 1
        return found

    def visit(self, first: cython.int, end: cython.int, state: State, found: Ints) -> cython.int:
        entries: cython.pointer[Entry] = cython.cast(cython.pointer[Entry], self.storage.data)
        starts: cython.ulonglong = state.starts or state_starts(state)
        while first < end:
            entry: cython.pointer[Entry] = entries + first
            if START[entry.label] & starts:
                known: cython.p_void = state.table[entry.label]
                target: State = cython.cast(State, known) if known else step(state, entry.label)
                if target is not DEAD:
                    found.data[found.size] = 2 * entry.node + target.final
                    found.size += entry.node != 0
                    if entry.end > first + 1:
                        self.visit(first + 1, entry.end, target, found)
            first = entry.end
        return 0

    def sort(self, found: Ints, ids: Ints, leaving: Ints) -> cython.int:
        """Turn a list from `reached` into the tokens inside, and the nodes left over."""
        i: cython.int
        child: cython.int
        for i in range(found.size):
            node: cython.pointer[TrieNode] = self.trie.nodes + (found.data[i] >> 1)
            ids.extend(self.trie.ids + node.first_token, node.own_end - node.first_token)
            for child in range(node.first_child, node.child_end if found.data[i] & 1 else 0):
                leaving.add(child)
        return 0
