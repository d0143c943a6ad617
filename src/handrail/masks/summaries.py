# cython: language_level=3, wraparound=False
"""Works out masks from what whole terms do to the vocabulary, whatever stack they are on.

In a programming language, one token can cross an operator and begin an expression, and `walk`
would expand the expression's rules again on every new stack. A *summary* is a quotient by any
part (see `parsing/parts`): the tokens that end inside it, and the frontiers of those that go on
past it. It is built from the summaries of the part's own parts and then kept, so a mask takes a
look-up for each level of its stack, and makes no new stack. An opaque part has no summary.

Invariant: `Ints.data` is indexed only below `size`.
"""

from typing import Any

import cython
from cython.cimports.handrail.grammar.regular.lexemes import GREEDY, State
from cython.cimports.handrail.masks.names import divide_greedy
from cython.cimports.handrail.native.keys import tagged_object
from cython.cimports.handrail.native.tokensets import append, int_at
from cython.cimports.handrail.native.words import byte_at, length_at

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.terms import Term, Words, first_with
    from handrail.masks.frontiers import NOWHERE, ROOT, Quotient
    from handrail.masks.openers import ALL_OPENERS
    from handrail.masks.quotients import Quotients
    from handrail.masks.unions import NO_TOKENS, Unions
    from handrail.native.table import Table, untrack
    from handrail.native.tokensets import Ints, TokenSet, listed_set
    from handrail.parsing.parts import Part, part_of, top_part
    from handrail.parsing.stacks import Arena, Stack

MOST_DEPTH = cython.declare(cython.int, 250)  # of recursion
ENTRY_BYTES = cython.declare(cython.int, 130)

# The tags of the keys in `_Summaries.known`.
OF_PLACE = cython.declare(cython.int, 1)  # address of a part, a place's number: _Summary
OF_LEVEL = cython.declare(cython.int, 2)  # address of a part, `first` of a level's places: _Summary
PLACE = cython.declare(cython.int, 3)  # frontier: _Place
JOINED = cython.declare(cython.int, 4)  # two unions: their union


class _NoSummary(Exception):
    """A token gets to an opaque part."""


class _TooDeep(Exception):
    """The summary for the place and the part in `args` must be found first."""


@cython.no_gc
@cython.final
@cython.cclass
class _Place:
    """A frontier that this grammar's tokens reach."""

    frontier: cython.int
    number: cython.int  # in `_Summaries.places`
    starts: cython.ulonglong
    stamp: cython.longlong  # of the last `drop_repeats` that met it


@cython.no_gc
@cython.final
@cython.cclass
class _Summary:
    inside: cython.int  # a number of `Unions`
    first: cython.int  # its leftover is the places `leftovers[first:end]`
    end: cython.int


_NOTHING = cython.declare(_Summary, _Summary())


