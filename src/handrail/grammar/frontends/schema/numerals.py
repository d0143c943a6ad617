# cython: language_level=3
"""The JSON spellings of a range of numbers: signs, exponents, and what a double can hold."""

import math
import sys
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import cython

from handrail.grammar.frontends.schema.digits import FREE, WHOLE_DIGITS, intern_style

if not cython.compiled:
    from handrail.grammar.frontends.schema.digits import Style, whole
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.combinations import intersection, union
    from handrail.grammar.regular.expressions import (
        ANYTHING,
        EPSILON,
        NOTHING,
        Regex,
        chars,
        complement,
        concat,
        repeat,
        sequence,
        text,
    )

Exact = int | Decimal
Divisor = int | Fraction
Cut = tuple[Exact, int]
"""A place on the number line: just below a value (0), or just above it (1)."""

FRACTION_DIGITS = 24
SAFE_DIGITS = 15
"""Decimals of this many digits survive a round trip through a double."""

SAFE_INTEGER = 2**53
_LARGEST = Decimal(repr(sys.float_info.max))
_BEYOND = Decimal("1e309")
_SMALLEST, _TINY = Decimal("5e-324"), Decimal("1e-324")
_NOUGHT, _DOT, _MINUS = text("0"), text("."), text("-")
_E = chars([(ord("E"), ord("E")), (ord("e"), ord("e"))])
_DIGIT = chars([(ord("0"), ord("9"))])
_WHOLE = concat(union([EPSILON, _MINUS]), repeat(_DIGIT, 1, -1))
_FRACTION = union([EPSILON, concat(_DOT, repeat(_DIGIT, 1, FRACTION_DIGITS))])
_MANTISSA = sequence([union([EPSILON, _MINUS]), chars([(ord("1"), ord("9"))]), _FRACTION])
_USUAL = union([concat(_WHOLE, _FRACTION), sequence([_MANTISSA, _E, ANYTHING])])
_FINER = Context(prec=60)  # a step at this precision makes a bound exclusive for every spelling


class Clause(NamedTuple):
    """The multiples of `step` (any number, if None) that none of `excluded` divides."""

    step: Divisor | None
    excluded: frozenset[Divisor]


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


@cython.cfunc
def _negative(value: Exact) -> Exact:
    return -value if isinstance(value, int) else value.copy_negate()


@cython.cfunc
def _positional(style: Style, low: Exact, high: Exact | None, room: int) -> Regex:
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
    return whole(style, 0, least, most, floor, ceiling, room, True)


@lru_cache(maxsize=256)
def _exponents(low: int, high: int) -> Regex:
    zeros = repeat(_NOUGHT, 0, 2)
    options = []
    if high >= 0:
        magnitude = _positional(FREE, max(low, 0), high, 0)
        options.append(sequence([union([EPSILON, text("+")]), zeros, magnitude]))
    if low <= 0:
        options.append(sequence([_MINUS, zeros, _positional(FREE, max(-high, 0), -low, 0)]))
    return concat(_E, union(options))


@cython.cfunc
def _significand(value: Exact) -> tuple[int, str]:
    """The exponent and digits of a positive value in scientific notation."""
    digits, _, exponent = format(Decimal(value), "e").partition("e")
    return int(exponent), digits.replace(".", "").rstrip("0")


@lru_cache(maxsize=512)
def _mantissa(style: Style, low: str, high: str | None, room: int) -> Regex:
    return whole(style, 0, 1, 1, low, high, room, False)


@cython.cfunc
def _decades(
    start: int, stop: int, bottom: tuple[int, str], top: tuple[int, str], style: Style, room: int
) -> list[Regex]:
    """The values from `bottom` to `top` whose exponent is from `start` to `stop`."""
    start, stop = max(start, bottom[0]), min(stop, top[0])
    low = bottom[1] if start == bottom[0] else "1"
    high = top[1] if stop == top[0] else None
    if start > stop:
        return []
    parts = []
    if start < stop and low != "1":
        parts.append(concat(_mantissa(style, low, None, room), _exponents(start, start)))
        start, low = start + 1, "1"
    if start < stop and high is not None:
        parts.append(concat(_mantissa(style, "1", high, room), _exponents(stop, stop)))
        stop, high = stop - 1, None
    return [*parts, concat(_mantissa(style, low, high, room), _exponents(start, stop))]


@cython.cfunc
def _scientific(style: Style, low: Exact, high: Exact | None) -> list[Regex]:
    """Magnitudes from `low` to `high` as one digit, an optional fraction and an exponent."""
    # What underflows is read as zero, which only a non-multiple must not be.
    smallest = _SMALLEST if style.excluded else _TINY
    low = max(low, unscale(style.step, style.places) if style.step else smallest)
    high = _LARGEST if high is None else min(high, _LARGEST)
    if low > high:
        return []
    bottom, top = _significand(low), _significand(high)
    first, last = bottom[0], top[0]

    if not style.step:  # below the finest divisor, nothing is a multiple
        stop = -style.places - 1 if style.excluded else last
        return _decades(first, stop, bottom, top, FREE, FRACTION_DIGITS)
    # Each exponent moves the grid. Past `longest` places, any mantissa lies on a power of ten's.
    longest = SAFE_DIGITS + 1
    parts = []
    stop = longest - style.places
    if style.modulus == 1:
        parts += _decades(stop, last, bottom, top, FREE, longest)
    else:  # only where json.dumps writes one
        stop = min(stop, -4)
    for exponent in range(first, min(stop, last + 1)):
        mantissa = style.varied(style.places + exponent, True)
        parts += _decades(exponent, exponent, bottom, top, mantissa, longest)
    return parts


