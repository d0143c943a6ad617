# cython: language_level=3
"""Sets of JSON values, exact for null, booleans, numbers and strings.

Of arrays and objects a set knows only whether it has none, perhaps some, or all. So these
operations never look inside another value, and they are the algebra's cheap first test.
"""

from typing import Any, TypeAlias

import cython

from handrail.grammar.frontends.schema.numbers import INTEGERS, NO_NUMBERS, NumberSet

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.combinations import intersection, union
    from handrail.grammar.regular.expressions import ANYTHING, NOTHING, Regex, complement, text
    from handrail.grammar.regular.languages import is_empty, matches

Strings: TypeAlias = Any  # a Regex, or a frozenset of at least one str

NULL_ = 1  # C takes the name without the underscore
TRUE = 2
FALSE = 4
INTEGER = 8
FRACTION = 16
STRING = 32
ARRAY = 64
OBJECT = 128
BOOLEAN = TRUE | FALSE
NUMBER = INTEGER | FRACTION
CONTAINERS = ARRAY | OBJECT
ALL = 255


@cython.no_gc
@cython.final
@cython.cclass
class Scalars:
    """A set of values, as far as it is known without looking into arrays and objects."""

    kinds: cython.int  # the types that may have members
    every: cython.int  # ARRAY and OBJECT, where all of them are members
    numbers: NumberSet
    loose: NumberSet  # the numbers that may be spelled like 1.0; the others are whole
    strings: Strings
    possible: Strings  # a superset of `strings`, larger where a format is not exact
    after_integers: cython.bint  # whether `"type": "integer"` was subtracted to make this


def scalars(
    kinds: cython.int,
    every: cython.int,
    numbers: NumberSet,
    loose: NumberSet,
    strings: Strings,
    possible: Strings,
) -> Scalars:
    """A set. The NUMBER and STRING bits of `kinds` are worked out from the other arguments."""
    made: Scalars = Scalars.__new__(Scalars)
    kinds &= ~(NUMBER | STRING)
    if numbers is not NO_NUMBERS:
        kinds |= NUMBER
    if possible is not NOTHING:
        kinds |= STRING
    made.kinds, made.every = kinds, every & kinds & CONTAINERS
    made.numbers, made.loose = numbers, loose
    made.strings, made.possible = strings, possible
    return made


def as_regex(strings: Strings) -> Regex:
    if isinstance(strings, frozenset):
        spend(sum([4 + 2 * len(string) for string in strings]))
        return union([text(string) for string in strings])
    return strings


def has_strings(values: Scalars) -> cython.bint:
    return isinstance(values.strings, frozenset) or not is_empty(values.strings)


