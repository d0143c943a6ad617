# cython: language_level=3, boundscheck=False, wraparound=False
"""Quotients of a name that gives way to keywords, from those of the plain name.

Each set of keywords beside a name makes another lexeme, and each letter of a keyword another
state, whose scan would read every word of the vocabulary again. But the keywords, like the bytes
that a greedy lexeme bars, change only where it may *end*. So the tokens inside are those of the
plain name, and the leftover is a part of its leftover.

Invariants, since nothing here is bounds-checked: every node is of the quotients' trie, and
recursion is at most as deep as the longest token.
"""

import cython
from cython.cimports.handrail.grammar.meter import spend
from cython.cimports.handrail.grammar.regular.combinations import union
from cython.cimports.handrail.grammar.regular.derivatives import is_alive
from cython.cimports.handrail.grammar.regular.expressions import (
    BOTH,
    CONCAT,
    ENDLESS,
    NOT,
    REPEAT,
    UNION,
    Regex,
)
from cython.cimports.handrail.grammar.regular.lexemes import BOUNDARY, DEAD, state_of, step
from cython.cimports.handrail.masks.frontiers import NOWHERE
from cython.cimports.handrail.native.keys import BY_LEXEME, tagged
from cython.cimports.handrail.native.tokensets import Ints
from cython.cimports.handrail.parsing.stepping import is_barred
from cython.cimports.handrail.vocabulary.trie import Kinds, Trie, TrieNode, kind_of

if not cython.compiled:
    from handrail.grammar.regular.lexemes import State
    from handrail.masks.frontiers import Quotient
    from handrail.masks.quotients import Quotients

ONE = cython.declare(cython.ulonglong, 1)


def divide_greedy(
    quotients: Quotients, frontier: cython.int, state: State, openers: cython.int
) -> Quotient:
    """`quotients.divide`, for the state of a greedy lexeme."""
    key: cython.ulonglong = tagged(BY_LEXEME, openers)
    quotient: Quotient | None = quotients.known.get(key, frontier, state.id)
    if quotient is not None:
        return quotient
    if state.phase == BOUNDARY and not state.regex.plain:
        plain: State = state_of(_plain(state.regex), state.encoding)
        if plain is not state and not plain.final:
            wider: Quotient = quotients.divide(frontier, plain, openers)
            quotient = _narrowed(quotients, frontier, state, plain, wider)
    if quotient is None:
        return quotients.divide(frontier, state, openers)
    quotients.keep(key, frontier, state.id, quotient, 0)
    return quotient


@cython.cfunc
def _plain(regex: Regex) -> Regex:
    """An expression with the same prefixes, and at least the same members, that bars less."""
    item: Regex
    spend(2)
    if regex.kind == UNION:
        return union([_plain(item) for item in regex.items if is_alive(item)])
    if regex.kind != BOTH:
        return regex
    kept: list[Regex] = []
    for item in regex.items:
        if item.kind != NOT or item.first.max_length == ENDLESS:
            kept.append(item)
    return kept[0] if len(kept) == 1 and _can_always_go_on(kept[0]) else regex


@cython.cfunc
def _can_always_go_on(regex: Regex) -> cython.bint:
    """Whether each prefix of a member surely begins endlessly many, so that a few may be lost."""
    if not regex.plain:
        return False
    while regex.kind == CONCAT:
        regex = regex.rest
    if regex.kind == UNION:
        return all([_can_always_go_on(item) for item in regex.items])
    return regex.kind == REPEAT and regex.high < 0


@cython.cfunc
def _narrowed(
    quotients: Quotients, frontier: cython.int, state: State, plain: State, wider: Quotient
) -> Quotient | None:
    """The plain state's quotient, less the nodes at which only that one can be left."""
    if wider.leftover == NOWHERE:
        return wider
    trie: Trie = quotients.trie
    leaving: Ints = Ints.__new__(Ints)
    quotients.entries(wider.leftover, leaving)
    search: _Search = _Search.__new__(_Search)
    search.trie, search.closed = trie, set()
    i: cython.int
    for i in range(leaving.size):
        kind: cython.int = kind_of(trie.labels[leaving.data[i]])
        if kind >= 0:  # no text goes on with any other byte
            search.kinds.bits[kind >> 6] |= ONE << (kind & 63)
    nodes: Ints = Ints.__new__(Ints)
    quotients.entries(frontier, nodes)
    spend(5 + ((leaving.size + nodes.size) >> 4))
    for i in range(nodes.size):
        search.visit(nodes.data[i], state, plain)
    if not search.closed:
        return wider
    if frontier >= trie.size:  # a token may get to such a node by another way too
        return None
    nodes.size = 0
    for i in range(leaving.size):
        if leaving.data[i] not in search.closed:
            nodes.add(leaving.data[i])
    quotient: Quotient = Quotient.__new__(Quotient)
    quotient.inside, quotient.leftover = wider.inside, quotients.number_of(nodes)
    return quotient


@cython.no_gc
@cython.final
@cython.cclass
class _Search:
    """Walks a state beside its plain state, where they differ and some token leaves."""

    trie: Trie
    kinds: Kinds  # of the bytes on which tokens leave the plain state
    closed: set[int]  # the nodes at which only the plain state can be left

    @cython.cfunc
    def visit(self, index: cython.int, state: State, plain: State) -> cython.int:
        below: cython.p_ulonglong = self.trie.kinds[index].bits
        wanted: cython.p_ulonglong = self.kinds.bits
        if not below[0] & wanted[0] | below[1] & wanted[1] | below[2] & wanted[2]:
            return 0
        spend(1)
        byte: cython.int = self.trie.labels[index]
        wider: State = step(plain, byte)
        if wider is DEAD:
            if plain.accepting and (not state.accepting or is_barred(state, byte)):
                self.closed.add(index)
            return 0
        target: State = step(state, byte)
        node: cython.pointer[TrieNode] = self.trie.nodes + index
        child: cython.int
        for child in range(node.first_child, node.child_end if target is not wider else 0):
            self.visit(child, target, wider)
        return 0
