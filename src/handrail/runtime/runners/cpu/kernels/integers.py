"""Products with quantised matrices, in integers. The inputs are rounded to bytes for them.

A tile is one panel and up to four rows. Up to that many rows, codes go straight from their format
into the tile. For more, eight parts at a time are unpacked to bytes, and all the tiles read those.
"""

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    HAS_DOT,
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
    Ints,
    Shorts,
    Words,
    dot,
    larger,
    pair_products,
    pair_sums,
    prefetch,
    to_floats,
)
from cython.cimports.libc.string import memcpy, memset

from handrail.runtime.runners.cpu.kernels.formats import (
    Matrix,
    Strip,
    code_bits,
    has_parts,
    panel_of,
    read_codes,
    read_offset,
    read_scale,
    scales_in_part,
    strip_of,
)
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
    zeros,
)

# 32 inputs of a row, each worth scale * code, with the sum of them all and of each 16.
Rounded = cython.struct(codes=cython.uint[8], scale=Float, total=Float, totals=Float[2])
# A part of a panel: codes as [word, strip], and the others as [half, strip].
Unpacked = cython.struct(codes=Words[16], scales=Floats[4], offsets=Floats[4])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _round_part(x: cython.p_float, out: cython.pointer[Rounded]) -> cython.void:
    """Keeps each code, and the sum of each pair of codes, within 128.

    A pair's products with any two unsigned bytes then fit the 16 bits that AVX2 sums them in.
    """
    whole = cython.declare(Float[32])
    codes = cython.declare(cython.schar[32])
    totals = cython.declare(Floats[2])
    limit: Floats = filled(0)
    j: Size
    for j in range(32 // LANES):
        values: Floats = load_floats(x + j * LANES)
        limit = larger(limit, larger(magnitudes(values), magnitudes(values + swapped(values, 1))))
    scale: Floats = largest_lane(limit) * f32(1.0 / 127)
    inverse: Floats = reciprocals(scale)
    totals[0] = totals[1] = filled(0)
    for j in range(32 // LANES):
        values = whole_numbers(load_floats(x + j * LANES) * inverse)
        totals[j * LANES // 16] += values  # in floats, so that a NaN reaches the product
        store_floats(whole + j * LANES, values)
    for j in range(32):
        codes[j] = cython.cast(cython.int, whole[j])
    memcpy(out.codes, codes, 32)
    low: Float = sum_of_lanes(totals[0])
    high: Float = sum_of_lanes(totals[1])
    out.scale = first_lane(scale)
    out.total = first_lane(scale) * (low + high)
    out.totals[0] = first_lane(scale) * low
    out.totals[1] = first_lane(scale) * high


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def round_row(
    x: cython.p_float, size: Size, out: cython.pointer[Rounded], stride: Size
) -> cython.void:
    """Writes a row's parts `stride` apart, the last one filled up with zeros."""
    last = cython.declare(Float[32])
    index: Size
    for index in range((size + 31) // 32):
        part: cython.p_float = x + 32 * index
        if size - 32 * index < 32:
            memset(last, 0, 128)
            memcpy(last, part, 4 * (size - 32 * index))
            part = last
        _round_part(part, out + index * stride)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_tile(
    format: cython.int,
    source: cython.p_void,
    part: cython.int,
    x: cython.pointer[Rounded],
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    """Adds a part's products to sums[rows, strip].

    `source` is the block that has the part, or for a `part` of -1, an `Unpacked`.
    Without a dot instruction, narrow codes are summed in 16 bits, which halves the multiplying:
    8 * 31 * 128 fits, and so does Q6_K's 4 * 63 * 128.
    """
    block: cython.p_char = cython.cast(cython.p_char, source)
    unpacked: cython.pointer[Unpacked] = cython.cast(cython.pointer[Unpacked], source)
    is_short: cython.bint = not HAS_DOT and code_bits(format) < 8
    words: cython.int = 8 // scales_in_part(format)
    weights = cython.declare(Words[2])
    shorts = cython.declare(Shorts[8])
    ints = cython.declare(Ints[8])
    half: cython.int
    k: cython.int
    i: Size
    for half in range(scales_in_part(format)):
        for i in range(2 * rows):
            shorts[i] = cython.cast(Shorts, zeros())
            ints[i] = cython.cast(Ints, zeros())
        for k in range(half * words, (half + 1) * words):
            for i in range(2):
                if part < 0:
                    weights[i] = unpacked.codes[2 * k + i]
                else:
                    weights[i] = read_codes(format, strip_of(block, i), part, k)
            for i in range(2 * rows):
                inputs: Words = zeros() + x[i // 2].codes[k]
                if is_short:
                    shorts[i] += pair_products(weights[i % 2], inputs)
                else:
                    ints[i] = dot(ints[i], weights[i % 2], inputs)
        for i in range(2 * rows):
            strip: Strip = strip_of(block, i % 2)
            at: Size = 2 * half + i % 2
            scale: Floats = (
                unpacked.scales[at] if part < 0 else read_scale(format, strip, part, half)
            )
            offset: Floats = (
                unpacked.offsets[at] if part < 0 else read_offset(format, strip, part, half)
            )
            total: Float = x[i // 2].total if words == 8 else x[i // 2].totals[half]
            products: Ints = pair_sums(shorts[i]) if is_short else ints[i]
            scaled: Floats = scale * to_floats(cython.cast(Words, products))
            sums[i] = (sums[i] - offset * total) + scaled * x[i // 2].scale


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fetch_ahead(format: cython.int, block: cython.p_char, part: Size, size: Size) -> cython.void:
    """Asks memory for a later part, in blocks of `size` bytes."""
    line: Size
    for line in range((4 * code_bits(format) + 4) * 2 * LANES // 64):
        prefetch(block + 4096 + part * (size // 8) + 64 * line, 0, 3)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _few_rows(
    format: cython.int,
    matrix: cython.pointer[Matrix],
    block: cython.p_char,
    x: cython.pointer[Rounded],
    stride: Size,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    """`format` and `rows` are constants at each call."""
    held = cython.declare(Floats[8])
    size: Size = matrix.block_bytes * 2 * LANES
    part: cython.int
    i: Size
    for i in range(2 * rows):
        held[i] = cython.cast(Floats, zeros())
    # A constant unrolls the loop, which for more than one row would be too much code.
    parts: cython.int = (8 if rows == 1 else matrix.parts) if has_parts(format) else 1
    _: Size
    for _ in range(matrix.blocks):
        for part in range(parts):
            _fetch_ahead(format, block, part, size)
            _add_tile(format, block, part, x, rows, held)
            x += stride
        block += size
    for i in range(2 * rows):
        sums[i] = held[i]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_parts(
    format: cython.int,
    unpacked: cython.pointer[Unpacked],
    count: Size,
    x: cython.pointer[Rounded],
    stride: Size,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    """One tile over `count` unpacked parts."""
    part: Size
    line: Size
    for part in range(count):
        for line in range(3):  # the next tile's inputs
            prefetch(cython.cast(cython.p_char, x + 4) + 64 * line + 32, 0, 3)
        _add_tile(format, unpacked + part, -1, x, rows, sums)
        x += stride


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_tiles(
    format: cython.int,
    unpacked: cython.pointer[Unpacked],
    count: Size,
    x: cython.pointer[Rounded],
    stride: Size,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    while rows >= 4 and rows != 5:  # a tile of one row is slow, so five rows are three and two
        _add_parts(format, unpacked, count, x, stride, 4, sums)
        x += 4
        sums += 8
        rows -= 4
    if rows & 1:
        _add_parts(format, unpacked, count, x, stride, 3, sums)
        x += 3
        sums += 6
        rows -= 3
    if rows:
        _add_parts(format, unpacked, count, x, stride, 2, sums)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_unpacked(
    format: cython.int,
    unpacked: cython.pointer[Unpacked],
    count: Size,
    x: cython.pointer[Rounded],
    stride: Size,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    """Once they are unpacked, all formats are like one of these three."""
    if code_bits(format) == 8:
        _add_tiles(Q8_0, unpacked, count, x, stride, rows, sums)
    elif scales_in_part(format) == 2:
        _add_tiles(Q6_K, unpacked, count, x, stride, rows, sums)
    else:
        _add_tiles(Q5_0, unpacked, count, x, stride, rows, sums)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _unpack(
    format: cython.int, block: cython.p_char, part: cython.int, out: cython.pointer[Unpacked]
) -> cython.void:
    i: cython.int
    for i in range(16):
        out.codes[i] = read_codes(format, strip_of(block, i % 2), part, i // 2)
    for i in range(2 * scales_in_part(format)):
        out.scales[i] = read_scale(format, strip_of(block, i % 2), part, i // 2)
        out.offsets[i] = read_offset(format, strip_of(block, i % 2), part, i // 2)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _many_rows(
    format: cython.int,
    matrix: cython.pointer[Matrix],
    block: cython.p_char,
    x: cython.pointer[Rounded],
    stride: Size,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    unpacked = cython.declare(Unpacked[8])
    size: Size = matrix.block_bytes * 2 * LANES
    count: Size = 0
    part: cython.int
    i: Size
    memset(sums, 0, rows * 8 * LANES)
    for i in range(matrix.blocks):
        for part in range(matrix.parts if has_parts(format) else 1):
            _fetch_ahead(format, block, part, size)
            _unpack(format, block, part, unpacked + count + part)
        block += size
        count += matrix.parts
        if count == 8 or i == matrix.blocks - 1:
            _add_unpacked(format, unpacked, count, x, stride, rows, sums)
            x += count * stride
            count = 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fixed_product(
    format: cython.int,
    matrix: cython.pointer[Matrix],
    block: cython.p_char,
    x: cython.pointer[Rounded],
    stride: Size,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    if rows == 1:
        _few_rows(format, matrix, block, x, stride, 1, sums)
    elif rows == 2:
        _few_rows(format, matrix, block, x, stride, 2, sums)
    elif rows == 3:
        _few_rows(format, matrix, block, x, stride, 3, sums)
    elif rows == 4:
        _few_rows(format, matrix, block, x, stride, 4, sums)
    else:
        _many_rows(format, matrix, block, x, stride, rows, sums)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def multiply_quantised(
    matrix: cython.pointer[Matrix],
    panel: Size,
    x: cython.pointer[Rounded],
    stride: Size,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    """sums[rows, strip] = the rows that begin at `x` @ one panel."""
    block: cython.p_char = panel_of(matrix, panel)
    if matrix.format == Q4_0:
        _fixed_product(Q4_0, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q4_1:
        _fixed_product(Q4_1, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q5_0:
        _fixed_product(Q5_0, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q5_1:
        _fixed_product(Q5_1, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q8_0:
        _fixed_product(Q8_0, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q2_K:
        _fixed_product(Q2_K, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q3_K:
        _fixed_product(Q3_K, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q4_K:
        _fixed_product(Q4_K, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q5_K:
        _fixed_product(Q5_K, matrix, block, x, stride, rows, sums)
    elif matrix.format == Q6_K:
        _fixed_product(Q6_K, matrix, block, x, stride, rows, sums)
    elif matrix.format == IQ4_NL:
        _fixed_product(IQ4_NL, matrix, block, x, stride, rows, sums)
    elif matrix.format == IQ4_XS:
        _fixed_product(IQ4_XS, matrix, block, x, stride, rows, sums)
