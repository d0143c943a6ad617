# cython: language_level=3, boundscheck=False, wraparound=False
r"""A small stand-in for the token trie, for patterns that tell few characters apart.

To `[\w.]{1,64}@\w{2,30}`, the tokens `abc` and `été` are the same. A *class trie* spells each token
with one character for each class, which leaves a few thousand nodes of some hundred thousand. It
pays for a pattern whose counts give a new state at nearly every token, each needing a scan.

Invariants, since nothing here is bounds-checked: each node number comes from the trie that it
indexes, and recursion is at most as deep as the longest token.
"""

from typing import Any

import cython
from cython.cimports.handrail.grammar.meter import spend
from cython.cimports.handrail.grammar.regular.derivatives import derive
from cython.cimports.handrail.grammar.regular.edges import edge_class, edge_start
from cython.cimports.handrail.grammar.regular.expressions import (
    ANY_CHAR,
    CHARS,
    COMPUTED,
    Edges,
    Regex,
    new_edges,
)
from cython.cimports.handrail.grammar.regular.lexemes import DEAD, JSON_STRING, step
from cython.cimports.handrail.grammar.regular.partitions import overlay, partition_of
from cython.cimports.handrail.masks.frontiers import ROOT
from cython.cimports.handrail.native.keys import CLASS_TRIES
from cython.cimports.handrail.native.tokensets import (
    Ints,
    append,
    dense_copy,
    dense_set,
    listed_set,
)
from cython.cimports.handrail.vocabulary.trie import Trie, TrieNode

from handrail.grammar.meter import steps_left

if not cython.compiled:
    from handrail.grammar.regular.lexemes import State
    from handrail.masks.frontiers import Quotient
    from handrail.masks.quotients import Quotients

MOST_PARTS = cython.declare(cython.int, 400)  # of an expression, that are searched for its sets
CHEAP_SCAN = cython.declare(cython.int, 400)  # steps; a class trie would be no quicker
MOST_SETS = cython.declare(cython.int, 24)
SPARE_SETS = cython.declare(cython.int, 4)  # that a class trie may have beyond those of a state
MOST_CLASSES = cython.declare(cython.int, 64)  # a set of them is one word
MOST_LETTERS = cython.declare(cython.int, 5)  # classes among a to z; more leave too many nodes
QUOTE = cython.declare(cython.int, 0x22)
BACKSLASH = cython.declare(cython.int, 0x5C)
AS_WRITTEN = cython.declare(cython.int, -1)  # in place of the bytes that a character still owes
ONE = cython.declare(cython.ulonglong, 1)

_BYTES = cython.declare(list, [bytes((byte,)) for byte in range(256)])
_JSON_MARKS = partition_of([(0, 0x1F, 1), (QUOTE, QUOTE, 2), (BACKSLASH, BACKSLASH, 3)], 0)[0]


def divide_by_classes(quotients: Quotients, state: State, openers: cython.int) -> Quotient:
    """`quotients.divide` at the root, between characters, for a JSON string or the last lexeme.

    A class trie is built once scans for the same sets of characters have cost as much as it will.
    """
    is_json: cython.bint = state.encoding >= JSON_STRING
    shelf: _Shelf | None = quotients.known.get(CLASS_TRIES, is_json, 0)
    sets = _sets_of(state) if shelf is not None and shelf.tries and _takes_words(state) else None
    found: _ClassTrie | None
    if shelf is not None and sets is not None and (found := shelf.find(sets)) is not None:
        return found.divide(quotients, state)
    before: cython.longlong = steps_left()
    quotient: Quotient = quotients.divide(ROOT, state, openers)
    steps: cython.longlong = before - steps_left()
    if steps > CHEAP_SCAN and suits_classes(state) and (sets := sets or _sets_of(state)):
        if shelf is None:
            shelf = _Shelf()
            quotients.keep(CLASS_TRIES, is_json, 0, shelf, 0)
        shelf.count(quotients, sets, steps, is_json)
    return quotient


