# cython: language_level=3, wraparound=False
"""Finds a large slice of the vocabulary that a lexeme admits, without trying its tokens.

A slice is a set of character kinds (see `vocabulary/trie`) and a length: every text of those kinds,
up to that length, stays inside the lexeme. Any such slice is right; a larger one leaves less to
scan. `Kinds` is a set of 192 bits in three words.
"""

from typing import Any

import cython
from cython.cimports.handrail.grammar.regular.edges import edge_class, edge_start
from cython.cimports.handrail.native.keys import LONGEST_OF_KINDS, NEEDED_KINDS, TARGET_KINDS

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.derivatives import derive, is_alive
    from handrail.grammar.regular.expressions import (
        ANY_CHAR,
        BOTH,
        CHARS,
        COMPUTED,
        CONCAT,
        EPSILON,
        NOT,
        NOTHING,
        REPEAT,
        UNION,
        Edges,
        Regex,
    )
    from handrail.grammar.regular.lexemes import BOUNDARY, JSON_STRING, State
    from handrail.native.table import Table, untrack
    from handrail.vocabulary.trie import LENGTHS, Trie

    Kinds = Any
    PLAIN_KINDS: Any = None  # those that a JSON string holds as they are; declared in slices.pxd

ANY_LENGTH = 1 << 30
MOST_STATES = cython.declare(cython.int, 800)
MOST_OPTIONS = cython.declare(cython.int, 8)  # of a union, in which a run is looked for
MOST_PARTS = cython.declare(cython.int, 200)
WIDE = cython.declare(cython.int, 20)  # letters or non-ASCII kinds
UTF8_LEADS = cython.declare(cython.ulonglong, 0x001FFFFFFFFFFFFC)  # the kinds C2 to F4
ONE = cython.declare(cython.ulonglong, 1)
ALL = cython.declare(cython.ulonglong, 0xFFFFFFFFFFFFFFFF)
DIGITS = cython.declare(cython.ulonglong, 0x3FF << 0x30)

PLAIN_KINDS.bits[0] = ALL << 32 & ~(ONE << 0x22)  # no control character, quote or backslash
PLAIN_KINDS.bits[1] = ~(ONE << (0x5C - 64))
PLAIN_KINDS.bits[2] = UTF8_LEADS


@cython.final
@cython.cclass
class Slice:
    kinds: Kinds
    length: cython.int
    closed: cython.bint  # every longer text of these kinds leaves the lexeme


@cython.cfunc
@cython.exceptval(check=False)
def _kind(point: cython.int) -> cython.int:
    """The kind of a code point, which follows from the first byte of its UTF-8 form."""
    if point < 0x80:
        return point
    if point < 0x800:
        return 0x80 + (point >> 6)
    return 0xA0 + (point >> 12) if point < 0x10000 else 0xB0 + (point >> 18)


@cython.cfunc
@cython.exceptval(check=False)
def _touched(edges: Edges, i: cython.int) -> Kinds:
    """The kinds that have a character on this edge."""
    low: cython.int = edge_start(edges, i)
    high: cython.int = edge_start(edges, i + 1) - 1
    if 0xD800 <= low <= 0xDFFF:
        low = 0xE000
    kinds = cython.declare(Kinds)
    first: cython.int = _kind(low)
    last: cython.int = _kind(high) if low <= high else -1
    k: cython.int
    for k in range(3):
        kinds.bits[k] = 0
        if first < 64 * k + 64 and last >= 64 * k:
            kinds.bits[k] = ALL << max(first - 64 * k, 0) & ALL >> max(64 * k + 63 - last, 0)
    return kinds


@cython.cfunc
@cython.exceptval(check=False)
def _both(a: Kinds, b: Kinds) -> Kinds:
    k: cython.int
    for k in range(3):
        a.bits[k] &= b.bits[k]
    return a


@cython.cfunc
@cython.exceptval(check=False)
def _either(a: Kinds, b: Kinds) -> Kinds:
    k: cython.int
    for k in range(3):
        a.bits[k] |= b.bits[k]
    return a


