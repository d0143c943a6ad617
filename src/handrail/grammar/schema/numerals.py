# cython: language_level=3
"""The JSON spellings of a range of numbers, digit by digit.

A state holds only what is left of the bounds, and nothing that names the range. Once the digits
read have settled both comparisons, every range is in the same few states, whose masks are shared.
The states of a plain range are written out as an expression; those of multiples are computed.
"""

import math
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import cython

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular import (
        EPSILON,
        NOTHING,
        Automaton,
        Regex,
        chars,
        concat,
        repeat,
        sequence,
        text,
        union,
    )

from handrail.grammar.regular import automaton

Exact = int | Decimal
Cut = tuple[Exact, int]
"""A place on the number line: just below a value (0), or just above it (1)."""

WHOLE_DIGITS = 40
FRACTION_DIGITS = 24
SAFE_DIGITS = 15
"""Decimals of this many digits survive a round trip through a double."""

_SAFE_INTEGER = 2**53
_LARGEST = Decimal(repr(sys.float_info.max))
_BEYOND = Decimal("1e309")
_SMALLEST, _TINY = Decimal("5e-324"), Decimal("1e-324")
_ZERO, _POINT = ord("0"), ord(".")
_RANGES = {
    (low, high): chars([(low, high)])
    for low in range(_POINT, _ZERO + 10)
    for high in range(low, _ZERO + 10)
}
_DIGIT, _NOUGHT, _DOT, _MINUS = _RANGES[_ZERO, _ZERO + 9], text("0"), text("."), text("-")
_E = chars([(ord("E"), ord("E")), (ord("e"), ord("e"))])


class Clause(NamedTuple):
    """The multiples of `step` (any number, if None) that none of `excluded` divides."""

    step: Fraction | None
    excluded: frozenset[Fraction]


class _Style(NamedTuple):
    """What stays the same while one number is read. Divisors are in units of 10**-places."""

    step: int = 0
    excluded: tuple[int, ...] = ()
    modulus: int = 1
    places: int = 0
    bare: bool = True
    """It may end without a point."""
    canonical: bool = False
    is_simple: bool = True
    """Only the bounds and the count of places matter, so its states can be written out."""

    @property
    def counts_digits(self) -> bool:
        """Whether digits before the point use up the room after it, to keep a double exact."""
        return self.canonical or bool(self.excluded)

    def admits(self, residue: int) -> bool:
        if self.step and residue % self.step:
            return False
        return all(residue % divisor for divisor in self.excluded)


_FREE = _Style()