def suits_classes(state: State) -> cython.bint:
    """Whether a class trie for the state's sets of characters is likely to be small and of use."""
    sets = _sets_of(state) if _takes_words(state) else None
    if sets is None:
        return False
    partitions = [new_edges(partition, []) for partition in sets]
    letters = {
        tuple([_class_of(edges, letter) for edges in partitions])
        for letter in range(ord("a"), ord("z") + 1)
    }
    return len(letters) <= MOST_LETTERS


@cython.cfunc
def _class_of(edges: Edges, point: cython.int) -> cython.int:
    return edge_class(edges, edges.index(point))


@cython.cfunc
def _takes_words(state: State) -> cython.bint:
    """Whether common letters may come next, or after a space. If not, a scan is short anyway."""
    if step(state, ord("t")) is DEAD and step(state, ord("T")) is DEAD:
        return step(step(state, ord(" ")), ord("t")) is not DEAD
    return True


@cython.cfunc
def _sets_of(state: State) -> frozenset | None:
    """The partitions of the sets in a state's expression, or None if they are many or unknown."""
    parts: list[Regex] = [state.regex]
    seen: set[Regex] = {state.regex}
    sets: list[bytes] = []
    part: Regex
    for part in parts:
        inner: Any = part.items or (part.first, part.rest)
        if part.kind == CHARS:
            sets.append(derive(part).storage)
        elif part.kind == COMPUTED:
            inner = cython.cast(object, part).operands()
        if inner is None or len(sets) > MOST_SETS or len(parts) > MOST_PARTS:
            return None
        for item in inner:
            if item is not None and item not in seen:
                seen.add(item)
                parts.append(item)
    spend(len(parts))
    return frozenset(sets)


@cython.final
@cython.cclass
class _Shelf:
    """The class tries of one vocabulary, either for JSON strings or for plain text."""

    tries: list["_ClassTrie"]
    spent: dict[frozenset[bytes], int]  # the steps of scans, for sets that have no class trie

    def __init__(self) -> None:
        self.tries, self.spent = [], {}

    @cython.cfunc
    def find(self, sets: frozenset) -> "_ClassTrie | None":
        found: _ClassTrie
        for found in self.tries:
            if len(found.sets) <= len(sets) + SPARE_SETS and sets <= found.sets:
                return found
        return None

    @cython.cfunc
    def count(
        self, quotients: Quotients, sets: frozenset, steps: cython.longlong, is_json: cython.bint
    ) -> cython.int:
        """Note the cost of a scan, and build a class trie if that is now due."""
        quotients.size += 0 if sets in self.spent else 400
        self.spent[sets] = self.spent.get(sets, 0) + steps
        if self.spent[sets] > quotients.trie.size >> 2:
            self.spent[sets] = -(1 << 60)  # so that one which is too large is not tried again
            if (made := _built(quotients, sets, is_json)) is not None:
                self.tries.append(made)
        return 0


