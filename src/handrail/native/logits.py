# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# mypy: disable-error-code="valid-type, operator"
"""The CPU loop that applies a bitmask to logits.

It works on the bits of the floats, so one loop serves every type, and a NaN is masked like any
other value.

Invariants: both matrices are on the CPU, `scores` is writable and of floats, `mask` is of int32,
and every row given is in both. `apply_bitmask` checks all that. A row is read only as far as the
narrower of the two reaches.
"""

import cython
import numpy as np
from cython.cimports.handrail.native.buffers import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Matrix
from cython.cimports.libc.stdint import uint16_t, uint32_t, uint64_t

Bits = cython.fused_type(uint16_t, uint32_t, uint64_t)

# By element type: the size of a value, and the bits of its minus infinity.
FLOATS = {
    FLOAT16: (2, 0xFC00),
    BFLOAT16: (2, 0xFF80),
    FLOAT32: (4, 0xFF80_0000),
    FLOAT64: (8, 0xFFF0_0000_0000_0000),
}

# For each value of a mask byte, eight lanes that are all ones where a logit is kept.
_KEEP_16 = cython.declare(uint16_t[2048])
_KEEP_32 = cython.declare(uint32_t[2048])
_KEEP_64 = cython.declare(uint64_t[2048])
for _lane in range(2048):
    if (_lane >> 3) >> (_lane & 7) & 1:
        _KEEP_16[_lane] = 0xFFFF
        _KEEP_32[_lane] = 0xFFFF_FFFF
        _KEEP_64[_lane] = 0xFFFF_FFFF_FFFF_FFFF

# The top six bits of a power of two times a de Bruijn number tell which power it was.
_DE_BRUIJN = cython.declare(uint64_t, 0x03F7_9D71_B4CB_0A89)
_BIT_NUMBER = cython.declare(cython.uchar[64])
for _bit in range(64):
    _BIT_NUMBER[(_DE_BRUIJN * 2**_bit) % 2**64 >> 58] = _bit