def _whole(
    style: _Style,
    residue: int,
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
    state = (style, residue, least, most, low, high, room, leading)
    ends: cython.bint = style.bare and least == 0 and not low
    if style.is_simple and not low and high is None and not leading:
        fraction = _fraction(style, 0, style.places, "", None, room, True)
        tail = union([EPSILON if style.bare else NOTHING, concat(_DOT, fraction)])
        return concat(repeat(_DIGIT, least, most), tail)
    if style.is_simple and most <= WHOLE_DIGITS:
        return _written_out(ends, _whole_edges(*state))
    distance = _whole_distance(style, residue, least, most, low, high, room)
    if distance < 0:
        return NOTHING
    ends = ends and style.admits(residue * 10**style.places)
    return automaton(_Number, _whole_edges, state, ends, distance)


def _whole_edges(
    style: _Style,
    residue: int,
    least: cython.int,
    most: cython.int,
    low: str,
    high: str | None,
    room: cython.int,
    leading: cython.bint,
) -> list[tuple[int, int, Regex]]:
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
            target = _whole(style, following, fewest, longest, floor, ceiling, room, False)
        _add_edge(edges, _ZERO + digit, target)
    return edges


@lru_cache(maxsize=512)
def _fraction(
    style: _Style, residue: int, places: int, low: str, high: str | None, room: int, owed: bool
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
    style: _Style, residue: int, places: int, low: str, high: str | None, room: int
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
                target = _fraction(_FREE, 0, 0, floor, ceiling, room + 7, False)
        _add_edge(edges, _ZERO + digit, target)
    return edges


class _Number(Automaton):
    """A state of a machine that has too many to write out."""

    def __init__(self, edges_of: Callable, state: tuple, ends: bool, distance: int) -> None:
        super().__init__(ends)
        self.edges_of, self.state = edges_of, state
        regex: Regex = self
        regex.min_length = distance  # this steers searches straight to a member
        regex.life = state[0].step > 1 and not state[0].counts_digits  # then `distance` proves one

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


def _whole_distance(
    style: _Style, residue: int, least: int, most: int, low: str, high: str | None, room: int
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


def decimal_places(denominator: int) -> int:
    """The digits after the point of a decimal with this denominator in lowest terms."""
    twos = (denominator & -denominator).bit_length() - 1
    return max(twos, round(math.log(denominator >> twos, 5)))


def unscale(units: int, places: int) -> Exact:
    """`units` * 10**-places, exactly."""
    return Decimal(f"{units}e-{places}") if places else units


def canonical_spelling(value: Exact | float) -> str:
    """The one spelling of a value: no exponent, no trailing zero, no negative zero."""
    if isinstance(value, int):
        return str(value)
    digits = format(Decimal(repr(value)) if isinstance(value, float) else value, "f")
    return "0" if not value else digits.rstrip("0").rstrip(".") if "." in digits else digits


def _negative(value: Exact) -> Exact:
    return -value if isinstance(value, int) else value.copy_negate()


def _positional(style: _Style, low: Exact, high: Exact | None, room: int) -> Regex:
    """Magnitudes from `low` to `high`, both included, without an exponent."""
    low_whole, _, low_fraction = canonical_spelling(low).partition(".")
    least = len(low_whole)
    most = max(WHOLE_DIGITS, least + 1)
    ceiling = None
    if high is None and least > 300:
        high = _LARGEST
    if high is not None:
        high_whole, _, high_fraction = canonical_spelling(high).partition(".")
        if len(high_whole) <= most:
            most, ceiling = len(high_whole), (high_whole + high_fraction).rstrip("0")
    floor = (low_whole + low_fraction).rstrip("0")
    return _whole(style, 0, least, most, floor, ceiling, room, True)


@lru_cache(maxsize=256)
def _exponents(low: int, high: int) -> Regex:
    zeros = repeat(_NOUGHT, 0, 2)
    options = []
    if high >= 0:
        magnitude = _positional(_FREE, max(low, 0), high, 0)
        options.append(sequence([union([EPSILON, text("+")]), zeros, magnitude]))
    if low <= 0:
        options.append(sequence([_MINUS, zeros, _positional(_FREE, max(-high, 0), -low, 0)]))
    return concat(_E, union(options))


def _significand(value: Exact) -> tuple[int, str]:
    """The exponent and digits of a positive value in scientific notation."""
    digits, _, exponent = format(Decimal(value), "e").partition("e")
    return int(exponent), digits.replace(".", "").rstrip("0")


def _scientific(style: _Style, low: Exact, high: Exact | None) -> list[Regex]:
    """Magnitudes from `low` to `high` as one digit, an optional fraction and an exponent."""
    # What underflows is read as zero, which only a non-multiple must not be.
    low = max(low, unscale(style.step, style.places) or (_SMALLEST if style.excluded else _TINY))
    high = _LARGEST if high is None else min(high, _LARGEST)
    if low > high:
        return []
    first, floor = _significand(low)
    last, ceiling = _significand(high)

    def exponents(start: int, stop: int, mantissa: _Style, room: int) -> list[Regex]:
        start, stop = max(start, first), min(stop, last)
        if start > stop:
            return []
        if start < stop and start == first and floor != "1":
            return [
                *exponents(start, start, mantissa, room),
                *exponents(start + 1, stop, mantissa, room),
            ]
        if start < stop and stop == last:
            return [
                *exponents(start, stop - 1, mantissa, room),
                *exponents(stop, stop, mantissa, room),
            ]
        lowest = floor if start == first else "1"
        digits = _whole(mantissa, 0, 1, 1, lowest, ceiling if stop == last else None, room, False)
        return [concat(digits, _exponents(start, stop))]

    if not style.step:  # below the finest divisor, nothing is a multiple
        stop = -style.places - 1 if style.excluded else last
        return exponents(first, stop, _FREE, FRACTION_DIGITS)
    # Each exponent moves the grid. Past `longest` places, any mantissa lies on a power of ten's.
    longest = SAFE_DIGITS + 1
    parts = []
    stop = longest - style.places
    if style.modulus == 1:
        parts += exponents(stop, last, _FREE, longest)
    else:  # only where json.dumps writes one
        stop = min(stop, -4)
    for exponent in range(first, min(stop, last + 1)):
        mantissa = style._replace(places=style.places + exponent, bare=True)
        parts += exponents(exponent, exponent, mantissa, longest)
    return parts


@lru_cache(maxsize=256)
def _style_of(clause: Clause, canonical: bool) -> _Style:
    divisors = [*clause.excluded, *([clause.step] if clause.step else [])]
    places = max([decimal_places(divisor.denominator) for divisor in divisors], default=0)
    step = int(clause.step * 10**places) if clause.step else 0
    excluded = tuple(sorted([int(divisor * 10**places) for divisor in clause.excluded]))
    modulus = math.lcm(step or 1, *excluded)
    is_simple = modulus == 1 and not excluded and not canonical
    return _Style(step, excluded, modulus, places, True, canonical, is_simple)


def _onto_grid(bound: Exact, exclusive: bool, style: _Style, direction: int) -> Exact:
    """The nearest multiple of the style's step (or of 1) inside a bound that faces `direction`."""
    step, places = (style.step, style.places) if style.step else (1, 0)
    numerator, denominator = bound.as_integer_ratio()
    steps, remainder = divmod(-direction * numerator * 10**places, denominator * step)
    if exclusive and not remainder:
        steps -= 1
    return unscale(-direction * steps * step, places)


def _inside_as_double(bound: Exact, exclusive: bool, direction: int) -> Exact:
    """An inclusive bound within which a number also keeps to `bound` when read as a double."""
    if not exclusive and (not isinstance(bound, int) or abs(bound) <= _SAFE_INTEGER):
        return bound
    double = float(Decimal(bound))
    while math.isfinite(double):
        if exclusive:
            double, exclusive = math.nextafter(double, direction * math.inf), False
            continue
        spelled = Decimal(repr(double))
        readings = (spelled, Decimal(double)) if isinstance(bound, int) else (spelled,)
        if min(readings) >= bound if direction > 0 else max(readings) <= bound:
            return spelled
        exclusive = True
    return _BEYOND if double > 0 else _negative(_BEYOND)


@lru_cache(maxsize=256, typed=True)
def _magnitudes(
    low: Exact, open_low: bool, high: Exact | None, open_high: bool, style: _Style, plain: bool
) -> Regex:
    """Unsigned spellings of the values from `low` (at least 0) to `high`."""
    first = _onto_grid(low, open_low, style, 1)
    last = None if high is None else _onto_grid(high, open_high, style, -1)
    if style.canonical:
        last = _SAFE_INTEGER if last is None else min(last, _SAFE_INTEGER)
    if last is not None and first > last:
        integers = NOTHING
    else:
        integers = (
            _positional(style, first, last, 0) if plain or _is_wide(first, last, style) else NOTHING
        )
    if plain:
        return integers

    # Readers keep digits alone exact, and round what has a point or an exponent.
    low = _inside_as_double(low, open_low, 1)
    high = None if high is None else _inside_as_double(high, open_high, -1)
    if style.modulus > 1 or style.canonical:
        safe = unscale(10**SAFE_DIGITS, style.places if style.step else 0)
        high = safe if high is None else min(high, safe)
    if style.step:
        low = _onto_grid(low, False, style, 1)
        high = None if high is None else _onto_grid(high, False, style, -1)
    if high is not None and low > high:
        return integers
    room = SAFE_DIGITS if style.counts_digits else FRACTION_DIGITS
    parts = [
        integers,
        _positional(style if integers is NOTHING else style._replace(bare=False), low, high, room),
    ]
    if not style.canonical:
        parts += _scientific(style, low, high)
    return union(parts)


def _is_wide(first: Exact, last: Exact | None, style: _Style) -> bool:
    """Whether exact integers reach further than what is safe to read as a double."""
    if style.modulus > 1 or style.canonical:
        return last is None or last > unscale(10**SAFE_DIGITS, style.places)
    return (first if last is None else last) >= _SAFE_INTEGER - 1


def spell_segment(
    start: Cut | None, end: Cut | None, clause: Clause, plain: bool, canonical: bool
) -> Regex:
    """The spellings of a clause's members between two cuts. `plain` keeps to digits alone."""
    spend(150)
    style = _style_of(clause, canonical)
    low, open_low = (None, False) if start is None else (start[0], start[1] == 1)
    high, open_high = (None, False) if end is None else (end[0], end[1] == 0)
    has_negatives = low is None or low < 0
    positive = negative = NOTHING
    if high is None or high > 0 or (high == 0 and not open_high):
        if low is None or has_negatives:
            positive = _magnitudes(0, False, high, open_high, style, plain)
        else:
            positive = _magnitudes(low, open_low, high, open_high, style, plain)
    if has_negatives or (low == 0 and not (open_low or plain or canonical)):
        farthest = None if low is None else _negative(low)
        if high is None or high > 0:
            negative = _magnitudes(0, canonical, farthest, open_low, style, plain)
        else:
            skip = open_high or (canonical and high == 0)
            negative = _magnitudes(_negative(high), skip, farthest, open_low, style, plain)
    if start is None and end is None and style == _FREE:  # any mantissa, with a small exponent
        loose = concat(_positional(_FREE, 0, None, FRACTION_DIGITS), _exponents(-99, 99))
        positive = negative = union([positive, loose])
    return union([positive, concat(_MINUS, negative)])


def spell_value(value: Exact, plain: bool, canonical: bool) -> Regex:
    """The spellings of one value."""
    spend(50)
    digits = canonical_spelling(value)
    if plain or canonical:
        return text(digits)
    zeros = repeat(_NOUGHT, 1, FRACTION_DIGITS)
    padding = union([EPSILON, zeros if "." in digits else concat(_DOT, zeros)])
    regex = concat(text(digits), padding)
    if not value:
        return union([regex, concat(_MINUS, regex)])
    magnitude = value if value > 0 else _negative(value)
    if isinstance(value, int) and magnitude > _SAFE_INTEGER and value != float(Decimal(value)):
        return text(digits)  # with a point or an exponent, it would be read as its neighbour
    if 1e-4 < magnitude < 1e16:
        return regex
    scientific = union(_scientific(_FREE, magnitude, magnitude))
    return union([regex, scientific if value > 0 else concat(_MINUS, scientific)])