@cython.cfunc
@cython.exceptval(check=False)
def _less(a: Kinds, b: Kinds) -> Kinds:
    k: cython.int
    for k in range(3):
        a.bits[k] &= ~b.bits[k]
    return a


@cython.cfunc
@cython.exceptval(check=False)
def _any(kinds: Kinds) -> cython.bint:
    return kinds.bits[0] | kinds.bits[1] | kinds.bits[2] != 0


@cython.cfunc
@cython.exceptval(check=False)
def _weight(kinds: Kinds, trie: Trie) -> cython.longlong:
    """About how many tokens hold these kinds."""
    total: cython.longlong = 0
    k: cython.int
    for k in range(192):
        total += trie.weights[k] * (kinds.bits[k >> 6] >> (k & 63) & 1)
    return total


@cython.no_gc
@cython.final
@cython.cclass
class _Branch:
    """All the edges from one expression to another."""

    target: Regex
    kinds: Kinds


@cython.cfunc
def _kinds_by_class(edges: Edges, known: Table) -> list:
    """A branch, with no target, for each class. Expressions share their large partitions."""
    kept = known.get(TARGET_KINDS, 0, id(edges.storage)) if edges.size > 32 else None
    if kept is not None:
        return kept[0]
    spend(edges.size >> 2)
    branches: list[_Branch] = [_Branch.__new__(_Branch) for _ in edges.targets]
    i: cython.int
    for i in range(edges.size):
        branch: _Branch = branches[edge_class(edges, i)]
        branch.kinds = _either(branch.kinds, _touched(edges, i))
    if edges.size > 32:
        known.put(TARGET_KINDS, 0, id(edges.storage), (branches, edges.storage))
    return branches


@cython.cfunc
def _branches(regex: Regex, known: Table) -> list:
    r"""The edges of `regex`, by target. A class such as `\w` has hundreds, but few targets."""
    branches: list[_Branch] | None = known.get(TARGET_KINDS, regex.id, 0)
    if branches is None:
        edges: Edges = derive(regex)
        spend(2 + len(edges.targets))
        kinds: list[_Branch] = _kinds_by_class(edges, known)
        branches = []
        i: cython.int
        for i in range(len(kinds)):
            branch: _Branch = _Branch.__new__(_Branch)
            branch.target, branch.kinds = edges.targets[i], cython.cast(_Branch, kinds[i]).kinds
            branches.append(branch)
        untrack(branches)
        known.put(TARGET_KINDS, regex.id, 0, branches)
    return branches


@cython.cfunc
def _fitting(regex: Regex, kinds: Kinds, alive: cython.bint, known: Table) -> Kinds:
    """Those of `kinds` whose characters all lead on, or if not `alive`, all lead nowhere."""
    branch: _Branch
    for branch in _branches(regex, known):
        if _any(_both(kinds, branch.kinds)) and is_alive(branch.target) != alive:
            kinds = _less(kinds, branch.kinds)
    return kinds


@cython.cfunc
def _looping(regex: Regex, kinds: Kinds, known: Table) -> Kinds:
    """Those of `kinds` whose characters all lead back to `regex`."""
    branch: _Branch
    for branch in _branches(regex, known):
        if branch.target is not regex:
            kinds = _less(kinds, branch.kinds)
    return kinds


@cython.cfunc
@cython.exceptval(check=False)
def _is_wide(kinds: Kinds) -> cython.bint:
    """Whether these kinds spell a good part of any vocabulary."""
    letters: cython.ulonglong = kinds.bits[1] & 0x07FFFFFE07FFFFFE
    others: cython.ulonglong = kinds.bits[2]
    count: cython.int = 0
    while letters or others:
        count += (letters != 0) + (others != 0)
        letters, others = letters & (letters - 1), others & (others - 1)
    return count >= WIDE


