# cython: language_level=3, wraparound=False
"""What can be told of a term before it is on any stack: how it begins, and if it may be empty.

A programming language can begin an expression in a hundred ways. With *parts*, a closure follows
only those that the next byte can take, and `masks/summaries` only those that some token can.
"""

import cython
from cython.cimports.handrail.native.keys import PART, tagged_object
from cython.cimports.handrail.native.table import untrack
from cython.cimports.handrail.native.words import length_at

from handrail.grammar import scopes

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
    )
    from handrail.parsing.stacks import Arena, Stack
    from handrail.parsing.starts import ANY_START, state_starts, word_starts

MOST_DEPTH = cython.declare(cython.int, 250)  # of recursion, down a term's left edge
PART_BYTES = cython.declare(cython.int, 200)
NAMES_END = cython.declare(object, scopes.NAMES_END)
NO_NAMES_END = cython.declare(object, scopes.NO_NAMES_END)


@cython.no_gc
@cython.final
@cython.cclass
class Part:
    """A term as one of four things: a lexeme's state, words, a choice, or one part and a rest."""

    starts: cython.ulonglong
    nullable: cython.bint
    opaque: cython.bint  # it can begin with a term that is none of the four, such as `Distinct`
    uses: cython.int  # by other parts, at their left edges
    state: State | None
    words: Words | None  # of which those from `low` to `high` match the `depth` bytes read
    low: cython.int
    high: cython.int
    depth: cython.int
    options: list["Part"] | None
    first: "Part | None"
    rest: Term  # not a part until it is needed, as a grammar may have no end
    repeats: cython.bint  # `first` is a round of a loop, which gains nothing by being empty


def part_of(arena: Arena, term: Term) -> Part:
    """The part for a whole term. Rules and captures are the part of their body."""
    return _part(arena, term, 0)


def top_part(arena: Arena, stack: Stack) -> Part:
    """The part for what is left of a stack's top, but for a word that it has finished."""
    if stack.state is not None:
        return _in_lexeme(arena, stack.state)
    if not stack.depth:
        return _part(arena, stack.term, 0)
    key: cython.ulonglong = tagged_object(PART, stack.term)
    part: Part | None = arena.known.get(key, stack.low, stack.depth)
    if part is None:
        term: Words = cython.cast(Words, stack.term)
        low: cython.int = stack.low + (length_at(term.words, stack.low) == stack.depth)
        part = _in_words(term, low, stack.high, stack.depth)
        arena.known.put(key, stack.low, stack.depth, part)
        arena.charge(PART_BYTES)
    return part


@cython.cfunc
def _part(arena: Arena, term: Term, depth: cython.int) -> Part:
    part: Part | None = arena.known.get(tagged_object(PART, term), 0, 0)
    if part is not None:
        return part
    if depth > MOST_DEPTH:
        return _opaque()
    spend(3)
    if isinstance(term, Rule):
        part = _part(arena, cython.cast(Rule, term).body, depth + 1)
    elif isinstance(term, Captured):
        part = _part(arena, cython.cast(Captured, term).body, depth + 1)
    elif isinstance(term, Lazy):
        part = _part(arena, arena.expansion(term), depth + 1)
    elif isinstance(term, Lexeme):
        part = _in_lexeme(arena, cython.cast(Lexeme, term).state)
    elif isinstance(term, Words):
        part = _in_words(cython.cast(Words, term), 0, len(cython.cast(Words, term).words), 0)
    else:
        part = _composite(arena, term, depth + 1)
    arena.kept.append(term)
    arena.known.put(tagged_object(PART, term), 0, 0, part)
    arena.charge(PART_BYTES)
    return part


@cython.cfunc
def _composite(arena: Arena, term: Term, depth: cython.int) -> Part:
    part: Part = Part.__new__(Part)
    if isinstance(term, Alt) or term is EMPTY:
        part.options, part.nullable = [], term is EMPTY
        untrack(part.options)
        for option in () if term is EMPTY else cython.cast(Alt, term).options:
            other: Part = _begin_with(part, _part(arena, option, depth))
            part.options.append(other)
            part.nullable |= other.nullable
    elif isinstance(term, Seq):
        part.rest = cython.cast(Seq, term).rest
        if part.rest is NAMES_END or part.rest is NO_NAMES_END:
            return _opaque()
        part.first = _begin_with(part, _part(arena, cython.cast(Seq, term).first, depth))
        if part.first.nullable:
            part.nullable = _begin_with(part, _part(arena, part.rest, depth)).nullable
    elif isinstance(term, Repeat):
        loop: Repeat = cython.cast(Repeat, term)
        part.first, part.repeats = _begin_with(part, _part(arena, loop.body, depth)), True
        part.rest = loop if loop.low == 0 and loop.high < 0 else arena.expansion(loop)
        part.nullable = part.first.nullable or loop.low == 0
    else:
        return _opaque()
    return part


@cython.cfunc
def _begin_with(part: Part, other: Part) -> Part:
    """Note that `other`, which is returned, lies at the left edge of `part`."""
    part.starts |= other.starts
    part.opaque |= other.opaque
    other.uses += 1
    return other


@cython.cfunc
def _opaque() -> Part:
    part: Part = Part.__new__(Part)
    part.starts, part.opaque = ANY_START, True
    return part


@cython.cfunc
def _in_lexeme(arena: Arena, state: State) -> Part:
    part: Part | None = arena.known.get(tagged_object(PART, state), 0, 0)
    if part is None:
        part = Part.__new__(Part)
        part.state, part.starts = state, state_starts(state)
        part.nullable = state.accepting and state.encoding != GREEDY
        arena.known.put(tagged_object(PART, state), 0, 0, part)
        arena.charge(PART_BYTES)
    return part


@cython.cfunc
def _in_words(term: Words, low: cython.int, high: cython.int, depth: cython.int) -> Part:
    part: Part = Part.__new__(Part)
    part.words, part.low, part.high, part.depth = term, low, high, depth
    part.starts = word_starts(term.words, low, high, depth)
    return part
