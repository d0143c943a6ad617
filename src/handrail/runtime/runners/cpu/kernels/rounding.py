"""Rounds the inputs of a quantised product to bytes."""

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import LANES, Floats, larger
from cython.cimports.libc.string import memcpy, memset

from handrail.runtime.runners.cpu.kernels.vectors import (
    Float,
    Size,
    f32,
    filled,
    first_lane,
    largest_lane,
    load_floats,
    magnitudes,
    reciprocals,
    store_floats,
    sum_of_lanes,
    swapped,
    whole_numbers,
)

# 32 inputs of a row, each worth scale * code, and their total.
# In a block of eight parts, their `sums[0]` list the sum of the codes of each group of 32, and
# their `sums[1]` of each group of 16. An entry is two shorts: groups 0 and 2, 1 and 3, 4 and 6...
Rounded = cython.struct(codes=cython.uint[8], scale=Float, total=Float, sums=cython.uint[2])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _limit(x: cython.p_float) -> Floats:
    """In each lane, the most that one of 32 numbers, or the sum of a pair, is away from 0."""
    limit: Floats = filled(0)
    j: Size
    for j in range(32 // LANES):
        values: Floats = load_floats(x + j * LANES)
        limit = larger(limit, larger(magnitudes(values), magnitudes(values + swapped(values, 1))))
    return limit


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _round_part(
    x: cython.p_float, inverse: Floats, out: cython.pointer[Rounded], halves: cython.pointer[Floats]
) -> cython.void:
    """Also gives vectors that sum to the first 16 codes and to the last, or to NaN."""
    whole = cython.declare(Float[32])
    codes = cython.declare(cython.schar[32])
    j: Size
    halves[0] = halves[1] = filled(0)
    for j in range(32 // LANES):
        values: Floats = whole_numbers(load_floats(x + j * LANES) * inverse)
        halves[j * LANES // 16] += values
        store_floats(whole + j * LANES, values)
    for j in range(32):
        codes[j] = cython.cast(cython.int, whole[j])
    memcpy(out.codes, codes, 32)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _round_parts(
    x: cython.p_float, count: Size, out: cython.pointer[Rounded], stride: Size
) -> cython.void:
    """Up to eight parts, each with a scale of its own. Short loops let the CPU overlap them."""
    scales = cython.declare(Floats[8])
    inverses = cython.declare(Floats[8])
    halves = cython.declare(Floats[16])
    part: Size
    for part in range(count):
        scales[part] = largest_lane(_limit(x + 32 * part)) * f32(1.0 / 127)
    for part in range(count):
        inverses[part] = reciprocals(scales[part])
    for part in range(count):
        _round_part(x + 32 * part, inverses[part], out + part * stride, halves + 2 * part)
    for part in range(count):
        total: Float = sum_of_lanes(halves[2 * part] + halves[2 * part + 1])
        out[part * stride].scale = first_lane(scales[part])
        out[part * stride].total = first_lane(scales[part]) * total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _pair(first: Float, second: Float) -> cython.uint:
    low: cython.uint = cython.cast(cython.int, first) & 0xFFFF
    return low | cython.cast(cython.uint, cython.cast(cython.int, second)) << 16


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _round_block(x: cython.p_float, out: cython.pointer[Rounded], stride: Size) -> cython.void:
    """Eight parts with one scale, so that their products can be summed as integers."""
    halves = cython.declare(Floats[16])
    sums = cython.declare(Float[16])
    limit: Floats = filled(0)
    i: Size
    for i in range(8):
        limit = larger(limit, _limit(x + 32 * i))
    limit = largest_lane(limit) * f32(1.0 / 127)
    for i in range(8):
        _round_part(x + 32 * i, reciprocals(limit), out + i * stride, halves + 2 * i)
    scale: Float = first_lane(limit)
    for i in range(16):
        sums[i] = sum_of_lanes(halves[i])
        scale += f32(0) * sums[i]  # an input that is not finite must reach the product
    for i in range(8):
        first: Size = 2 * i - i % 2
        out[i * stride].scale = scale
        out[i * stride].total = scale * (sums[2 * i] + sums[2 * i + 1])
        out[i * stride].sums[1] = _pair(sums[first], sums[first + 2])
        if i < 4:
            group: cython.p_float = sums + 2 * first
            out[i * stride].sums[0] = _pair(group[0] + group[1], group[4] + group[5])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def round_row(
    x: cython.p_float,
    size: Size,
    in_blocks: cython.bint,
    out: cython.pointer[Rounded],
    stride: Size,
) -> cython.void:
    """Writes a row's parts `stride` apart, the last one filled up with zeros.

    Each code, and the sum of each pair of codes, is kept within 128. A pair's products with any
    two unsigned bytes then fit the 16 bits that AVX2 sums them in.
    """
    last = cython.declare(Float[256])
    while size > 0:
        if size < 256 and size % 32:
            memset(last, 0, 1024)
            memcpy(last, x, 4 * size)
            x = last
        if in_blocks:
            _round_block(x, out, stride)
        else:
            _round_parts(x, (min(size, 256) + 31) // 32, out, stride)
        x += 256
        size -= 256
        out += 8 * stride
