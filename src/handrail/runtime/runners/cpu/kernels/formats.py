# mypy: disable-error-code="valid-type, attr-defined"
"""How a packed matrix lies in memory, and how each of its formats is read.

A matrix is cut into *panels* of `2 * LANES` output columns, and a vector holds one *strip*, half a
panel wide. A format stores a column as a series of *blocks*, exactly as GGUF does. A panel holds
the first block of all its columns, then the second, and so on. Within those, each float16 and each
32-bit word of the block is followed by the same one of the other columns. So one load gets the same
field for a whole strip, and no product needs a sum across a vector.

A dense format's block is one weight. A quantised block is read 32 weights at a time: one *part*.
Each weight is a small integer, its *code*, and is worth scale * code - offset. A block of eight
parts also has two small integers for each *group* of 16 or 32 weights, and these are worth
scale * factor * code - offset * minimum.
"""

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    BF16,
    BYTE_ZERO,
    F16,
    F32,
    IQ4_NL,
    IQ4_XS,
    LANES,
    Q2_K,
    Q3_K,
    Q4_0,
    Q4_1,
    Q4_K,
    Q5_0,
    Q5_1,
    Q5_K,
    Q6_K,
    Q8_0,
    Floats,
    Words,
    look_up,
    widen,
)

from handrail.runtime.runners.cpu.kernels.vectors import (
    Float,
    Size,
    load_float16,
    load_floats,
    load_halves,
    load_words,
    zeros,
)

Matrix = cython.struct(
    data=cython.p_char,
    bias=cython.p_float,
    inputs=Size,
    outputs=Size,
    format=cython.int,
    block_bytes=Size,
    blocks=Size,  # in a column
    parts=cython.int,  # in a block
)
# A strip of a block: where its first float16 would be, and where its first word would.
Strip = cython.struct(halves=cython.p_char, words=cython.p_char)