@cython.no_gc
@cython.final
@cython.cclass
class _ClassTrie:
    """Node 0 is the root. The lists have an entry for each node."""

    sets: frozenset[bytes]
    labels: Ints
    first_child: Ints  # or 0, as for `sibling`
    sibling: Ints
    tokens: list[Ints | None]  # those that end at the node
    exits: list[Ints | None]  # if its byte is a quote: the nodes of the token trie that follow it

    # The last state that was divided, from which the next mostly differs in a few nodes.
    reached: bytearray  # for each node: 1 if its text is inside, and 2 if it also ends the string
    last: Quotient
    known: dict[bytes, Quotient]  # by `reached`

    @cython.cfunc
    def child(self, node: cython.int, byte: cython.int) -> cython.int:
        """It is made if there is none."""
        child: cython.int = self.first_child.data[node]
        while child and self.labels.data[child] != byte:
            child = self.sibling.data[child]
        if not child:
            child = self.add_node(byte, self.first_child.data[node])
            self.first_child.data[node] = child
        return child

    @cython.cfunc
    def add_node(self, byte: cython.int, sibling: cython.int) -> cython.int:
        append(self.labels, byte)
        append(self.first_child, 0)
        append(self.sibling, sibling)
        self.tokens.append(None)
        self.exits.append(None)
        return self.labels.size - 1

    @cython.cfunc
    def visit(self, parent: cython.int, state: State, reached: cython.p_uchar) -> cython.int:
        node: cython.int = self.first_child.data[parent]
        while node:
            target: State = step(state, self.labels.data[node])
            if target is not DEAD:
                reached[node] = 1 + target.final
                if self.first_child.data[node]:
                    self.visit(node, target, reached)
            node = self.sibling.data[node]
        return 0

    @cython.cfunc
    def divide(self, quotients: Quotients, state: State) -> Quotient:
        """Walk the nodes, and amend the last quotient where they differ."""
        size: cython.int = self.labels.size
        reached: bytearray = bytearray(size)
        spend(10 + (size >> 4))
        self.visit(0, state, reached)
        key: bytes = bytes(reached)
        if key in self.known:
            return self.known[key]
        now: cython.p_uchar = reached
        before: cython.p_uchar = self.reached
        changes: Ints = Ints.__new__(Ints)
        leaving: Ints = Ints.__new__(Ints)
        ids: Ints | None
        node: cython.int
        i: cython.int
        for node in range(size):
            if (now[node] != 0) != (before[node] != 0) and (ids := self.tokens[node]) is not None:
                for i in range(ids.size):
                    append(changes, ids.data[i] if now[node] else ~ids.data[i])
            if now[node] == 2 and self.exits[node] is not None:
                leaving.join(self.exits[node])
        quotient: Quotient = Quotient.__new__(Quotient)
        quotient.inside = self.last.inside
        if changes.size:
            quotient.inside = dense_copy(listed_set(quotient.inside, changes), quotients.trie.width)
            quotients.size += quotient.inside.size
        quotient.leftover = quotients.number_of(leaving)
        self.reached, self.last, self.known[key] = reached, quotient, quotient
        quotients.size += len(key)
        return quotient


@cython.cfunc
def _built(quotients: Quotients, sets: frozenset, is_json: cython.bint) -> _ClassTrie | None:
    """None if it would not be much smaller than the token trie."""
    partition: bytes = derive(ANY_CHAR).storage  # it gives the surrogates their own class
    partition, pairs = overlay(partition, _JSON_MARKS if is_json else partition)
    for each in sets:
        partition, pairs = overlay(partition, each)
    if cython.cast(Ints, pairs).size > 2 * MOST_CLASSES:
        return None
    made: _ClassTrie = _ClassTrie.__new__(_ClassTrie)
    made.labels, made.first_child, made.sibling = Ints(), Ints(), Ints()
    made.sets, made.tokens, made.exits, made.known = sets, [], [], {}
    made.add_node(0, 0)
    speller: _Speller = _Speller(quotients, made, new_edges(partition, []), is_json)
    is_small: cython.bint = speller.visit(ROOT, 0, b"", 0, 0)
    spend(quotients.trie.size >> 3)
    if not is_small:
        return None
    made.reached, made.last = bytearray(made.labels.size), Quotient.__new__(Quotient)
    made.last.inside, made.last.leftover = (
        dense_set(quotients.trie.width),
        quotients.number_of(Ints()),
    )
    quotients.size += 200 * made.labels.size + 256 * quotients.trie.width
    return made