@cython.cfunc
def _sift(strings: frozenset, other: Strings, inside: cython.bint) -> Strings:
    """Those of `strings` that are inside `other`, or those that are not."""
    if isinstance(other, frozenset):
        spend(1 + (min(len(strings), len(other)) if inside else len(strings)) // 2)
        return (strings & other if inside else strings - other) or NOTHING
    return frozenset([string for string in strings if matches(other, string) == inside]) or NOTHING


@cython.cfunc
def _common(a: Strings, b: Strings) -> Strings:
    if a is b or a is NOTHING or b is ANYTHING:
        return a
    if b is NOTHING or a is ANYTHING:
        return b
    if isinstance(a, frozenset):
        return _sift(a, b, True)
    return _sift(b, a, True) if isinstance(b, frozenset) else intersection([a, b])


@cython.cfunc
def _either(a: Strings, b: Strings) -> Strings:
    if a is b or b is NOTHING or a is ANYTHING:
        return a
    if a is NOTHING or b is ANYTHING:
        return b
    if isinstance(a, frozenset) and isinstance(b, frozenset):
        spend(1 + (len(a) + len(b)) // 2)
        return a | b
    return union([as_regex(a), as_regex(b)])


@cython.cfunc
def _without(a: Strings, b: Strings) -> Strings:
    if a is b or b is ANYTHING:
        return NOTHING
    if a is NOTHING or b is NOTHING:
        return a
    if isinstance(a, frozenset):
        return _sift(a, b, False)
    if isinstance(b, frozenset):
        b = _common(b, a)
    return intersection([a, complement(as_regex(b))])


def meet(a: Scalars, b: Scalars) -> Scalars:
    spend(2)
    numbers = loose = NO_NUMBERS
    if a.kinds & b.kinds & NUMBER:
        numbers = loose = a.numbers & b.numbers
        if a.loose is not a.numbers or b.loose is not b.numbers:
            loose = a.loose & b.loose
    strings = possible = _common(a.strings, b.strings)
    if a.possible is not a.strings or b.possible is not b.strings:
        possible = _common(a.possible, b.possible)
    made: Scalars = scalars(a.kinds & b.kinds, a.every & b.every, numbers, loose, strings, possible)
    made.after_integers = a.after_integers or b.after_integers
    return made


def join(a: Scalars, b: Scalars) -> Scalars:
    spend(2)
    numbers = loose = NO_NUMBERS
    if (a.kinds | b.kinds) & NUMBER:
        numbers = loose = a.numbers | b.numbers
        if a.loose is not a.numbers or b.loose is not b.numbers:
            loose = a.loose | b.loose
    strings = possible = _either(a.strings, b.strings)
    if a.possible is not a.strings or b.possible is not b.strings:
        possible = _either(a.possible, b.possible)
    made: Scalars = scalars(a.kinds | b.kinds, a.every | b.every, numbers, loose, strings, possible)
    made.after_integers = a.after_integers or b.after_integers
    return made


def minus(a: Scalars, b: Scalars) -> Scalars:
    spend(2)
    numbers, loose = a.numbers, a.loose
    if a.kinds & b.kinds & NUMBER:
        numbers = a.numbers - b.numbers
        loose = numbers if a.loose is a.numbers else a.loose - b.numbers
    if b.after_integers and loose is not NO_NUMBERS:
        loose = loose - INTEGERS  # in draft 4, 1.0 is "not an integer", and so it may be in b
    strings = possible = _without(a.strings, b.possible)
    if a.possible is not a.strings or b.possible is not b.strings:
        possible = _without(a.possible, b.strings)
    kinds: cython.int = a.kinds & ~(b.kinds & (NULL_ | BOOLEAN)) & ~b.every
    made: Scalars = scalars(kinds, a.every & ~b.kinds, numbers, loose, strings, possible)
    made.after_integers = a.after_integers or b.loose is not b.numbers
    return made


def disjoint(a: Scalars, b: Scalars) -> cython.bint:
    """Whether it is cheap to see that two sets share no value."""
    shared: cython.int = a.kinds & b.kinds
    if shared & ~(NUMBER | STRING):
        return False
    if shared & STRING:
        if isinstance(a.possible, frozenset) and isinstance(b.possible, frozenset):
            spend(min(len(a.possible), len(b.possible)) // 2)
            if not a.possible.isdisjoint(b.possible):
                return False
        elif _common(a.possible, b.possible) is not NOTHING:
            return False
    return not shared & NUMBER or (a.numbers & b.numbers) is NO_NUMBERS


def contained(a: Scalars, b: Scalars) -> cython.bint:
    """Whether it is cheap to see that every value of `a` is in `b`."""
    if a.kinds & ~b.kinds or a.kinds & CONTAINERS & ~b.every:
        return False
    if isinstance(a.possible, frozenset):
        if _without(a.possible, b.strings) is not NOTHING:
            return False
    elif a.kinds & STRING and a.possible is not b.strings and b.strings is not ANYTHING:
        return False
    return not a.kinds & NUMBER or a.numbers is b.numbers or a.numbers - b.numbers is NO_NUMBERS


# C-level names are not attributes of the module until they are published.
globals().update(NULL_=NULL_, TRUE=TRUE, FALSE=FALSE, BOOLEAN=BOOLEAN, STRING=STRING, ALL=ALL)
globals().update(INTEGER=INTEGER, FRACTION=FRACTION, NUMBER=NUMBER)
globals().update(ARRAY=ARRAY, OBJECT=OBJECT, CONTAINERS=CONTAINERS)