def apply_rows(scores: Matrix, mask: Matrix, rows: list) -> None:
    """Mask these rows of `scores`, without the GIL."""
    size: cython.int
    fill: uint64_t
    row: cython.Py_ssize_t
    size, fill = FLOATS[scores.element]
    numbers: cython.Py_ssize_t[::1] = np.array(rows, np.intp) if len(rows) > 1 else None
    first: cython.Py_ssize_t = rows[0]
    count: cython.Py_ssize_t = len(rows)
    with cython.nogil:
        for index in range(count):
            row = numbers[index] if index else first
            if size == 4:
                _apply_row(
                    scores, mask, row, cython.address(_KEEP_32[0]), cython.cast(uint32_t, fill)
                )
            elif size == 2:
                _apply_row(
                    scores, mask, row, cython.address(_KEEP_16[0]), cython.cast(uint16_t, fill)
                )
            else:
                _apply_row(scores, mask, row, cython.address(_KEEP_64[0]), fill)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _apply_row(
    scores: Matrix,
    mask: Matrix,
    row: cython.Py_ssize_t,
    keep: cython.pointer[Bits],
    fill: Bits,
) -> cython.void:
    """Mask one row: in blocks of 128 where both arrays are contiguous, and then one by one."""
    values: cython.pointer[Bits] = cython.cast(
        cython.typeof(keep), scores.data + row * scores.row_step
    )
    words = cython.cast(cython.pointer[uint32_t], mask.data + row * mask.row_step)
    step: cython.Py_ssize_t = scores.step // cython.cast(cython.Py_ssize_t, cython.sizeof(fill))
    word_step: cython.Py_ssize_t = mask.step // 4
    covered: cython.Py_ssize_t = min(scores.width, mask.width * 32)
    token: cython.Py_ssize_t = 0
    word: uint32_t
    if step == 1 and word_step == 1:
        while covered - token >= 128:
            blocks: cython.Py_ssize_t = min((covered - token) // 128, 64)
            if _forbids_few(words + token // 32, blocks):
                _visit_forbidden(values + token, words + token // 32, blocks, fill)
            else:
                _apply_blocks(values + token, words + token // 32, blocks, keep, fill)
            token += 128 * blocks
    while token < covered:
        word = words[(token >> 5) * word_step]
        if ~word == 0:
            token += 32
            continue
        if not (word >> (token & 31)) & 1:
            values[token * step] = fill
        token += 1
    for token in range(covered, scores.width):
        values[token * step] = fill


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _forbids_few(words: cython.pointer[uint32_t], blocks: cython.Py_ssize_t) -> cython.bint:
    """Whether a sample of the words forbids under one token in ten, where the two loops tie."""
    count: uint32_t = 0
    index: cython.Py_ssize_t
    for index in range(0, 4 * blocks, 16):
        bits: uint32_t = ~words[index]
        bits -= (bits >> 1) & 0x5555_5555
        bits = (bits & 0x3333_3333) + ((bits >> 2) & 0x3333_3333)
        bits = ((bits + (bits >> 4)) & 0x0F0F_0F0F) * 0x0101_0101
        count += bits >> 24
    return 10 * count < 8 * blocks


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _visit_forbidden(
    values: cython.pointer[Bits],
    words: cython.pointer[uint32_t],
    blocks: cython.Py_ssize_t,
    fill: Bits,
) -> cython.void:
    """Masks blocks of 128 logits, touching only those that are forbidden.

    It goes in address order, without which the processor would not fetch a large batch ahead.
    """
    index: cython.Py_ssize_t
    for index in range(2 * blocks):
        bits: uint64_t = ~(words[2 * index] | cython.cast(uint64_t, words[2 * index + 1]) << 32)
        while bits:
            rest: uint64_t = bits & (bits - 1)
            values[64 * index + _BIT_NUMBER[(bits ^ rest) * _DE_BRUIJN >> 58]] = fill
            bits = rest


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _apply_blocks(
    values: cython.pointer[Bits],
    words: cython.pointer[uint32_t],
    blocks: cython.Py_ssize_t,
    keep: cython.pointer[Bits],
    fill: Bits,
) -> cython.void:
    """Masks blocks of 128 logits. One branch a block is predicted well; one a word is not."""
    index: cython.int
    for _block in range(blocks):
        if (words[0] | words[1] | words[2] | words[3]) == 0:
            for index in range(0, 128, 32):
                _fill_eight(values + index, fill)
                _fill_eight(values + index + 8, fill)
                _fill_eight(values + index + 16, fill)
                _fill_eight(values + index + 24, fill)
        elif ~(words[0] & words[1] & words[2] & words[3]) != 0:
            for index in range(4):
                word: uint32_t = words[index]
                _blend_eight(values + 32 * index, keep + 8 * (word & 255), fill)
                _blend_eight(values + 32 * index + 8, keep + 8 * (word >> 8 & 255), fill)
                _blend_eight(values + 32 * index + 16, keep + 8 * (word >> 16 & 255), fill)
                _blend_eight(values + 32 * index + 24, keep + 8 * (word >> 24), fill)
        values += 128
        words += 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fill_eight(values: cython.pointer[Bits], fill: Bits) -> cython.void:
    lane: cython.int
    for lane in range(8):
        values[lane] = fill


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _blend_eight(
    values: cython.pointer[Bits], keep: cython.pointer[Bits], fill: Bits
) -> cython.void:
    # Every read comes before any write, which lets the C compiler use vector instructions.
    a: Bits = (values[0] ^ fill) & keep[0]
    b: Bits = (values[1] ^ fill) & keep[1]
    c: Bits = (values[2] ^ fill) & keep[2]
    d: Bits = (values[3] ^ fill) & keep[3]
    e: Bits = (values[4] ^ fill) & keep[4]
    f: Bits = (values[5] ^ fill) & keep[5]
    g: Bits = (values[6] ^ fill) & keep[6]
    h: Bits = (values[7] ^ fill) & keep[7]
    values[0], values[1], values[2], values[3] = a ^ fill, b ^ fill, c ^ fill, d ^ fill
    values[4], values[5], values[6], values[7] = e ^ fill, f ^ fill, g ^ fill, h ^ fill