@cython.cfunc
def _needed(regex: Regex, known: Table) -> Kinds:
    """Kinds of which every member of `regex` holds at least one, judging by its last part."""
    last: Regex = regex
    steps: cython.int = 8
    while regex.kind == CONCAT:
        last = last if regex.first.nullable else regex.first
        regex, steps = regex.rest, steps + 1
    last = last if regex.nullable else regex
    spend(steps >> 3)
    kinds = cython.declare(Kinds)
    if last.nullable or last.kind not in (CHARS, REPEAT, UNION):
        kinds.bits[0], kinds.bits[1], kinds.bits[2] = ALL, ALL, ALL
        return kinds
    if last.kind == REPEAT:
        return _needed(last.first, known)
    if last.kind == CHARS:
        return _kinds_in(last, known)
    found: Slice | None = known.get(NEEDED_KINDS, last.id, 0)
    if found is None:
        found = Slice.__new__(Slice)
        for item in last.items:
            found.kinds = _either(found.kinds, _needed(item, known))
        known.put(NEEDED_KINDS, last.id, 0, found)
    return found.kinds


@cython.cfunc
def _kinds_in(regex: Regex, known: Table) -> Kinds:
    """The kinds of the characters that lead anywhere."""
    kinds = cython.declare(Kinds)
    kinds.bits[0], kinds.bits[1], kinds.bits[2] = 0, 0, 0
    branch: _Branch
    for branch in _branches(regex, known):
        if branch.target is not NOTHING:
            kinds = _either(kinds, branch.kinds)
    return kinds


def needs_others(regex: Regex, kinds: Kinds, known: Table) -> cython.bint:
    """Whether each member of `regex` surely holds a character that is of none of these kinds."""
    spend(1)
    while regex.kind == CONCAT:
        if needs_others(regex.first, kinds, known):
            return True
        regex = regex.rest
    if regex.nullable or regex.kind not in (CHARS, REPEAT, UNION):
        return False
    if regex.kind == CHARS:
        return not _any(_both(kinds, _kinds_in(regex, known)))
    for item in (regex.first,) if regex.kind == REPEAT else regex.items:
        if not needs_others(item, kinds, known):
            return False
    return True


def risky_kinds(state: State, known: Table) -> Kinds:
    """A text with none of these kinds stays inside. They are few if it only avoids markers."""
    avoids: cython.bint = state.phase == BOUNDARY and state.regex.kind == NOT
    kinds: Kinds = _needed(state.regex.first if avoids else EPSILON, known)
    kinds.bits[2] |= ~UTF8_LEADS
    if state.encoding >= JSON_STRING:  # the control characters, the quote and the backslash
        kinds.bits[0] |= ~(ALL << 32) | ONE << 0x22
        kinds.bits[1] |= ONE << (0x5C - 64)
    return kinds


@cython.cfunc
def _options(regex: Regex) -> tuple:
    return regex.items[:MOST_OPTIONS] if regex.kind == UNION else (regex,)


def is_unanchored(state: State) -> cython.bint:
    """Whether it is a JSON string that may plainly go on with any text, as with most patterns.

    Its slice then leaves only the quoted tokens, so no other way to its quotient is quicker.
    """
    if state.encoding < JSON_STRING or state.phase != BOUNDARY or not state.regex.plain:
        return False
    option: Regex
    for option in _options(state.regex):
        run: Regex = option.first if option.kind == CONCAT else option
        if run.kind == REPEAT and run.first is ANY_CHAR and run.high < 0:
            return True
    return False


def slice_of(state: State, at_root: cython.bint, trie: Trie, known: Table) -> Slice | None:
    """A slice for `state`, or None if it admits too few kinds for one to help.

    It has to be wide; or, for whole tokens (`at_root`), to have all the digits. Its length is below
    `LENGTHS - 1`, or `ANY_LENGTH`, unless it is for whole tokens.
    """
    if state.phase != BOUNDARY:
        return None
    kinds = cython.declare(Kinds)
    kinds.bits[0], kinds.bits[1], kinds.bits[2] = ALL, ALL, UTF8_LEADS
    kinds = PLAIN_KINDS if state.encoding >= JSON_STRING else kinds
    kinds = _fitting(state.regex, kinds, True, known)
    enough: cython.int = trie.longest if at_root else ANY_LENGTH  # no token is longer
    is_wide: cython.bint = _is_wide(kinds)
    if not is_wide:
        if not at_root or DIGITS & ~kinds.bits[0]:
            return None
        kinds.bits[2] = 0
        enough = _longest_of(kinds, trie, known)
    found: Slice | None = _by_shape(state, kinds, trie, known)
    if found is None:
        found = _explored(state.regex, kinds, min(enough, LENGTHS - 2), trie, known)
    if found.length >= enough:
        found.length = ANY_LENGTH
    elif not at_root and found.length > LENGTHS - 2:
        found.length, found.closed = LENGTHS - 2, False
    return found if is_wide or not DIGITS & ~found.kinds.bits[0] else None


