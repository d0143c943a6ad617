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
    groups_in_part,
    has_parts,
    is_dense,
    panel_of,
    read_codes,
    read_dense,
    read_factors,
    read_minimums,
    read_offset,
    read_scale,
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
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _byte(words: Words, lane: Size, index: Size) -> cython.schar:
    lanes = cython.declare(cython.schar[64])
    memcpy(lanes, cython.address(words), 4 * LANES)
    return lanes[4 * lane + index]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _read_part(
    format: cython.int, strip: Strip, part: cython.int, lane: Size, out: cython.p_float
) -> cython.void:
    """One column's 32 weights."""
    values = cython.declare(Float[32])
    store_floats(values, read_scale(format, strip))
    store_floats(values + LANES, read_offset(format, strip))
    k: cython.int
    j: Size
    for k in range(8):
        scale: Float = values[lane]
        offset: Float = values[LANES + lane]
        if has_parts(format):
            group: cython.int = (8 * part + k) * groups_in_part(format) >> 3
            scale *= _byte(read_factors(format, strip, group >> 2), lane, group & 3)
            offset *= _byte(read_minimums(format, strip, group >> 2), lane, group & 3)
        codes: Words = read_codes(format, strip, part, k)
        for j in range(4):
            code: cython.int = _byte(codes, lane, j)
            out[4 * k + j] = scale * (code & 255 if BYTE_ZERO else code) - offset


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def read_column(
    matrix: cython.pointer[Matrix], column: Size, scale: Float, out: cython.p_float
) -> cython.void:
    """The weights of one output, times `scale`. In an embedding, they are a token's vector."""
    values = cython.declare(Float[32])
    start: cython.p_char = panel_of(matrix, column // (2 * LANES))
    size: Size = matrix.block_bytes * 2 * LANES
    strip: Size = column // LANES % 2
    i: Size
    j: Size
    if is_dense(matrix.format):
        for i in range(matrix.inputs):
            store_floats(values, read_dense(matrix.format, start + i * size, strip))
            out[i] = values[column % LANES] * scale
        return
    for i in range((matrix.inputs + 31) // 32):
        fields: Strip = strip_of(start + i // matrix.parts * size, strip)
        _read_part(matrix.format, fields, i % matrix.parts, column % LANES, values)
        for j in range(min(32, matrix.inputs - 32 * i)):
            out[32 * i + j] = values[j] * scale


def read_columns(packed: Any, columns: Any, scale: Float, out: Any) -> None:
    matrix: Matrix = matrix_of(packed)
    wanted: cython.p_int = ints_of(columns)
    target: cython.p_float = floats_of(out)
    i: Size
    for i in range(len(columns)):
        read_column(cython.address(matrix), wanted[i], scale, target + i * matrix.inputs)