@cython.no_gc
@cython.final
@cython.cclass
class _Summaries:
    """The summaries of one arena.

    The methods that read a part return the union of the tokens inside it, and push the numbers of
    their leftover places on `pending`.
    """

    generation: cython.longlong  # of the `Quotients` whose frontiers these are
    known: Table
    unions: Unions
    places: list[_Place]
    leftovers: Ints
    levels: dict[tuple, _Summary]  # for each set of places, the one range of `leftovers` for it
    top_level: _Summary  # whose leftover is the whole vocabulary
    pending: Ints
    stamp: cython.longlong
    charged: cython.longlong  # bytes
    quotients: Any  # this and the arena are held only during a mask
    arena: Arena

    def __init__(self, width: cython.int, generation: cython.longlong) -> None:
        self.generation, self.known, self.unions = generation, Table(), Unions(width)
        self.places, self.leftovers, self.levels, self.pending = [], Ints(), {}, Ints()
        untrack(self.places)

    @cython.cfunc
    def place(self, frontier: cython.int) -> _Place:
        place: _Place | None = self.known.get(PLACE, frontier, 0)
        if place is None:
            place = _Place.__new__(_Place)
            place.frontier, place.number = frontier, len(self.places)
            place.starts = cython.cast(Quotients, self.quotients).starts(frontier)
            self.places.append(place)
            self.known.put(PLACE, frontier, 0, place)
        return place

    @cython.cfunc
    def drop_repeats(self, first: cython.int) -> cython.int:
        """Of the places `pending[first:]`."""
        self.stamp += 1
        count: cython.int = first
        i: cython.int
        for i in range(first, self.pending.size):
            place: _Place = self.places[self.pending.data[i]]
            self.pending.data[count] = place.number
            count += place.stamp != self.stamp
            place.stamp = self.stamp
        self.pending.size = count
        return 0

    @cython.cfunc
    def summary(self, inside: cython.int, first: cython.int) -> _Summary:
        """A summary whose leftover is `pending[first:]`."""
        if inside == NO_TOKENS and first == self.pending.size:
            return _NOTHING
        found: _Summary = _Summary.__new__(_Summary)
        found.inside, found.first = inside, self.leftovers.size
        self.leftovers.extend(self.pending.data + first, self.pending.size - first)
        found.end = self.leftovers.size
        return found

    @cython.cfunc
    def read(self, place: _Place, part: Part, depth: cython.int) -> cython.int:
        """Read a part at the left edge of another. If no third has it, nothing need be kept."""
        if not part.starts & place.starts:
            return NO_TOKENS
        if part.uses < 2:
            return self.work_out(place, part, depth)
        return self.recall(place, part, depth)

    @cython.cfunc
    def recall(self, place: _Place, part: Part, depth: cython.int) -> cython.int:
        """Read a part by its summary."""
        key: cython.ulonglong = tagged_object(OF_PLACE, part)
        found: _Summary | None = self.known.get(key, place.number, 0)
        if found is not None:
            self.pending.extend(self.leftovers.data + found.first, found.end - found.first)
            return self.unions.reuse(found.inside)
        first: cython.int = self.pending.size
        inside: cython.int = self.work_out(place, part, depth)
        self.drop_repeats(first)
        self.known.put(key, place.number, 0, self.summary(inside, first))
        spend(2 + ((self.pending.size - first) >> 3))
        return inside

    @cython.cfunc
    def work_out(self, place: _Place, part: Part, depth: cython.int) -> cython.int:
        """Read the matches of a part that are not empty, by way of its own parts."""
        if part.opaque:
            raise _NoSummary
        if depth > MOST_DEPTH:
            raise _TooDeep(place, part)
        inside: cython.int = NO_TOKENS
        other: Part
        if part.state is not None:
            return self.read_lexeme(place, part.state)
        if part.words is not None:
            return self.read_words(place, part, depth + 1)
        if part.options is not None:
            spend(len(part.options) >> 2)
            for other in part.options:
                inside = self.unions.join(inside, self.read(place, other, depth + 1))
            return inside
        first: cython.int = self.pending.size
        other = cython.cast(Part, part.first)
        inside = self.read(place, other, depth + 1)
        skips: cython.bint = other.nullable and not part.repeats
        if self.pending.size > first or skips:
            other = part_of(self.arena, part.rest)
            inside = self.unions.join(inside, self.go_on(first, other, depth + 1))
            if skips and other.starts & place.starts:
                inside = self.unions.join(inside, self.recall(place, other, depth + 1))
        return inside

    @cython.cfunc
    def go_on(self, first: cython.int, part: Part, depth: cython.int) -> cython.int:
        """Read `part` from each of the places `pending[first:]`, which stay if it may be empty."""
        self.drop_repeats(first)
        pending: Ints = self.pending
        end: cython.int = pending.size
        inside: cython.int = NO_TOKENS
        i: cython.int
        for i in range(first, end):
            place: _Place = self.places[pending.data[i]]
            if part.starts & place.starts:
                inside = self.unions.join(inside, self.recall(place, part, depth))
        spend(1 + ((pending.size - first) >> 3))
        if not part.nullable:
            for i in range(end, pending.size):
                pending.data[first + i - end] = pending.data[i]
            pending.size -= end - first
        return inside

    @cython.cfunc
    def read_lexeme(self, place: _Place, state: State) -> cython.int:
        quotients: Quotients = cython.cast(Quotients, self.quotients)
        quotient: Quotient
        if state.encoding == GREEDY:
            quotient = divide_greedy(quotients, place.frontier, state, ALL_OPENERS)
        else:
            quotient = quotients.divide(place.frontier, state, ALL_OPENERS)
        if quotient.leftover != NOWHERE:
            append(self.pending, self.place(quotient.leftover).number)
        return self.unions.of_set(quotient.inside)

    @cython.cfunc
    def read_words(self, place: _Place, part: Part, depth: cython.int) -> cython.int:
        """Walk the part's sorted words down the trie, a range with a common prefix at a time."""
        quotients: Quotients = cython.cast(Quotients, self.quotients)
        term: Words = cython.cast(Words, part.words)
        ids: Ints = Ints.__new__(Ints)
        ranges: Ints = Ints.__new__(Ints)
        inside: cython.int = NO_TOKENS
        frontier: cython.int = place.frontier
        low: cython.int = part.low
        high: cython.int = part.high
        read: cython.int = part.depth
        steps: cython.int = 0
        while True:
            while low < high:
                steps += 1
                byte: cython.int = byte_at(term.words, low, read)
                end: cython.int = first_with(term.words, low + 1, high, read, byte + 1)
                following: cython.int = quotients.descend(frontier, byte, ids)
                if following != NOWHERE:
                    if length_at(term.words, low) == read + 1:
                        append(self.pending, self.place(following).number)
                        if term.then is not None:
                            after: Part = part_of(self.arena, self.arena.after_word(term, low))
                            more: cython.int = self.go_on(self.pending.size - 1, after, depth)
                            inside = self.unions.join(inside, more)
                        low += 1
                    append(ranges, following)
                    append(ranges, low)
                    append(ranges, end)
                    append(ranges, read + 1)
                low = end
            if ranges.size == 0:
                break
            last: cython.int = ranges.size - 4
            frontier, low = int_at(ranges, last), int_at(ranges, last + 1)
            high, read = int_at(ranges, last + 2), int_at(ranges, last + 3)
            ranges.size = last
        spend(steps)
        if ids.size:
            self.unions.size += 100 + 4 * ids.size
            inside = self.unions.join(inside, self.unions.of_set(listed_set(None, ids)))
        return inside

    @cython.cfunc
    def level(self, inside: cython.int) -> _Summary:
        """A summary whose leftover is all of `pending`. Equal leftovers have the same `first`."""
        self.drop_repeats(0)
        numbers = tuple(sorted([int_at(self.pending, i) for i in range(self.pending.size)]))
        twin: _Summary | None = self.levels.get(numbers)
        if twin is None:
            twin = self.levels[numbers] = self.summary(NO_TOKENS, 0)
            self.unions.size += 200 + 40 * len(numbers)
        found: _Summary = _Summary.__new__(_Summary)
        found.inside, found.first, found.end = inside, twin.first, twin.end
        return found

    @cython.cfunc
    def through(self, before: _Summary, part: Part) -> _Summary:
        """Read one level of a stack from the leftover of the level above."""
        key: cython.ulonglong = tagged_object(OF_LEVEL, part)
        found: _Summary | None = self.known.get(key, before.first, 0)
        if found is None:
            self.pending.size = 0
            self.pending.extend(self.leftovers.data + before.first, before.end - before.first)
            inside: cython.int = self.go_on(0, part, 0)
            is_idle: cython.bint = self.pending.size == before.end - before.first and part.nullable
            found = _Summary.__new__(_Summary) if is_idle else self.level(inside)
            if is_idle:
                found.inside, found.first, found.end = inside, before.first, before.end
            self.known.put(key, before.first, 0, found)
        return found

    @cython.cfunc
    def joined(self, left: cython.int, right: cython.int) -> cython.int:
        """A union that is made only once, so that stacks which allow the same share a mask."""
        if left == NO_TOKENS or right == NO_TOKENS:
            return left + right
        number = self.known.get(JOINED, left, right)
        if number is None:
            number = self.unions.join(self.unions.reuse(left), self.unions.reuse(right))
            self.known.put(JOINED, left, right, number)
        return number

    @cython.cfunc
    def mask(self, top: Stack) -> TokenSet:
        """Pass the vocabulary down the stack, a level at a time, until no token is left."""
        if self.top_level is None:
            append(self.pending, self.place(ROOT).number)
            self.top_level = self.level(NO_TOKENS)
        inside: cython.int = NO_TOKENS
        seen: Table = Table.__new__(Table)
        branches: list[tuple[Stack, _Summary]] = [(top, self.top_level)]
        stack: Stack
        found: _Summary
        while branches:
            stack, found = branches.pop()
            while found.first < found.end and seen.get(stack.id, found.first, 0) is None:
                seen.put(stack.id, found.first, 0, stack)
                spend(2)
                if stack.term is None:
                    branches += [(member, found) for member in stack.members or ()]
                    break
                if stack.depth and _has_whole_word(stack):
                    after: Term = self.arena.after_word(cython.cast(Words, stack.term), stack.low)
                    branches.append((self.arena.push(after, stack.below), found))
                found, stack = self.through(found, top_part(self.arena, stack)), stack.below
                if found.inside != NO_TOKENS and seen.get(found.inside, 0, 1) is None:
                    seen.put(found.inside, 0, 1, found)
                    inside = self.joined(inside, found.inside)
        return self.unions.tokens(inside)