@cython.cfunc
def _longest_of(kinds: Kinds, trie: Trie, known: Table) -> cython.int:
    if known.get(LONGEST_OF_KINDS, kinds.bits[0], kinds.bits[1]) is None:
        known.put(LONGEST_OF_KINDS, kinds.bits[0], kinds.bits[1], trie.longest_of(kinds, 0))
    return known.get(LONGEST_OF_KINDS, kinds.bits[0], kinds.bits[1])


@cython.cfunc
@cython.exceptval(check=False)
def _is_most(some: Kinds, kinds: Kinds, trie: Trie) -> cython.bint:
    """Whether few of the tokens of `kinds` have one that `some` lacks."""
    lacking: Kinds = _less(kinds, some)
    if not _any(some) or not _any(lacking):
        return _any(some)
    return 50 * _weight(lacking, trie) <= _weight(kinds, trie)


@cython.cfunc
def _by_shape(state: State, kinds: Kinds, trie: Trie, known: Table) -> Slice | None:
    """A slice of nearly all the `kinds` that can come next, if one is evident without exploring.

    They may lead back to the same state, or avoid a marker, or belong to a leading run such as
    `[a-z]{1,40}`. The states that the other kinds lead to are then never built.
    """
    regex: Regex = state.regex
    found: Slice = Slice.__new__(Slice)
    found.kinds, found.length = _looping(regex, kinds, known), ANY_LENGTH
    if not _any(found.kinds):
        found.kinds = _less(kinds, risky_kinds(state, known))
    is_loop: cython.bint = _is_most(found.kinds, kinds, trie)
    looping: Kinds = found.kinds
    option: Regex
    for option in _options(regex):
        run: Regex = option.first if option.kind == CONCAT else option
        if run.kind != REPEAT or run.first.kind != CHARS or not is_alive(option):
            continue
        found.kinds = _fitting(run.first, kinds, True, known)
        if not _is_most(found.kinds, kinds, trie):
            continue
        if run.high < 0:
            return found
        after: Regex = option.rest if option.kind == CONCAT else EPSILON
        if option is regex and not _any(_both(found.kinds, _kinds_in(after, known))):
            found.length, found.closed = min(run.high, ANY_LENGTH), True
            return found
    found.kinds = looping
    return found if is_loop else None


@cython.cfunc
def _explored(start: Regex, kinds: Kinds, most: cython.int, trie: Trie, known: Table) -> Slice:
    """A slice of at most `most` characters, unless it is of any length.

    The automaton is explored a character at a time, until it stops yielding new states or some
    common kind cannot go on.
    """
    found: Slice = Slice.__new__(Slice)
    found.kinds = kinds
    level: list[Regex] = [start]  # where texts of the length so far can lead
    seen: dict[Regex, tuple | None] = {start: None}  # each with the state and branch before it
    while True:
        found.length += 1
        kinds = found.kinds
        following: list[Regex] = []
        blocked: cython.bint = False
        rare: _Branch | None
        before = len(seen)
        for regex in level:
            if (rare := _rare_on_the_way(regex, kinds, seen, trie, known)) is not None:
                return _explored(start, _less(kinds, rare.kinds), most, trie, known)
            blocked |= _follow(regex, found, following, seen, trie, known)
        if blocked:
            found.closed = not _any(_less(kinds, found.kinds))
            found.kinds = kinds  # nothing need be given up for a step that is not taken
            for regex in following:
                found.closed &= not _any(
                    _less(found.kinds, _fitting(regex, found.kinds, False, known))
                )
            return found
        if len(seen) == before:
            found.length = ANY_LENGTH
        if found.length >= most or len(seen) > MOST_STATES:
            return found
        level = following


