# mypy: disable-error-code="valid-type, attr-defined"
"""Products of quantised matrices and rounded inputs, in integers.

A tile is one panel and up to four rows. Up to that many rows, codes go straight from their format
into the tile. For more, eight parts at a time are unpacked to bytes, and all the tiles read those.

Everything is inlined into one loop for each format and each size of tile, in which `format`,
`rows` and `is_unpacked` are constants.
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
    look_up,
    pair_products,
    pair_sums,
    prefetch,
    short_dot,
    to_floats,
)
from cython.cimports.libc.string import memset

from handrail.runtime.runners.cpu.kernels.formats import (
    Matrix,
    Strip,
    code_bits,
    groups_in_part,
    has_parts,
    panel_of,
    read_codes,
    read_factors,
    read_minimums,
    read_offset,
    read_scale,
    strip_of,
)
from handrail.runtime.runners.cpu.kernels.rounding import Rounded
from handrail.runtime.runners.cpu.kernels.vectors import Size, load_words, zeros

_AHEAD = cython.declare(Size, 8192)  # bytes, between the weights in use and those asked for

# Eight parts of a panel. The last index of each array is the strip.
Unpacked = cython.struct(
    codes=Words[128],  # [part, word]
    scales=Floats[16],  # [block]
    offsets=Floats[16],
    factors=Ints[32],  # [group]; if `_sums_shorts`, the same short twice
    minimums=Shorts[16],  # [pair of groups], as `Rounded.sums` has them
)
# What is being multiplied, and how far that has come.
Operands = cython.struct(
    block=cython.p_char,
    block_bytes=Size,  # for the whole panel
    parts=cython.int,  # in a block, or unpacked
    x=cython.pointer[Rounded],
    stride=Size,  # from a part of `x` to the next
    totals=cython.pointer[Ints],  # room for a tile's, since a compiler would else spill worse
    ahead=cython.p_char,  # weights that unpacked tiles fetch meanwhile
    ahead_bytes=Size,  # for each part of each row
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _sums_shorts(format: cython.int) -> cython.bint:
    """Without a dot instruction, narrow codes are summed in 16 bits, which halves the multiplying.

    8 * 31 * 128 fits, and so does Q6_K's 4 * 63 * 128.
    """
    return not HAS_DOT and code_bits(format) < 8


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _signed_shorts(word: Words, odd: cython.bint) -> Shorts:
    """Bytes 0 and 2 of each word, or 1 and 3."""
    if not odd:
        word <<= 8
    return cython.cast(Shorts, word) >> 8


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _factor(format: cython.int, factors: Words, index: cython.int) -> Ints:
    """One byte of each word, as `Unpacked.factors` has it."""
    if not _sums_shorts(format):
        return cython.cast(Ints, factors << 24 - 8 * index) >> 24
    order = cython.declare(cython.uint[16])
    lane: cython.uint
    for lane in range(LANES):
        order[lane] = (lane % 4 * 4 + (index & 2)) * 0x01010101 + 0x01000100
    shorts: Words = cython.cast(Words, _signed_shorts(factors, index & 1))
    return cython.cast(Ints, look_up(shorts, load_words(order)))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _unpack_scales(
    format: cython.int, block: cython.p_char, at: Size, out: cython.pointer[Unpacked]
) -> cython.void:
    """All of a block but its codes. `at` counts the blocks that `out` has already."""
    number: Size
    i: cython.int
    for number in range(2):
        strip: Strip = strip_of(block, number)
        out.scales[2 * at + number] = read_scale(format, strip)
        out.offsets[2 * at + number] = read_offset(format, strip)
        if has_parts(format):
            for i in range(8 * groups_in_part(format)):
                factors: Words = read_factors(format, strip, i >> 2)
                out.factors[2 * i + number] = _factor(format, factors, i & 3)
            for i in range(4 * groups_in_part(format)):
                minimums: Words = read_minimums(format, strip, i >> 1)
                out.minimums[2 * i + number] = _signed_shorts(minimums, i & 1)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_products(
    format: cython.int,
    block: cython.p_char,
    unpacked: cython.pointer[Unpacked],
    is_unpacked: cython.bint,
    part: cython.int,
    x: cython.pointer[Rounded],
    rows: Size,
    totals: cython.pointer[Ints],
) -> cython.void:
    """Adds to totals[row, strip] the dot products of a part's codes, times any factors."""
    words: cython.int = 8 // groups_in_part(format)
    codes: cython.pointer[Words] = unpacked.codes + 16 * part
    weights = cython.declare(Words[2])
    shorts = cython.declare(Shorts[8])
    ints = cython.declare(Ints[8])
    group: cython.int
    k: cython.int
    i: Size
    for group in range(groups_in_part(format)):
        for i in range(2 * rows):
            shorts[i] = cython.cast(Shorts, zeros())
            ints[i] = cython.cast(Ints, zeros())
        for k in range(group * words, (group + 1) * words):
            for i in range(2):
                if is_unpacked:
                    weights[i] = codes[2 * k + i]
                else:
                    weights[i] = read_codes(format, strip_of(block, i), part, k)
            for i in range(2 * rows):
                inputs: Words = zeros() + x[i // 2].codes[k]
                if _sums_shorts(format):
                    shorts[i] += pair_products(weights[i % 2], inputs)
                else:
                    ints[i] = dot(ints[i], weights[i % 2], inputs)
        factors: cython.pointer[Ints] = unpacked.factors + 2 * (
            part * groups_in_part(format) + group
        )
        for i in range(2 * rows):
            if not has_parts(format):
                totals[i] += pair_sums(shorts[i]) if _sums_shorts(format) else ints[i]
            elif _sums_shorts(format):
                totals[i] += short_dot(shorts[i], cython.cast(Shorts, factors[i % 2]))
            else:
                totals[i] += ints[i] * factors[i % 2]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _floats(x: Ints) -> Floats:
    return to_floats(cython.cast(Words, x))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_part(
    format: cython.int,
    operands: Operands,
    unpacked: cython.pointer[Unpacked],
    is_unpacked: cython.bint,
    at: cython.int,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    """Adds a block of one part to sums[row, strip]. `at` is its place in `unpacked`."""
    totals = cython.declare(Ints[8])
    x: cython.pointer[Rounded] = operands.x + at * operands.stride
    scales: cython.pointer[Floats] = unpacked.scales + 2 * at
    offsets: cython.pointer[Floats] = unpacked.offsets + 2 * at
    i: Size
    for i in range(2 * rows):
        totals[i] = cython.cast(Ints, zeros())
    _fetch_ahead(format, operands, is_unpacked, at, rows)
    _add_products(format, operands.block, unpacked, is_unpacked, at, x, rows, totals)
    if not is_unpacked:
        _unpack_scales(format, operands.block, at, unpacked)
    for i in range(2 * rows):
        scaled: Floats = scales[i % 2] * _floats(totals[i])
        sums[i] = (sums[i] - offsets[i % 2] * x[i // 2].total) + scaled * x[i // 2].scale


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_block(
    format: cython.int,
    operands: Operands,
    unpacked: cython.pointer[Unpacked],
    is_unpacked: cython.bint,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    """Adds a block of eight parts to sums[row, strip]."""
    held = cython.declare(Ints[8])
    minimums = cython.declare(Ints[8])
    totals: cython.pointer[Ints] = held
    x: cython.pointer[Rounded] = operands.x
    part: cython.int
    i: Size
    if rows > 2:
        totals = operands.totals
    if not is_unpacked:
        _unpack_scales(format, operands.block, 0, unpacked)
    for i in range(2 * rows):
        totals[i] = minimums[i] = cython.cast(Ints, zeros())
    # A constant count unrolls the loop, which for more than one row would be too much code.
    for part in range(8 if rows == 1 else operands.parts):
        _fetch_ahead(format, operands, is_unpacked, part, rows)
        inputs: cython.pointer[Rounded] = x + part * operands.stride
        _add_products(format, operands.block, unpacked, is_unpacked, part, inputs, rows, totals)
    for part in range(4 * groups_in_part(format)):
        inputs = x + part * operands.stride
        for i in range(2 * rows):
            pair: Words = zeros() + inputs[i // 2].sums[groups_in_part(format) - 1]
            minimums[i] += short_dot(unpacked.minimums[2 * part + i % 2], cython.cast(Shorts, pair))
    for i in range(2 * rows):
        offset: Floats = unpacked.offsets[i % 2] * _floats(minimums[i])
        scaled: Floats = unpacked.scales[i % 2] * _floats(totals[i])
        sums[i] = (sums[i] - offset * x[i // 2].scale) + scaled * x[i // 2].scale


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fetch(start: cython.p_char, size: Size) -> cython.void:
    line: Size
    for line in range((size + 63) >> 6):
        prefetch(start + 64 * line, 0, 3)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fetch_ahead(
    format: cython.int, operands: Operands, is_unpacked: cython.bint, part: Size, rows: Size
) -> cython.void:
    """Asks for later weights, a share with each part, so that memory and arithmetic overlap.

    A tile that reads unpacked codes takes only its rows' share, and the next tile's inputs.
    """
    size: Size = operands.block_bytes >> (3 if has_parts(format) else 0)
    if is_unpacked:
        size = rows * operands.ahead_bytes
        _fetch(operands.ahead + part * size, size)
        _fetch(cython.cast(cython.p_char, operands.x + part * operands.stride + 4) + 32, 192)
    else:
        _fetch(operands.block + _AHEAD + part * size, size)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _few_rows(
    format: cython.int, operands: Operands, blocks: Size, rows: Size, sums: cython.pointer[Floats]
) -> cython.void:
    unpacked = cython.declare(Unpacked)
    held = cython.declare(Floats[8])
    i: Size
    _: Size
    for i in range(2 * rows):
        sums[i] = held[i] = cython.cast(Floats, zeros())
    for _ in range(blocks):
        if has_parts(format):
            _add_block(format, operands, cython.address(unpacked), False, rows, sums)
        else:
            _add_part(format, operands, cython.address(unpacked), False, 0, rows, held)
        operands.block += operands.block_bytes
        operands.x += operands.stride * (8 if has_parts(format) else 1)
    for i in range(0 if has_parts(format) else 2 * rows):
        sums[i] = held[i]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_tile(
    format: cython.int,
    operands: Operands,
    unpacked: cython.pointer[Unpacked],
    first: Size,
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    at: cython.int
    operands.x += first
    operands.ahead += first * 8 * operands.ahead_bytes
    if has_parts(format):
        _add_block(format, operands, unpacked, True, rows, sums + 2 * first)
    else:
        for at in range(operands.parts):
            _add_part(format, operands, unpacked, True, at, rows, sums + 2 * first)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_tiles(
    format: cython.int,
    operands: Operands,
    unpacked: cython.pointer[Unpacked],
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    first: Size = 0
    while rows - first >= 4 and rows - first != 5:  # one row alone is slow, so 5 is 3 and 2
        _add_tile(format, operands, unpacked, first, 4, sums)
        first += 4
    if rows - first & 1:
        _add_tile(format, operands, unpacked, first, 3, sums)
        first += 3
    if first < rows:
        _add_tile(format, operands, unpacked, first, 2, sums)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_unpacked(
    format: cython.int,
    operands: cython.pointer[Operands],
    unpacked: cython.pointer[Unpacked],
    rows: Size,
    sums: cython.pointer[Floats],
) -> cython.void:
    """Once they are unpacked, all formats are like one of these."""
    if not has_parts(format) and code_bits(format) == 8:
        _add_tiles(Q8_0, operands[0], unpacked, rows, sums)
    elif not has_parts(format):
        _add_tiles(Q5_0, operands[0], unpacked, rows, sums)
    elif code_bits(format) == 8:
        _add_tiles(IQ4_XS, operands[0], unpacked, rows, sums)
    elif groups_in_part(format) == 2:
        _add_tiles(Q6_K, operands[0], unpacked, rows, sums)
    else:
        _add_tiles(Q5_K, operands[0], unpacked, rows, sums)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _many_rows(
    format: cython.int, operands: Operands, blocks: Size, rows: Size, sums: cython.pointer[Floats]
) -> cython.void:
    unpacked = cython.declare(Unpacked)
    ready: Operands = operands
    ready.parts = 0
    ready.ahead_bytes = operands.block_bytes // operands.parts // rows + 1
    part: cython.int
    i: cython.int
    index: Size
    memset(sums, 0, rows * 8 * LANES)
    for index in range(blocks):
        _unpack_scales(format, operands.block, ready.parts, cython.address(unpacked))
        for part in range(operands.parts if has_parts(format) else 1):
            _fetch_ahead(format, operands, False, part, rows)
            for i in range(16):
                codes: Words = read_codes(format, strip_of(operands.block, i % 2), part, i // 2)
                unpacked.codes[16 * (ready.parts + part) + i] = codes
        operands.block += operands.block_bytes
        ready.parts += operands.parts
        if ready.parts == 8 or index == blocks - 1:
            ready.ahead = operands.block + _AHEAD
            _add_unpacked(format, cython.address(ready), cython.address(unpacked), rows, sums)
            ready.x += 8 * ready.stride
            ready.parts = 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fixed_product(
    format: cython.int, operands: Operands, blocks: Size, rows: Size, sums: cython.pointer[Floats]
) -> cython.void:
    if rows == 1:
        _few_rows(format, operands, blocks, 1, sums)
    elif rows == 2:
        _few_rows(format, operands, blocks, 2, sums)
    elif rows == 3:
        _few_rows(format, operands, blocks, 3, sums)
    elif rows == 4:
        _few_rows(format, operands, blocks, 4, sums)
    else:
        _many_rows(format, operands, blocks, rows, sums)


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
    """sums[rows, strip] = the rows that begin at `x` @ one panel. It needs 8 vectors more."""
    operands = cython.declare(Operands)
    operands.block = panel_of(matrix, panel)
    operands.block_bytes = matrix.block_bytes * 2 * LANES
    operands.parts = matrix.parts
    operands.x = x
    operands.stride = stride
    operands.totals = cython.cast(cython.pointer[Ints], sums + 2 * rows)
    if matrix.format == Q4_0:
        _fixed_product(Q4_0, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q4_1:
        _fixed_product(Q4_1, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q5_0:
        _fixed_product(Q5_0, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q5_1:
        _fixed_product(Q5_1, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q8_0:
        _fixed_product(Q8_0, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q2_K:
        _fixed_product(Q2_K, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q3_K:
        _fixed_product(Q3_K, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q4_K:
        _fixed_product(Q4_K, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q5_K:
        _fixed_product(Q5_K, operands, matrix.blocks, rows, sums)
    elif matrix.format == Q6_K:
        _fixed_product(Q6_K, operands, matrix.blocks, rows, sums)
    elif matrix.format == IQ4_NL:
        _fixed_product(IQ4_NL, operands, matrix.blocks, rows, sums)
    elif matrix.format == IQ4_XS:
        _fixed_product(IQ4_XS, operands, matrix.blocks, rows, sums)
