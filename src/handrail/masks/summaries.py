# cython: language_level=3, wraparound=False
"""Works out masks from what whole terms do to the vocabulary, whatever stack they are on.

In a programming language, one token can cross an operator and begin an expression, and `walk`
would expand the expression's rules again on every new stack. A *summary* is a quotient by any
term: the tokens that end inside it, and the frontiers of those that go on past it. It is built from
the summaries of the term's parts and then kept, so a mask takes a look-up for each level of its
stack, and makes no new stack.

Terms that depend on more than the next bytes, such as `Distinct`, have no summary.
"""

import cython
from cython.cimports.handrail.native.keys import (
    SUMMARY,
    SUMMARY_FRONTIERS,
    SUMMARY_OF_SET,
    SUMMARY_PART,
    tagged,
    tagged_object,
)
from cython.cimports.handrail.native.tokensets import append, int_at
from cython.cimports.handrail.native.words import byte_at, length_at

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.lexemes import GREEDY, State
    from handrail.grammar.terms import (
        EMPTY,
        Alt,
        Captured,
        Lazy,
        Lexeme,
        Repeat,
        Rule,
        Seq,
        Term,
        Words,
        first_with,
    )
    from handrail.masks.openers import ALL_OPENERS, START, state_starts
    from handrail.masks.quotients import NOWHERE, ROOT, Quotient, Quotients
    from handrail.native.table import Table, untrack
    from handrail.native.tokensets import Ints, TokenSet, compact_set, listed_set
    from handrail.parsing.stacks import Arena, Stack

MOST_DEPTH = cython.declare(cython.int, 250)  # of recursion
PART_BYTES = cython.declare(cython.int, 400)  # with the term that it keeps alive
FRONTIER_BYTES = cython.declare(cython.int, 40)

_next_id = cython.declare(cython.ulonglong, 0)


class _NoSummary(Exception):
    """A term has none, or lies too deep in the left edge of another."""


class _TooDeep(Exception):
    """The summary for the frontier and the part in `args` must be found first."""


@cython.no_gc
@cython.final
@cython.cclass
class _Part:
    """A term as summaries see it: a lexeme's state, words, a choice, or one part and a rest."""

    id: cython.ulonglong
    starts: cython.ulonglong  # the bytes that can begin it: see `openers`
    nullable: cython.bint
    state: State | None
    words: Words | None  # of which those from `low` to `high` match the `depth` bytes read
    low: cython.int
    high: cython.int
    depth: cython.int
    options: tuple["_Part", ...] | None
    first: "_Part | None"
    rest: Term  # not a part until a token gets there, as a grammar may have no end
    repeats: cython.bint  # `first` is a round of a loop, which gains nothing by being empty

    def __cinit__(self) -> None:
        global _next_id
        _next_id += 1
        self.id = _next_id


@cython.no_gc
@cython.final
@cython.cclass
class _Summary:
    inside: TokenSet | None
    leftover: tuple[int, ...]  # frontiers


@cython.no_gc
@cython.final
@cython.freelist(32)
@cython.cclass
class _Gathering:
    """A summary in the making. While it has only one source, it is that summary itself."""

    only: _Summary | None
    base: TokenSet | None
    ids: Ints | None
    leftover: set[int]

    @cython.cfunc
    def open(self, quotients: Quotients) -> Ints:
        """Stop being `only`, and give the list of tokens."""
        if self.ids is None:
            self.ids, self.leftover = Ints.__new__(Ints), set()
            if self.only is not None:
                self.add(quotients, self.only)
        return self.ids

    @cython.cfunc
    def take(self, quotients: Quotients, tokens: TokenSet | None) -> cython.int:
        if tokens is not None:
            ids: Ints = self.open(quotients)
            self.base = quotients.absorb(self.base, tokens, ids)
        return 0

    @cython.cfunc
    def add(self, quotients: Quotients, summary: _Summary) -> cython.int:
        if summary is _NOTHING:
            return 0
        if self.ids is None and self.only is None:
            self.only = summary
            return 0
        self.open(quotients)
        self.leftover.update(summary.leftover)
        return self.take(quotients, summary.inside)

    @cython.cfunc
    def result(self, quotients: Quotients) -> _Summary:
        ids: Ints | None = self.ids
        if ids is None:
            return _NOTHING if self.only is None else self.only
        if self.base is None and ids.size == 0 and not self.leftover:
            return _NOTHING
        summary: _Summary = _Summary.__new__(_Summary)
        summary.leftover = tuple(self.leftover)
        untrack(summary.leftover)
        quotients.size += 60 + FRONTIER_BYTES * len(summary.leftover)
        if self.base is not None or ids.size:
            summary.inside = _token_set(self.base, ids, quotients.trie.width)
            quotients.size += 0 if summary.inside is self.base else summary.inside.size
        spend(3 + (len(summary.leftover) >> 1) + (ids.size >> 6))
        return summary