@cython.final
@cython.cclass
class _Speller:
    """Copies the token trie into a class trie."""

    quotients: Quotients
    trie: Trie
    made: _ClassTrie
    edges: Edges  # the classes
    is_json: cython.bint
    spellings: list[bytes | None]  # of each class: its first character. Surrogates have none
    in_ascii: cython.uchar[128]  # the spelling of each ASCII character's class
    beginnings: dict[int, bytes]  # of a character, for each set of classes that it may end up in

    def __init__(self, quotients: Quotients, made: _ClassTrie, edges: Edges, is_json: bool) -> None:
        self.quotients, self.trie, self.made = quotients, quotients.trie, made
        self.edges, self.is_json, self.spellings, self.beginnings = edges, is_json, [], {}
        for i in range(edges.size):
            if edge_class(edges, i) == len(self.spellings):
                self.spellings.append(chr(edge_start(edges, i)).encode(errors="ignore") or None)
        for i in range(0x80):
            self.in_ascii[i] = ord(self.spelling_of(i) or b"")

    @cython.cfunc
    def spelling_of(self, point: cython.int) -> bytes | None:
        return self.spellings[_class_of(self.edges, point)]

    @cython.cfunc
    def visit(
        self,
        parent: cython.int,
        place: cython.int,
        begun: bytes,
        bits: cython.int,
        owed: cython.int,
    ) -> cython.bint:
        """Copy what is below `parent` to `place`. False if the class trie has grown too large.

        `begun` has the bytes so far of a character that needs `owed` more, and `bits` their value.
        From the first backslash in a JSON string, tokens are copied as they are written.
        """
        nodes: cython.pointer[TrieNode] = self.trie.nodes
        index: cython.int
        for index in range(nodes[parent].first_child, nodes[parent].child_end):
            byte: cython.int = self.trie.labels[index]
            if owed > 0 or (owed == 0 and byte >= 0x80):
                self.visit_inside(index, place, begun, bits, owed)
                continue
            is_escaped: cython.bint = owed == AS_WRITTEN or (self.is_json and byte == BACKSLASH)
            node: cython.int = self.made.child(place, byte if is_escaped else self.in_ascii[byte])
            self.end_at(index, node)
            if nodes[index].first_child == nodes[index].child_end:
                continue
            if self.is_json and byte == QUOTE:
                if self.made.exits[node] is None:
                    self.made.exits[node] = Ints.__new__(Ints)
                self.quotients.entries(index, self.made.exits[node])
                if not is_escaped:
                    continue
            if not self.visit(index, node, b"", 0, AS_WRITTEN if is_escaped else 0):
                return False
        return self.made.labels.size <= 1000 + (self.trie.size >> 3)

    @cython.cfunc
    def visit_inside(
        self, index: cython.int, place: cython.int, begun: bytes, bits: cython.int, owed: cython.int
    ) -> cython.int:
        """Copy a node whose byte is part of a character outside ASCII, unless none has it there."""
        byte: cython.int = self.trie.labels[index]
        if not (0x80 <= byte < 0xC0 if owed else 0xC2 <= byte <= 0xF4):
            return 0
        if owed:
            bits, owed = bits << 6 | byte & 0x3F, owed - 1
        else:
            owed = 1 if byte < 0xE0 else (2 if byte < 0xF0 else 3)
            bits = byte & 0x3F >> owed
        if not owed:
            if (spelling := self.spelling_of(bits)) is not None:
                place = self.below(place, spelling)
                self.end_at(index, place)
                self.visit(index, place, b"", 0, 0)
            return 0
        begun += _BYTES[byte]
        width: cython.int = len(begun) + owed
        least: cython.int = 0x80 if width == 2 else (0x800 if width == 3 else 0x10000)
        low: cython.int = max(bits << 6 * owed, least)
        high: cython.int = min(((bits + 1) << 6 * owed) - 1, 0x10FFFF)
        if low > high:
            return 0
        if self.trie.nodes[index].first_token < self.trie.nodes[index].own_end:
            classes: cython.ulonglong = 0
            edge: cython.int
            for edge in range(self.edges.index(low), self.edges.index(high) + 1):
                classes |= ONE << edge_class(self.edges, edge)
            self.end_at(index, self.below(place, self.beginnings.setdefault(classes, begun)))
        return self.visit(index, place, begun, bits, owed)

    @cython.cfunc
    def below(self, place: cython.int, spelling: bytes) -> cython.int:
        byte: cython.uchar
        for byte in spelling:
            place = self.made.child(place, byte)
        return place

    @cython.cfunc
    def end_at(self, index: cython.int, node: cython.int) -> cython.int:
        """The tokens that end at `index` of the token trie end at `node` of the class trie."""
        source: cython.pointer[TrieNode] = self.trie.nodes + index
        if source.first_token < source.own_end:
            ids: Ints | None = self.made.tokens[node]
            if ids is None:
                ids = self.made.tokens[node] = Ints.__new__(Ints)
            for i in range(source.first_token, source.own_end):
                append(ids, self.trie.ids[i])
        return 0
