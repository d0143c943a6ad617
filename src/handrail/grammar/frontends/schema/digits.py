# cython: language_level=3
"""The automaton that reads an unsigned decimal between two bounds, digit by digit.

A state holds only what is left of the bounds, and nothing that names the range. Once the digits
read have settled both comparisons, every range is in the same few states, whose masks are shared.
The states of a plain range are written out as an expression; those of multiples are computed.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import cython

from handrail.grammar.regular.expressions import automaton

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.combinations import union
    from handrail.grammar.regular.expressions import (
        EPSILON,
        NOTHING,
        Automaton,
        Regex,
        chars,
        concat,
        repeat,
        text,
    )

Big: TypeAlias = int  # of any size: compiled code keeps it a Python object

WHOLE_DIGITS = 40

_ZERO = cython.declare(cython.int, ord("0"))
_POINT = cython.declare(cython.int, ord("."))
_RANGES = {
    (low, high): chars([(low, high)])
    for low in range(_POINT, _ZERO + 10)
    for high in range(low, _ZERO + 10)
}
_DIGIT, _NOUGHT, _DOT = _RANGES[_ZERO, _ZERO + 9], text("0"), text(".")


@cython.final
@cython.cclass
class Style:
    """What stays the same while one number is read. Divisors are in units of 10**-places."""

    step: Big
    excluded: tuple[int, ...]
    modulus: Big
    places: Big
    bare: cython.bint  # it may end without a point
    canonical: cython.bint
    counts_digits: cython.bint  # those before the point use up the room after it
    is_simple: cython.bint  # only the bounds and the places matter, so states can be written out

    def __init__(
        self, step: int, excluded: tuple[int, ...], places: int, bare: bool, canonical: bool
    ) -> None:
        self.step, self.excluded, self.places = step, excluded, places
        self.bare, self.canonical = bare, canonical
        self.modulus = math.lcm(step or 1, *excluded)
        self.counts_digits = canonical or bool(excluded)  # to keep a double exact
        self.is_simple = self.modulus == 1 and not self.counts_digits

    def admits(self, residue: Big) -> cython.bint:
        if self.step and residue % self.step:
            return False
        return all(residue % divisor for divisor in self.excluded)

    def varied(self, places: Big, bare: cython.bint) -> "Style":
        return intern_style(self.step, self.excluded, places, bare, self.canonical)


intern_style = lru_cache(maxsize=1024)(Style)  # equal styles share their states
FREE = intern_style(0, (), 0, True, False)


def whole(
    style: Style,
    residue: Big,
    least: cython.int,
    most: cython.int,
    low: str,
    high: str | None,
    room: cython.int,
    leading: cython.bint,
) -> Regex:
    """What may follow while `least` to `most` digits are still to come before the point.

    `low` and `high` are what is left of the bounds' digits, with the point removed. `low` applies
    if exactly `least` digits come, and `high` (None once it is settled) if exactly `most` do.
    `room` is how many digits may follow the point.
    """
    spend(10)
    if least > most or (least == most and high is not None and low > high):
        return NOTHING
    ends: cython.bint = style.bare and least == 0 and not low
    if style.is_simple and not low and high is None and not leading:
        return concat(repeat(_DIGIT, least, most), _any_fraction(style, room))
    if style.is_simple and most <= WHOLE_DIGITS:
        return _written_out(ends, _whole_edges(style, 0, least, most, low, high, room, leading))
    return _computed_whole(ends, (style, residue, least, most, low, high, room, leading))


@lru_cache(maxsize=1024)
def _computed_whole(may_end: bool, state: tuple) -> Regex:
    style: Style
    style, residue, least, most, low, high, room, leading = state
    distance = _whole_distance(style, residue, least, most, low, high, room)
    if distance < 0:
        return NOTHING
    ends = may_end and style.admits(residue * 10**style.places)
    regex: Regex = automaton(_Number, _whole_edges, state, ends, distance)
    if not regex.life and style.bare and style.step and not leading:
        # With this many digits to come, neither bound can matter.
        digits = most if high is None else most - 1
        regex.life = digits >= least + bool(low) and _has_whole_member(style, residue, digits)
    return regex


@cython.cfunc
def _has_whole_member(style: Style, residue: int, digits: int) -> cython.bint:
    """Whether one of the first few multiples with `digits` more digits is admitted.

    That spares a search, whose states are as many as the modulus is large.
    """
    spend(20 + digits)
    scale, span = 10**style.places, 10**digits
    unit = style.step // math.gcd(style.step, scale)
    start = residue * span
    endings = range(-start % unit, span, unit)[:16]
    return any([style.admits((start + ending) * scale) for ending in endings])


@cython.ccall
def _whole_edges(
    style: Style,
    residue: int,
    least: cython.int,
    most: cython.int,
    low: str,
    high: str | None,
    room: cython.int,
    leading: cython.bint,
) -> list[tuple[int, int, Regex]]:
    """Where the point and each digit lead, from within the whole part of a numeral.

    A digit on a bound keeps the rest of that bound. One beyond it needs a longer or a shorter
    numeral. Digits that compare alike share a target, unless a modulus tells them apart.
    """
    edges: list[tuple[int, int, Regex]] = []
    if least == 0 and room > 0:
        ceiling = high if most == 0 else None
        _add_edge(edges, _POINT, _fraction(style, residue, style.places, low, ceiling, room, True))
    if most == 0:
        return edges
    if room > 0 and style.counts_digits:
        room -= 1
    bottom: cython.int = _first_digit(low) if least else -1
    top: cython.int = 10 if high is None else _first_digit(high)
    all_differ: cython.bint = style.modulus > 1
    target = NOTHING
    digit: cython.int
    for digit in range(10):
        if all_differ or digit <= leading or 0 <= digit - bottom <= 1 or 0 <= digit - top <= 1:
            fewest: cython.int = least if digit < bottom else max(least - 1, 0)
            longest: cython.int = most - 2 if digit > top else most - 1
            floor = low[1:] if digit == bottom else ""
            ceiling = high[1:] if high is not None and digit == top else None
            if leading and digit == 0 and longest > 0:
                longest, ceiling = 0, None
            following = (residue * 10 + digit) % style.modulus
            target = whole(style, following, fewest, longest, floor, ceiling, room, False)
        _add_edge(edges, _ZERO + digit, target)
    return edges


@lru_cache(maxsize=64)
def _any_fraction(style: Style, room: int) -> Regex:
    fraction = concat(_DOT, _fraction(style, 0, style.places, "", None, room, True))
    return union([EPSILON, fraction]) if style.bare else fraction


@lru_cache(maxsize=512)
def _fraction(
    style: Style, residue: int, places: int, low: str, high: str | None, room: int, owed: bool
) -> Regex:
    """What may follow after the point. The next `places` digits count towards the residue.

    `places` is -1 once the value is off the grid. `owed` says that a digit must come.
    """
    spend(10)
    state = (style, residue, places, low, high, room)
    if style.is_simple and not low and not high:
        free = 0 if high is not None else min(places, room) if style.step else room
        padded = concat(repeat(_DIGIT, free, free), repeat(_NOUGHT, 1, room - free))
        return union([repeat(_DIGIT, int(owed), free), padded])
    if style.is_simple:
        return _written_out(not owed and not low, _fraction_edges(*state))
    distance = _places_to_multiple(style.step, residue, 0, places, low, high)
    if not 0 <= distance <= room:
        return NOTHING
    ends = not owed and not low and (places < 0 or style.admits(residue * 10**places))
    return automaton(_Number, _fraction_edges, state, ends, distance)


def _fraction_edges(
    style: Style, residue: int, places: int, low: str, high: str | None, room: int
) -> list[tuple[int, int, Regex]]:
    edges: list[tuple[int, int, Regex]] = []
    if room == 0:
        return edges
    bottom: cython.int = _first_digit(low)
    top: cython.int = 9 if high is None else _first_digit(high)
    target = NOTHING
    digit: cython.int
    for digit in range(bottom, 1 if places == 0 and style.step else top + 1):
        if digit <= bottom + 1 or digit == top or style.modulus > 1 or style.excluded:
            floor = low[1:] if digit == bottom else ""
            ceiling = high[1:] if high is not None and digit == top else None
            rest = (floor, ceiling, room - 1, style.canonical and digit == 0)
            if places > 0:
                target = _fraction(style, (residue * 10 + digit) % style.modulus, places - 1, *rest)
            elif not style.excluded or digit == 0:
                target = _fraction(style, residue, places, *rest)
            elif digit == 9 or style.canonical:
                target = _fraction(style, 0, -1, *rest)
            else:  # too far off the grid to round back onto it, so more digits may follow
                target = _fraction(FREE, 0, 0, floor, ceiling, room + 7, False)
        _add_edge(edges, _ZERO + digit, target)
    return edges


class _Number(Automaton):
    """A state of a machine that has too many to write out."""

    def __init__(self, edges_of: Callable, state: tuple, ends: bool, distance: int) -> None:
        super().__init__(ends)
        self.edges_of, self.state = edges_of, state
        regex: Regex = self
        regex.min_length = distance  # this steers searches straight to a member
        style: Style = state[0]
        regex.life = style.step > 1 and not style.counts_digits  # then `distance` proves one

    def transitions(self) -> list[tuple[int, int, Regex]]:
        return self.edges_of(*self.state)


@cython.cfunc
def _written_out(ends: cython.bint, edges: list) -> Regex:
    options = [concat(_RANGES[low, high], target) for low, high, target in edges]
    return union([*options, EPSILON] if ends else options)


@cython.cfunc
def _first_digit(digits: str) -> cython.int:
    return ord(digits[0]) - _ZERO if digits else 0


@cython.cfunc
def _add_edge(edges: list, code: cython.int, target: Regex) -> None:
    if target is NOTHING:
        return
    if edges and edges[-1][2] is target and edges[-1][1] == code - 1:
        edges[-1] = (edges[-1][0], code, target)
    else:
        edges.append((code, code, target))


@cython.cfunc
def _whole_distance(
    style: Style, residue: int, least: int, most: int, low: str, high: str | None, room: int
) -> int:
    """No more than the characters that it takes to reach a multiple of the step; -1 if none do."""
    best = -1
    for digits in range(least, most + 1):
        if 0 <= best <= digits:
            break
        floor, ceiling = low if digits == least else "", high if digits == most else None
        places = _places_to_multiple(style.step, residue, digits, style.places, floor, ceiling)
        length = digits + places + (places > 0)
        usable = room - digits if style.counts_digits else room
        if 0 <= places <= max(usable, 0) and not 0 <= best < length:
            best = length
    return best


@cython.cfunc
def _places_to_multiple(
    step: int, residue: int, digits: int, places: int, low: str, high: str | None
) -> int:
    """The fewest places that, after `digits` more digits, make a multiple within the bounds."""
    if step <= 1:
        return 0
    width = digits + places
    spend((10 + width) * (1 + places // 4))
    first = int(low[:width].ljust(width, "0") or 0)
    last = 10**width - 1 if high is None else int(high[:width].ljust(width, "0") or 0)
    largest = residue * 10**width + last
    if largest % step > last - first:
        return -1
    used = 0
    while used < places and largest % math.lcm(step, 10 ** (places - used)) > last - first:
        used += 1
    return used