# What the codes of IQ4_NL and IQ4_XS stand for, once for each 16 bytes of a vector.
_LEVELS = cython.declare(cython.schar[64])
_LEVELS[:] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113] * 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_dense(format: cython.int) -> cython.bint:
    return format in (F32, F16, BF16)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def groups_in_part(format: cython.int) -> cython.int:
    return 2 if format in (Q2_K, Q3_K, Q6_K) else 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def has_parts(format: cython.int) -> cython.bint:
    """Whether a block is eight parts, and not one."""
    return format in (Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_XS)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def code_bits(format: cython.int) -> Size:
    """At most how many bits a code has once it is read."""
    return 8 if format in (Q8_0, IQ4_NL, IQ4_XS) else 6 if format == Q6_K else 5


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def panel_of(matrix: cython.pointer[Matrix], panel: Size) -> cython.p_char:
    return matrix.data + panel * matrix.blocks * matrix.block_bytes * 2 * LANES


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_dense(format: cython.int, block: cython.p_char, strip: Size) -> Floats:
    """Each word of bfloat16 has a weight of both strips, which a shift or a mask then widens."""
    if format == F32:
        return load_floats(block + strip * 4 * LANES)
    if format == F16:
        return load_float16(block + strip * 2 * LANES)
    pair: Words = load_words(block)
    if strip:
        return cython.cast(Floats, pair & ~cython.cast(cython.uint, 0xFFFF))
    return cython.cast(Floats, pair << 16)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def strip_of(block: cython.p_char, number: Size) -> Strip:
    strip = cython.declare(Strip)
    strip.halves = block + number * 2 * LANES
    strip.words = block + number * 4 * LANES
    return strip


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _half(strip: Strip, at: Size) -> Floats:
    """The float16 that GGUF has `at` bytes into the block."""
    return load_float16(strip.halves + at * 2 * LANES)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _word(strip: Strip, at: Size) -> Words:
    return load_words(strip.words + at * 2 * LANES)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _bits(strip: Strip, at: Size, shift: cython.int, count: cython.int) -> Words:
    """`count` bits, from bit `shift` up, of each byte of a word."""
    mask: cython.uint = ((1 << count) - 1) * 0x01010101
    return _word(strip, at) >> shift & mask


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _moved_bits(
    strip: Strip, at: Size, shift: cython.int, count: cython.int, to: cython.int
) -> Words:
    """The same, moved to bit `to` of the byte."""
    mask: cython.uint = ((1 << count) - 1) * 0x01010101 << to
    word: Words = _word(strip, at)
    return (word >> shift - to if shift >= to else word << to - shift) & mask


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _nibbles(strip: Strip, at: Size, k: cython.int) -> Words:
    """From 16 bytes, whose low halves are the first 16 codes."""
    return _bits(strip, at + 4 * (k & 3), k & 4, 4)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_codes(format: cython.int, strip: Strip, part: cython.int, k: cython.int) -> Words:
    """Codes 4k to 4k + 3 of a part, a byte each."""
    flip: cython.uint = cython.cast(cython.uint, BYTE_ZERO) * 0x01010101
    at: Size = 4 * k
    if format == Q8_0:
        return _word(strip, 2 + at) ^ flip
    if format in (Q4_0, Q4_1):
        return _nibbles(strip, 2 if format == Q4_0 else 4, k)
    if format in (Q5_0, Q5_1):  # their fifth bits are in the order that packing gave them
        at = 2 if format == Q5_0 else 4
        return _nibbles(strip, at + 4, k) | _moved_bits(strip, at, k, 1, 4)
    if format in (IQ4_NL, IQ4_XS):
        at = 2 if format == IQ4_NL else 8 + 16 * part
        return look_up(load_words(_LEVELS) ^ flip, _nibbles(strip, at, k))
    if format == Q2_K:
        return _bits(strip, 16 + 32 * (part >> 2) + at, 2 * (part & 3), 2)
    if format == Q3_K:
        low: Words = _bits(strip, 32 + 32 * (part >> 2) + at, 2 * (part & 3), 2)
        return low | _moved_bits(strip, at, part, 1, 2)
    if format == Q6_K:
        low = _bits(strip, 64 * (part >> 2) + 32 * (part & 1) + at, 2 * (part & 2), 4)
        return low | _moved_bits(strip, 128 + 32 * (part >> 2) + at, 2 * (part & 3), 2, 4)
    low = _bits(strip, (16 if format == Q4_K else 48) + 32 * (part >> 1) + at, 4 * (part & 1), 4)
    return low if format == Q4_K else low | _moved_bits(strip, 16 + at, part, 1, 4)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _six_bits(strip: Strip, j: cython.int, which: cython.int) -> Words:
    """Four factors (`which` is 0) or minimums (1) of Q4_K and Q5_K."""
    if j == 0:
        return _bits(strip, 4 + 4 * which, 0, 6)
    return _bits(strip, 12, 4 * which, 4) | _moved_bits(strip, 4 + 4 * which, 6, 2, 4)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_factors(format: cython.int, strip: Strip, j: cython.int) -> Words:
    """Those of groups 4j to 4j + 3, a signed byte each."""
    if format in (Q4_K, Q5_K):
        return _six_bits(strip, j, 0)
    if format == Q6_K:
        return _word(strip, 192 + 4 * j)
    if format == Q2_K:
        return _bits(strip, 4 * j, 0, 4)
    stored: Words = zeros()
    group: cython.int
    if format == Q3_K:
        stored = _bits(strip, 96 + 4 * (j & 1), 2 * (j & 2), 4) | _moved_bits(
            strip, 104, 2 * j, 2, 4
        )
    else:
        high: Words = widen(load_halves(strip.halves + 4 * LANES))
        for group in range(4 * j, 4 * j + 4):
            bits: Words = _word(strip, 4) >> 4 * group & 15 | (high >> 2 * group & 3) << 4
            stored |= bits << 8 * (group & 3)
    ones: cython.uint = 0x01010101
    return stored + 96 * ones ^ ones << 7  # each byte less 32, with no borrow from the next


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_minimums(format: cython.int, strip: Strip, j: cython.int) -> Words:
    if format in (Q4_K, Q5_K):
        return _six_bits(strip, j, 1)
    return _bits(strip, 4 * j, 4, 4) if format == Q2_K else read_factors(format, strip, j)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_scale(format: cython.int, strip: Strip) -> Floats:
    return _half(
        strip, 80 if format == Q2_K else 108 if format == Q3_K else 208 if format == Q6_K else 0
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_offset(format: cython.int, strip: Strip) -> Floats:
    if format in (Q2_K, Q4_K, Q5_K):
        return _half(strip, 82 if format == Q2_K else 2)
    if format in (Q4_1, Q5_1):
        return -_half(strip, 2)
    zero: Float = BYTE_ZERO
    if code_bits(format) < 8:
        zero = 4 if format == Q3_K else 8 if format == Q4_0 else 16 if format == Q5_0 else 32
    return read_scale(format, strip) * zero