_NOTHING = cython.declare(_Summary, _Summary())
_NOTHING.leftover = ()


@cython.cfunc
def _token_set(base: TokenSet | None, ids: Ints, width: cython.int) -> TokenSet:
    return compact_set(base, ids, width) if ids.size > width >> 2 else listed_set(base, ids)


@cython.no_gc
@cython.final
@cython.cclass
class _Summariser:
    quotients: Quotients
    arena: Arena

    @cython.cfunc
    def part(self, term: Term, depth: cython.int) -> _Part:
        """The part for a whole term. Rules and captures are the part of their body."""
        key: cython.ulonglong = tagged_object(SUMMARY_PART, term)
        known: tuple | None = self.quotients.known.get(key, 0, 0)
        if known is not None:
            return known[1]
        if depth > MOST_DEPTH:
            raise _NoSummary
        spend(5)
        part: _Part
        if isinstance(term, Rule):
            part = self.part(cython.cast(Rule, term).body, depth + 1)
        elif isinstance(term, Captured):
            part = self.part(cython.cast(Captured, term).body, depth + 1)
        elif isinstance(term, Lazy):
            part = self.part(self.arena.expansion(term), depth + 1)
        elif isinstance(term, Lexeme):
            part = self.in_lexeme(cython.cast(Lexeme, term).state)
        elif isinstance(term, Words):
            part = _in_words(cython.cast(Words, term), 0, len(cython.cast(Words, term).words), 0)
        else:
            part = self.composite(term, depth + 1)
        entry = (term, part)
        untrack(entry)
        self.quotients.keep(key, 0, 0, entry, PART_BYTES)
        return part

    @cython.cfunc
    def composite(self, term: Term, depth: cython.int) -> _Part:
        part: _Part = _Part.__new__(_Part)
        other: _Part
        if isinstance(term, Alt) or term is EMPTY:
            options = () if term is EMPTY else cython.cast(Alt, term).options
            part.options = tuple([self.part(option, depth) for option in options])
            part.nullable = term is EMPTY
            for other in part.options:
                part.starts |= other.starts
                part.nullable |= other.nullable
        elif isinstance(term, Seq):
            other = part.first = self.part(cython.cast(Seq, term).first, depth)
            part.rest, part.starts = cython.cast(Seq, term).rest, other.starts
            if other.nullable:
                other = self.part(part.rest, depth)
                part.starts, part.nullable = part.starts | other.starts, other.nullable
        elif isinstance(term, Repeat):
            loop: Repeat = cython.cast(Repeat, term)
            other = part.first = self.part(loop.body, depth)
            part.rest = loop if loop.low == 0 and loop.high < 0 else self.arena.expansion(loop)
            part.starts, part.repeats = other.starts, True
            part.nullable = other.nullable or loop.low == 0
        else:
            raise _NoSummary
        return part

    @cython.cfunc
    def in_lexeme(self, state: State) -> _Part:
        key: cython.ulonglong = tagged_object(SUMMARY_PART, state)
        known: tuple | None = self.quotients.known.get(key, 0, 0)
        if known is None:
            part: _Part = _Part.__new__(_Part)
            part.state, part.starts = state, state_starts(state)
            part.nullable = state.accepting and state.encoding != GREEDY
            known = (state, part)
            untrack(known)
            self.quotients.keep(key, 0, 0, known, PART_BYTES)
        return known[1]

    @cython.cfunc
    def summary(self, frontier: cython.int, part: _Part, depth: cython.int) -> _Summary:
        """For the matches of `part` that are not empty."""
        quotients: Quotients = self.quotients
        if not part.starts & quotients.starts(frontier):
            return _NOTHING
        key: cython.ulonglong = tagged(SUMMARY, part.id)
        found: _Summary | None = quotients.known.get(key, frontier, 0)
        if found is None:
            if depth > MOST_DEPTH:
                raise _TooDeep(frontier, part)
            found = self.summarise(frontier, part, depth + 1)
            quotients.keep(key, frontier, 0, found, 0)
        return found

    @cython.cfunc
    def summarise(self, frontier: cython.int, part: _Part, depth: cython.int) -> _Summary:
        """Work out a summary that is not kept yet, from those of the part's own parts."""
        quotients: Quotients = self.quotients
        spend(2)
        found: _Summary
        if part.state is not None:
            quotient: Quotient = quotients.divide(frontier, part.state, ALL_OPENERS)
            found = _Summary.__new__(_Summary)
            found.leftover = () if quotient.leftover == NOWHERE else (quotient.leftover,)
            if quotient.inside.width or quotient.inside.count or quotient.inside.base is not None:
                found.inside = quotient.inside
            return found if found.leftover or found.inside is not None else _NOTHING
        gathering: _Gathering = _Gathering.__new__(_Gathering)
        if part.words is not None:
            self.read_words(gathering, frontier, part, depth)
        elif part.options is not None:
            for option in part.options:
                gathering.add(quotients, self.summary(frontier, option, depth))
        else:
            first: _Part = cython.cast(_Part, part.first)
            found = self.summary(frontier, first, depth)
            if found.leftover:
                self.go_on(gathering, found, self.part(part.rest, 0), depth)
            else:
                gathering.add(quotients, found)
            if first.nullable and not part.repeats:
                gathering.add(quotients, self.summary(frontier, self.part(part.rest, 0), depth))
        return gathering.result(quotients)

    @cython.cfunc
    def go_on(
        self, gathering: _Gathering, before: _Summary, part: _Part, depth: cython.int
    ) -> cython.int:
        """Gather `before`, with its leftover read on through `part`."""
        if part.nullable:
            gathering.add(self.quotients, before)
        else:
            gathering.take(self.quotients, before.inside)
        for frontier in before.leftover:
            gathering.add(self.quotients, self.summary(frontier, part, depth))
        return spend(len(before.leftover) >> 2)

    @cython.cfunc
    def read_words(
        self, gathering: _Gathering, frontier: cython.int, part: _Part, depth: cython.int
    ) -> cython.int:
        """Walk the part's sorted words down the trie, a range with a common prefix at a time."""
        term: Words = cython.cast(Words, part.words)
        ids: Ints = gathering.open(self.quotients)
        ranges: Ints = Ints.__new__(Ints)
        low: cython.int = part.low
        high: cython.int = part.high
        read: cython.int = part.depth
        while True:
            while low < high:
                spend(1)
                byte: cython.int = byte_at(term.words, low, read)
                end: cython.int = first_with(term.words, low + 1, high, read, byte + 1)
                following: cython.int = self.quotients.descend(frontier, byte, ids)
                if following != NOWHERE:
                    if length_at(term.words, low) == read + 1:
                        after: _Part = self.part(self.arena.after_word(term, low), 0)
                        gathering.add(self.quotients, self.summary(following, after, depth))
                        if after.nullable:
                            gathering.leftover.add(following)
                        low += 1
                    for number in (following, low, end, read + 1):
                        append(ranges, number)
                low = end
            if ranges.size == 0:
                return 0
            last: cython.int = ranges.size - 4
            frontier, low = int_at(ranges, last), int_at(ranges, last + 1)
            high, read = int_at(ranges, last + 2), int_at(ranges, last + 3)
            ranges.size = last

    @cython.cfunc
    def through(self, frontiers: tuple, part: _Part) -> _Summary:
        """For one level of a stack. Equal leftovers are one tuple, whose address is a key."""
        quotients: Quotients = self.quotients
        key: cython.ulonglong = tagged(SUMMARY_OF_SET, part.id)
        found: _Summary | None = quotients.known.get(key, tagged_object(0, frontiers), 0)
        if found is not None:
            return found
        before: _Summary = _Summary.__new__(_Summary)
        before.leftover = frontiers
        gathering: _Gathering = _Gathering.__new__(_Gathering)
        self.go_on(gathering, before, part, 0)
        whole: _Summary = gathering.result(quotients)
        found = _Summary.__new__(_Summary)
        found.inside = whole.inside
        found.leftover = frontiers if whole is before else self.shared(whole.leftover)
        quotients.keep(key, tagged_object(0, frontiers), 0, found, 60)
        return found

    @cython.cfunc
    def shared(self, frontiers: tuple) -> tuple:
        sets: dict | None = self.quotients.known.get(SUMMARY_FRONTIERS, 0, 0)
        if sets is None:
            sets = {}
            self.quotients.keep(SUMMARY_FRONTIERS, 0, 0, sets, 0)
        frontiers = tuple(sorted(frontiers))
        untrack(frontiers)
        self.quotients.size += 0 if frontiers in sets else 100 + 8 * len(frontiers)
        return sets.setdefault(frontiers, frontiers)

    @cython.cfunc
    def mask(self, top: Stack) -> TokenSet:
        """Pass the vocabulary down the stack, a level at a time, until no token is left."""
        base: TokenSet | None = None
        ids: Ints = Ints.__new__(Ints)
        seen: Table = Table.__new__(Table)
        stacks: list[Stack] = [top]
        sets: list[tuple] = [_WHOLE_TOKENS]
        found: _Summary
        while stacks:
            stack: Stack = stacks.pop()
            frontiers: tuple = sets.pop()
            if not frontiers or seen.get(tagged_object(0, frontiers), stack.id, 0) is not None:
                continue
            seen.put(tagged_object(0, frontiers), stack.id, 0, stack)
            spend(2)
            if stack.term is None:
                stacks += stack.members or ()
                sets += [frontiers] * len(stack.members or ())
                continue
            if stack.depth and _has_whole_word(stack):
                after: Term = self.arena.after_word(cython.cast(Words, stack.term), stack.low)
                stacks.append(self.arena.push(after, stack.below))
                sets.append(frontiers)
            found = self.through(frontiers, self.top(stack))
            if found.inside is not None and seen.get(tagged_object(0, found), 0, 0) is None:
                seen.put(tagged_object(0, found), 0, 0, found)
                base = self.quotients.absorb(base, found.inside, ids)
            stacks.append(stack.below)
            sets.append(found.leftover)
        return _token_set(base, ids, self.quotients.trie.width)

    @cython.cfunc
    def top(self, stack: Stack) -> _Part:
        """The part for what is left of a stack's top, but for a word that it has finished."""
        if stack.state is not None:
            return self.in_lexeme(stack.state)
        if not stack.depth:
            return self.part(stack.term, 0)
        key: cython.ulonglong = tagged_object(SUMMARY_PART, stack.term)
        part: _Part | None = self.quotients.known.get(key, stack.low, stack.depth)
        if part is None:
            low: cython.int = stack.low + _has_whole_word(stack)
            part = _in_words(cython.cast(Words, stack.term), low, stack.high, stack.depth)
            self.quotients.keep(key, stack.low, stack.depth, part, PART_BYTES)
        return part


