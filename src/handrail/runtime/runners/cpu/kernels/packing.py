"""Makes a packed matrix from rows that are in its format already, and reads its columns back."""

from typing import Any

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    BF16,
    BYTE_ZERO,
    LANES,
    Q5_0,
    Q5_1,
    Words,
)
from cython.cimports.libc.string import memcpy
from cython.parallel import prange

from handrail.runtime.runners.cpu.kernels.formats import (
    Matrix,
    Strip,
    is_dense,
    panel_of,
    read_codes,
    read_dense,
    read_offset,
    read_scale,
    scales_in_part,
    strip_of,
)
from handrail.runtime.runners.cpu.kernels.products import matrix_of
from handrail.runtime.runners.cpu.kernels.vectors import (
    Float,
    Size,
    address_of,
    floats_of,
    ints_of,
    load_words,
    store_floats,
    zeros,
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _regroup_fifth_bits(word: cython.p_char) -> cython.void:
    """Moves the bit of weight 4k + j to bit k of byte j, where a shift and a mask find it."""
    stored: Words = load_words(word)
    moved: Words = zeros()
    k: cython.int
    for k in range(8):
        moved |= ((stored >> 4 * k & 15) * 0x204081 & 0x01010101) << k
    memcpy(word, cython.address(moved), 4 * LANES)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _interleave_panel(
    matrix: cython.pointer[Matrix], panel: Size, source: cython.p_char, halves: Size, end: Size
) -> cython.void:
    """A block's bytes from `halves` to `end` are 16-bit fields, and the others are words."""
    columns = cython.declare(cython.p_char[32])
    size: Size = matrix.block_bytes
    target: cython.p_char = panel_of(matrix, panel)
    j: Size
    index: Size
    for j in range(2 * LANES):
        column: Size = j // 2 + j % 2 * LANES if matrix.format == BF16 else j
        column = min(panel * 2 * LANES + column, matrix.outputs - 1)
        columns[j] = source + column * matrix.blocks * size
    for index in range(matrix.blocks):
        at: Size = 0
        while at < size:
            if halves <= at < end:
                for j in range(2 * LANES):
                    memcpy(target + at * 2 * LANES + 2 * j, columns[j] + index * size + at, 2)
                at += 2
            else:
                for j in range(2 * LANES):
                    memcpy(target + at * 2 * LANES + 4 * j, columns[j] + index * size + at, 4)
                at += 4
        if matrix.format in (Q5_0, Q5_1):
            for j in range(2):
                _regroup_fifth_bits(target + end * 2 * LANES + j * 4 * LANES)
        target += size * 2 * LANES


def interleave(packed: Any, rows: Any, threads: cython.int) -> None:
    """Fills `packed` from rows that are in its format already, one for each output."""
    matrix: Matrix = matrix_of(packed)
    source: cython.p_char = address_of(rows)
    halves: Size = packed.format.halves.start
    end: Size = packed.format.halves.stop
    panels: Size = (matrix.outputs + 2 * LANES - 1) // (2 * LANES)
    panel: Size
    for panel in prange(panels, nogil=True, num_threads=threads):
        _interleave_panel(cython.address(matrix), panel, source, halves, end)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def read_column(
    matrix: cython.pointer[Matrix], column: Size, scale: Float, out: cython.p_float
) -> cython.void:
    """The weights of one output, times `scale`. In an embedding, they are a token's vector."""
    format: cython.int = matrix.format
    values = cython.declare(Float[32])
    codes = cython.declare(cython.uchar[64])
    start: cython.p_char = panel_of(matrix, column // (2 * LANES))
    size: Size = matrix.block_bytes * 2 * LANES
    lane: Size = column % LANES
    i: Size
    if is_dense(format):
        for i in range(matrix.inputs):
            store_floats(values, read_dense(format, start + i * size, column // LANES % 2))
            out[i] = values[lane] * scale
        return
    strip: Strip = strip_of(start, 0)
    part: cython.int = 0
    for i in range(matrix.inputs):
        if i % 16 == 0:
            part = i // 32 % matrix.parts
            strip = strip_of(start + i // 32 // matrix.parts * size, column // LANES % 2)
            half: cython.int = i // 16 % scales_in_part(format)
            store_floats(values, read_scale(format, strip, part, half))
            store_floats(values + LANES, read_offset(format, strip, part, half))
        if i % 4 == 0:
            word: Words = read_codes(format, strip, part, i // 4 % 8)
            memcpy(codes, cython.address(word), 4 * LANES)
        code: cython.int = codes[4 * lane + i % 4]
        if not BYTE_ZERO:
            code = cython.cast(cython.schar, code)
        out[i] = (values[lane] * code - values[LANES + lane]) * scale


def read_columns(packed: Any, columns: Any, scale: Float, out: Any) -> None:
    matrix: Matrix = matrix_of(packed)
    wanted: cython.p_int = ints_of(columns)
    target: cython.p_float = floats_of(out)
    i: Size
    for i in range(len(columns)):
        read_column(cython.address(matrix), wanted[i], scale, target + i * matrix.inputs)
