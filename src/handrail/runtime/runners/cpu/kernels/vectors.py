# mypy: disable-error-code="valid-type, attr-defined"
"""Loads, stores and arithmetic that all the kernels share."""

from typing import Any

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    LANES,
    Floats,
    Halves,
    Words,
    cpu_has_dot,
    from_float16,
    is_less,
    larger,
    shuffle,
    smaller,
)
from cython.cimports.libc.string import memcpy, memset

Size = cython.typedef(cython.Py_ssize_t)
Float = cython.typedef(cython.float)


def lanes() -> int:
    return LANES


def has_dot_instruction() -> bool:
    """Whether this CPU can run the build of the same width that has `HAS_DOT`."""
    return bool(cpu_has_dot())


@cython.cfunc
def address_of(array: Any) -> cython.p_char:
    address: cython.size_t = 0 if array is None else array.__array_interface__["data"][0]
    return cython.cast(cython.p_char, address)


@cython.cfunc
def floats_of(array: Any) -> cython.p_float:
    return cython.cast(cython.p_float, address_of(array))


@cython.cfunc
def ints_of(array: Any) -> cython.p_int:
    return cython.cast(cython.p_int, address_of(array))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def f32(value: Float) -> Float:
    """Keeps a literal from turning float arithmetic into double."""
    return value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def zeros() -> Words:
    vector = cython.declare(Words)
    memset(cython.address(vector), 0, 4 * LANES)
    return vector


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load_words(source: cython.p_void) -> Words:
    vector = cython.declare(Words)
    memcpy(cython.address(vector), source, 4 * LANES)
    return vector


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load_floats(source: cython.p_void) -> Floats:
    vector = cython.declare(Floats)
    memcpy(cython.address(vector), source, 4 * LANES)
    return vector


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load_halves(source: cython.p_void) -> Halves:
    vector = cython.declare(Halves)
    memcpy(cython.address(vector), source, 2 * LANES)
    return vector


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load_float16(source: cython.p_void) -> Floats:
    return from_float16(load_halves(source))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def store_floats(target: cython.p_void, vector: Floats) -> cython.void:
    memcpy(target, cython.address(vector), 4 * LANES)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def filled(value: Float) -> Floats:
    return value - cython.cast(Floats, zeros())


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def magnitudes(x: Floats) -> Floats:
    return cython.cast(Floats, cython.cast(Words, x) & 0x7FFFFFFF)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def whole_numbers(x: Floats) -> Floats:
    """Rounds, by way of a sum that has no room for a fraction."""
    return (x + f32(12582912)) - f32(12582912)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def where_less(a: Floats, b: Floats, if_less: Floats, if_not: Floats) -> Floats:
    chosen: Words = is_less(a, b)
    return cython.cast(
        Floats, cython.cast(Words, if_less) & chosen | cython.cast(Words, if_not) & ~chosen
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def reciprocals(x: Floats) -> Floats:
    """0 for a number too small to have one."""
    return where_less(magnitudes(x), filled(1e-30), filled(0), filled(1) / x)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def swapped(x: Floats, distance: cython.uint) -> Floats:
    """Lanes change places in pairs, `distance` apart, which is a power of two."""
    order = cython.declare(cython.uint[16])
    lane: cython.uint
    for lane in range(LANES):
        order[lane] = lane ^ distance
    return shuffle(x, load_words(order))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def largest_lane(x: Floats) -> Floats:
    """In every lane."""
    step: cython.uint
    for step in range(4):
        if 1 << step < LANES:
            x = larger(x, swapped(x, 1 << step))
    return x


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def first_lane(x: Floats) -> Float:
    value = cython.declare(Float)
    memcpy(cython.address(value), cython.address(x), 4)
    return value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def sum_of_lanes(x: Floats) -> Float:
    step: cython.uint
    for step in range(4):
        if 1 << step < LANES:
            x += swapped(x, 1 << step)
    return first_lane(x)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def exp(x: Floats) -> Floats:
    """Within two units in the last place, and 0 below -60."""
    clamped: Floats = smaller(filled(80), x)
    shifted: Floats = clamped * f32(1.44269504089) + f32(
        12582912 + 127
    )  # 2's power is its low bits
    whole: Floats = shifted - f32(12582912 + 127)
    r: Floats = (clamped - whole * f32(0.693359375)) + whole * f32(2.12194440e-4)
    square: Floats = r * r
    low: Floats = (f32(1) + r) + square * (f32(0.5) + r * f32(1.0 / 6))
    high: Floats = f32(1.0 / 720) + r * f32(1.0 / 5040)
    high = (f32(1.0 / 24) + r * f32(1.0 / 120)) + square * high
    power: Words = cython.cast(Words, shifted) << 23
    result: Floats = (low + square * square * high) * cython.cast(Floats, power)
    return cython.cast(Floats, cython.cast(Words, result) & ~is_less(x, filled(-60)))