@lru_cache(maxsize=256)
def _style_of(clause: Clause, canonical: bool) -> Style:
    divisors = [*clause.excluded, *([clause.step] if clause.step else [])]
    places = max([decimal_places(divisor.denominator) for divisor in divisors], default=0)
    step = int(clause.step * 10**places) if clause.step else 0
    excluded = tuple(sorted([int(divisor * 10**places) for divisor in clause.excluded]))
    return intern_style(step, excluded, places, True, canonical)


@cython.cfunc
def _onto_grid(bound: Exact, exclusive: bool, style: Style, direction: int) -> Exact:
    """The nearest multiple of the style's step (or of 1) inside a bound that faces `direction`."""
    step, places = (style.step, style.places) if style.step else (1, 0)
    if isinstance(bound, int) and step == 1 and not places:
        return bound + direction * exclusive
    numerator, denominator = bound.as_integer_ratio()
    steps, remainder = divmod(-direction * numerator * 10**places, denominator * step)
    if exclusive and not remainder:
        steps -= 1
    return unscale(-direction * steps * step, places)


@cython.cfunc
def _inside_as_double(bound: Exact, exclusive: bool, direction: int) -> Exact:
    """An inclusive bound within which a number also keeps to `bound` when read as a double."""
    if not exclusive and (not isinstance(bound, int) or abs(bound) <= SAFE_INTEGER):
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
    low: Exact, open_low: bool, high: Exact | None, open_high: bool, style: Style, plain: bool
) -> Regex:
    """Unsigned spellings of the values from `low` (at least 0) to `high`."""
    first = _onto_grid(low, open_low, style, 1)
    last = None if high is None else _onto_grid(high, open_high, style, -1)
    if style.canonical and not plain:
        last = SAFE_INTEGER if last is None else min(last, SAFE_INTEGER)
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
        _positional(
            style if integers is NOTHING else style.varied(style.places, False), low, high, room
        ),
    ]
    if not style.canonical:
        parts += _scientific(style, low, high)
    return union(parts)


@cython.cfunc
def _is_wide(first: Exact, last: Exact | None, style: Style) -> bool:
    """Whether exact integers reach further than what is safe to read as a double."""
    if style.modulus > 1 or style.canonical:
        return last is None or last > unscale(10**SAFE_DIGITS, style.places)
    return (first if last is None else last) >= SAFE_INTEGER - 1


def spell_segment(
    start: Cut | None, end: Cut | None, clause: Clause, plain: bool, canonical: bool
) -> Regex:
    """The spellings of a clause's members between two cuts. `plain` keeps to digits alone."""
    spend(150)
    style: Style = _style_of(clause, canonical)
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
    if (
        start is None and end is None and style.is_simple and not style.step
    ):  # any mantissa, with a small exponent
        loose = concat(_positional(FREE, 0, None, FRACTION_DIGITS), _exponents(-99, 99))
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
    if isinstance(value, int) and magnitude > SAFE_INTEGER and value != float(Decimal(value)):
        return text(digits)  # with a point or an exponent, it would be read as its neighbour
    if 1e-4 < magnitude < 1e16:
        return regex
    scientific = union(_scientific(FREE, magnitude, magnitude))
    return union([regex, scientific if value > 0 else concat(_MINUS, scientific)])


def spell_readings(value: Exact) -> Regex:
    """The usual spellings that may be read as `value`: exactly, or as the same double."""
    spend(50)
    magnitude = _negative(value) if value < 0 else value
    double = float(Decimal(magnitude))
    below, above = [Decimal(repr(math.nextafter(double, end))) for end in (0, math.inf)]
    low, high = below.next_plus(_FINER) if below else 0, min(above, _BEYOND).next_minus(_FINER)
    regex = union([_positional(FREE, low, high, FRACTION_DIGITS), *_scientific(FREE, low, high)])
    if magnitude >= SAFE_INTEGER:  # readers keep digits alone exact
        rounded = intersection([regex, complement(_WHOLE)])
        regex = union([rounded, text(canonical_spelling(magnitude))])
    return union(
        [regex if value >= 0 else NOTHING, concat(_MINUS, regex) if value <= 0 else NOTHING]
    )


def without_readings(spellings: Regex, readings: list[Regex]) -> Regex:
    """`spellings`, less some `spell_readings`. Unusual ones, such as `15e-1`, are left out too."""
    if not readings:
        return spellings
    return intersection([spellings, _USUAL, complement(union(readings))])