@cython.cfunc
def _rare_on_the_way(
    regex: Regex, kinds: Kinds, seen: dict, trie: Trie, known: Table
) -> _Branch | None:
    """If `regex` is a step from a state that refuses some kinds: a rare branch that leads to it.

    So a slice that must avoid `delve` gives up the `v`, and not the `e`.
    """
    if regex.plain or seen[regex] is None:
        return None
    branch: _Branch
    least: cython.longlong = -1  # the weight that `_follow` would give up
    for branch in _branches(regex, known):
        if _any(_both(kinds, branch.kinds)):
            lacking: Kinds = _less(kinds, _fitting(branch.target, kinds, True, known))
            if _any(lacking):
                least = max(
                    least, min(_weight(_both(kinds, branch.kinds), trie), _weight(lacking, trie))
                )
    rarest: _Branch | None = None
    while least > 0 and seen[regex] is not None:
        regex, branch = seen[regex]
        weight: cython.longlong = _weight(_both(kinds, branch.kinds), trie)
        if 0 < weight < least and 8 * weight < _weight(kinds, trie):
            rarest, least = branch, weight
    return rarest


@cython.cfunc
def _holds(states: list, wanted: Regex) -> cython.bint:
    for state in states:  # noqa: SIM110 (`in` would also try equality, which costs far more)
        if state is wanted:
            return True
    return False


@cython.cfunc
def _follow(
    regex: Regex, found: Slice, following: list, seen: dict, trie: Trie, known: Table
) -> cython.bint:
    """Add the states after `regex` to `following`, and keep `found` true for one more character.

    Where a next state refuses some of the slice's kinds, the slice gives up either those or the
    kinds that lead there, whichever fewer tokens hold. If both are common, the result is True: the
    slice must end at this length.
    """
    spend(3)
    blocked: cython.bint = False
    branch: _Branch
    for branch in _branches(regex, known):
        leading: Kinds = _both(found.kinds, branch.kinds)
        target: Regex = branch.target
        if not _any(leading) or _holds(following, target):
            continue
        lacking: Kinds = _less(found.kinds, _fitting(target, found.kinds, True, known))
        if _any(lacking):
            cost: cython.longlong = _weight(leading, trie)
            loss: cython.longlong = _weight(lacking, trie)
            if 4 * min(cost, loss) > _weight(found.kinds, trie):
                blocked = True
            elif cost < loss:
                found.kinds = _less(found.kinds, leading)
                continue
            else:
                found.kinds = _less(found.kinds, lacking)
        following.append(target)
        if target not in seen:
            seen[target] = (regex, branch)
    return blocked


def other_kinds(state: State, found: Slice, known: Table) -> Kinds:
    """The kinds outside the slice that the lexeme may hold; in a JSON string, the plain ones."""
    kinds = cython.declare(Kinds)
    kinds.bits[0], kinds.bits[1], kinds.bits[2] = 0, 0, 0
    possible: Kinds = PLAIN_KINDS
    if state.encoding < JSON_STRING:
        possible.bits[0], possible.bits[1] = ALL, ALL
    possible = _less(possible, found.kinds)
    pending: list[Regex] = [state.regex]
    regex: Regex
    looked: cython.int = 0
    while pending and _any(_less(possible, kinds)):
        regex, looked = pending.pop(), looked + 1
        if regex.kind in (NOT, COMPUTED) or looked > MOST_PARTS:
            return possible
        if regex.kind == CHARS:
            kinds = _either(kinds, _kinds_in(regex, known))
        elif regex.items is not None:  # of an intersection, any one operand will do
            pending += regex.items[:1] if regex.kind == BOTH else regex.items
        elif regex.first is not None:
            pending.append(regex.first)
            if regex.rest is not None:
                pending.append(regex.rest)
    return _both(kinds, possible)