_WHOLE_TOKENS = cython.declare(tuple, (ROOT,))


@cython.cfunc
def _has_whole_word(stack: Stack) -> cython.bint:
    return length_at(cython.cast(Words, stack.term).words, stack.low) == stack.depth


@cython.cfunc
def _in_words(term: Words, low: cython.int, high: cython.int, depth: cython.int) -> _Part:
    part: _Part = _Part.__new__(_Part)
    part.words, part.low, part.high, part.depth = term, low, high, depth
    while low < high:
        byte: cython.uchar = byte_at(term.words, low, depth)
        part.starts |= START[byte]
        low = first_with(term.words, low + 1, high, depth, byte + 1)
    return part


def summarised_mask(quotients: Quotients, arena: Arena, stack: Stack) -> TokenSet | None:
    """The tokens that `stack` allows, or None if they depend on a term that has no summary."""
    summariser: _Summariser = _Summariser.__new__(_Summariser)
    summariser.quotients, summariser.arena = quotients, arena
    wanted: list[tuple[int, _Part]] = []  # what was too deep to reach, the deepest last
    while True:
        try:
            if not wanted:
                return summariser.mask(stack)
            frontier, part = wanted[len(wanted) - 1]
            summariser.summary(frontier, part, 0)
            wanted.pop()
        except _TooDeep as error:
            wanted.append(error.args)
        except _NoSummary:
            return None
