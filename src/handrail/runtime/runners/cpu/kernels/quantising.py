# mypy: disable-error-code="valid-type, attr-defined"
"""Rounds a matrix of floats to Q8_0, Q5_1 or Q4_1, a strip's columns side by side."""

from typing import Any

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    LANES,
    Q4_1,
    Q5_1,
    Q8_0,
    Floats,
    Halves,
    Words,
    from_float16,
    larger,
    smaller,
    to_float16,
    to_words,
)
from cython.cimports.libc.string import memcpy, memset
from cython.parallel import prange

from handrail.runtime.runners.cpu.kernels.formats import Matrix, panel_of
from handrail.runtime.runners.cpu.kernels.products import matrix_of
from handrail.runtime.runners.cpu.kernels.vectors import (
    Float,
    Size,
    f32,
    filled,
    floats_of,
    magnitudes,
    reciprocals,
    where_less,
    whole_numbers,
    zeros,
)

# Codes stand for minimum + scale * code.
Grid = cython.struct(scale=Floats, minimum=Floats)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _clamped_codes(steps: Floats, lowest: Float, highest: Float) -> Floats:
    return whole_numbers(smaller(larger(steps, filled(lowest)), filled(highest)))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _fit_grid(weights: cython.pointer[Floats], top: Float) -> Grid:
    """The grid on which 32 weights, with codes from 0 to `top`, lose least.

    It takes the codes of several grids whose ends lie a little inside or outside the extreme
    weights, and fits a line to each set by least squares.
    """
    mean: Floats = filled(0)
    low: Floats = weights[0]
    high: Floats = weights[0]
    i: Size
    trial: Size
    for i in range(32):
        mean += weights[i] * f32(1.0 / 32)
        low = smaller(low, weights[i])
        high = larger(high, weights[i])
    best = cython.declare(Grid)
    best.scale = filled(0)
    best.minimum = mean
    most: Floats = filled(0)  # of the weights' variance that a line has explained
    for trial in range(25):
        below: Float = f32(0.2) * (trial // 5 - 2)  # steps by which the grid stops short of an end
        above: Float = f32(0.2) * (trial % 5 - 2)
        step: Floats = (high - low) / filled(top + below + above)
        start: Floats = low + step * below
        inverse: Floats = reciprocals(step)
        total: Floats = filled(0)
        squares: Floats = filled(0)
        products: Floats = filled(0)
        for i in range(32):
            codes: Floats = _clamped_codes((weights[i] - start) * inverse, 0, top)
            total += codes
            squares += codes * codes
            products += codes * (weights[i] - mean)
        scale: Floats = products * reciprocals(squares - total * total * f32(1.0 / 32))
        explained: Floats = scale * products
        minimum: Floats = mean - scale * total * f32(1.0 / 32)
        best.scale = where_less(most, explained, scale, best.scale)
        best.minimum = where_less(most, explained, minimum, best.minimum)
        most = larger(most, explained)
    return best


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _store_half(target: cython.p_char, values: Floats) -> Floats:
    """Returns what was stored."""
    halves: Halves = to_float16(values)
    memcpy(target, cython.address(halves), 2 * LANES)
    return from_float16(halves)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _store_codes(
    format: cython.int, codes: cython.pointer[Words], target: cython.p_char
) -> cython.void:
    word: Words = zeros()
    k: cython.int
    if format == Q5_1:
        for k in range(8):
            word |= (codes[k] >> 4 & 0x01010101) << k
        memcpy(target, cython.address(word), 4 * LANES)
        target += 8 * LANES
    for k in range(8 if format == Q8_0 else 4):
        word = codes[k]
        if format != Q8_0:
            word = word & 0x0F0F0F0F | (codes[k + 4] & 0x0F0F0F0F) << 4
        memcpy(target + k * 8 * LANES, cython.address(word), 4 * LANES)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _quantise_strip(
    format: cython.int, weights: cython.pointer[Floats], block: cython.p_char, strip: Size
) -> cython.void:
    top: Float = 127 if format == Q8_0 else 15 if format == Q4_1 else 31
    codes = cython.declare(Words[8])
    grid = cython.declare(Grid)
    spoilt: Floats = filled(0)  # NaN if a weight is not finite, which must show in the output
    i: cython.int
    grid.scale = grid.minimum = filled(0)
    for i in range(32):
        spoilt += weights[i] * f32(0)
        grid.scale = larger(grid.scale, magnitudes(weights[i]) * (f32(1) / top))
    if format != Q8_0:
        grid = _fit_grid(weights, top)
        grid.minimum = _store_half(block + (2 + strip) * 2 * LANES, grid.minimum)
    inverse: Floats = reciprocals(_store_half(block + strip * 2 * LANES, grid.scale + spoilt))
    lowest: Float = -top if format == Q8_0 else 0
    memset(codes, 0, 32 * LANES)
    for i in range(32):
        code: Words = to_words(_clamped_codes((weights[i] - grid.minimum) * inverse, lowest, top))
        shift: cython.int = 8 * (i & 3)
        codes[i >> 2] |= (code & 255) << shift
    _store_codes(format, codes, block + (strip + (1 if format == Q8_0 else 2)) * 4 * LANES)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _quantise_panel(
    matrix: cython.pointer[Matrix], panel: Size, source: cython.p_float, rows: Size
) -> cython.void:
    """`source` has the `rows` from the panel's first on."""
    weights = cython.declare(Floats[32])
    block: cython.p_char = panel_of(matrix, panel)
    index: Size
    strip: Size
    i: Size
    j: Size
    for index in range(matrix.blocks):
        count: Size = min(32, matrix.inputs - 32 * index)
        for strip in range(2):
            memset(weights, 0, 128 * LANES)
            for j in range(min(LANES, rows - strip * LANES)):
                row: cython.p_float = source + (strip * LANES + j) * matrix.inputs + 32 * index
                for i in range(count):
                    memcpy(cython.cast(cython.p_float, weights + i) + j, row + i, 4)
            _quantise_strip(matrix.format, weights, block, strip)
        block += matrix.block_bytes * 2 * LANES


def quantise(packed: Any, rows: Any, first: Size, threads: cython.int) -> None:
    """Fills the outputs of `packed` from `first` on, which begins a panel, from float32 rows."""
    matrix: Matrix = matrix_of(packed)
    source: cython.p_float = floats_of(rows)
    count: Size = len(rows)
    panel: Size
    for panel in prange((count + 2 * LANES - 1) // (2 * LANES), nogil=True, num_threads=threads):
        _quantise_panel(
            cython.address(matrix),
            first // (2 * LANES) + panel,
            source + panel * 2 * LANES * matrix.inputs,
            count - panel * 2 * LANES,
        )