@cython.cfunc
def _has_whole_word(stack: Stack) -> cython.bint:
    return length_at(cython.cast(Words, stack.term).words, stack.low) == stack.depth


def summarised_mask(
    quotients: Quotients, generation: cython.longlong, arena: Arena, stack: Stack
) -> TokenSet | None:
    """The tokens that `stack` allows, or None if they depend on a part that has no summary.

    `generation` tells `quotients` from those that it has replaced.
    """
    summaries: _Summaries | None = arena.summariser
    if summaries is None or summaries.generation != generation:
        summaries = arena.summariser = _Summaries(quotients.trie.width, generation)
    summaries.quotients, summaries.arena = quotients, arena
    wanted: list[tuple[_Place, Part]] = []  # what was too deep to reach, the deepest last
    part: Part
    try:
        while True:
            summaries.pending.size = 0
            try:
                if not wanted:
                    return summaries.mask(stack)
                place, part = wanted[len(wanted) - 1]
                part.uses += 2  # so that its summary is looked for
                summaries.recall(place, part, 0)
                wanted.pop()
            except _TooDeep as error:
                wanted.append(error.args)
    except _NoSummary:
        return None
    finally:
        summaries.quotients = summaries.arena = None  # type: ignore[assignment]
        size: cython.longlong = summaries.unions.size + 8 * summaries.leftovers.size
        size += ENTRY_BYTES * summaries.known.count
        arena.charge(size - summaries.charged)
        summaries.charged = size
