"""Attention over the paged KV cache, which holds float32 or float16."""

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    F16,
    LANES,
    PAGE,
    TILE_ROWS,
    Floats,
    Halves,
    larger,
    smaller,
    to_float16,
)
from cython.cimports.libc.string import memcpy

from handrail.runtime.runners.cpu.kernels.tiles import Tile, run_tile, run_wide_tile
from handrail.runtime.runners.cpu.kernels.vectors import (
    Float,
    Size,
    exp,
    f32,
    filled,
    largest_lane,
    load_floats,
    store_floats,
    sum_of_lanes,
)

Attention = cython.struct(
    heads=Size,
    kv_heads=Size,
    head_size=Size,
    padded_size=Size,  # a multiple of 32
    softcap=Float,
    window=Size,
    format=cython.int,  # of the cache
    keys=cython.p_char,  # [page, head, padded_size, PAGE]
    values=cython.p_char,  # [page, head, PAGE, padded_size]
)
# The queries of a pass, in blocks of rows that belong to one sequence.
Queries = cython.struct(
    tokens=Size,
    positions=cython.p_int,
    pages=cython.p_int,
    blocks=cython.p_int,  # [block, (first row, rows, offset in pages)]
    block_count=Size,
    rows=cython.p_float,  # [kv head, token, head in its group, head_size]
    attended=cython.p_float,  # [token, head, head_size]
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _number_bytes(attention: cython.pointer[Attention]) -> Size:
    return 2 if attention.format == F16 else 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _store_numbers(
    format: cython.int, x: cython.p_float, size: Size, target: cython.p_char, stride: Size
) -> cython.void:
    """Writes numbers `stride` apart. For float16 it may read a vector past the last."""
    halves = cython.declare(cython.ushort[16])
    i: Size
    j: Size
    if format != F16:
        for j in range(size):
            cython.cast(cython.p_float, target)[j * stride] = x[j]
        return
    for i in range((size + LANES - 1) // LANES):
        clamped: Floats = smaller(filled(65504), larger(filled(-65504), load_floats(x + i * LANES)))
        narrow: Halves = to_float16(clamped)
        memcpy(halves, cython.address(narrow), 2 * LANES)
        for j in range(LANES):  # the padding has room for them
            cython.cast(cython.p_ushort, target)[(i * LANES + j) * stride] = halves[j]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def remember(
    attention: cython.pointer[Attention],
    head: Size,
    slot: Size,
    key: cython.p_float,
    value: cython.p_float,
) -> cython.void:
    """Files one head's key and value for a token in the cache."""
    width: Size = _number_bytes(attention)
    start: Size = (slot // PAGE * attention.kv_heads + head) * PAGE * attention.padded_size
    target: cython.p_char = attention.keys + width * (start + slot % PAGE)
    _store_numbers(attention.format, key, attention.head_size, target, PAGE)
    target = attention.values + width * (start + slot % PAGE * attention.padded_size)
    _store_numbers(attention.format, value, attention.head_size, target, 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _soften(scores: cython.p_float, size: Size, start: Size, end: Size, cap: Float) -> Float:
    """Turns scores[start:end] into softmax numerators and the rest into 0; returns their sum."""
    held = cython.declare(Floats[8])  # for 32 scores at a time, so that no step waits for the last
    i: Size
    j: Size
    for i in range(size // LANES if cap > 0 else 0):
        grown: Floats = exp(load_floats(scores + i * LANES) * (f32(2) / cap))
        store_floats(scores + i * LANES, cap - filled(2 * cap) / (grown + filled(1)))
    for j in range(start):
        scores[j] = -1e30
    for j in range(end, size):
        scores[j] = -1e30
    for j in range(32 // LANES):
        held[j] = filled(-1e30)
    for i in range(size // 32):
        for j in range(32 // LANES):
            held[j] = larger(held[j], load_floats(scores + 32 * i + j * LANES))
    for j in range(32 // LANES):
        held[0] = larger(held[0], held[j])
    best: Floats = largest_lane(held[0])
    total: Floats = filled(0)
    for i in range(size // LANES):
        grown = exp(load_floats(scores + i * LANES) - best)
        store_floats(scores + i * LANES, grown)
        total += grown
    return sum_of_lanes(total)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_page(tile: cython.pointer[Tile], rows: Size, columns: Size, width: Size) -> cython.void:
    """The product of `tile`, for any number of rows and a multiple of 32 columns."""
    part: Tile = tile[0]
    tiles: Size = (rows + TILE_ROWS - 1) // TILE_ROWS
    is_wide: cython.bint = rows <= 2 and LANES <= 8
    column: Size
    index: Size
    for index in range(tiles):
        first: Size = rows * index // tiles
        part.left = tile.left + first * tile.left_stride
        column = 0
        while column < columns:
            part.right = tile.right + column * width
            part.ahead = tile.ahead + column * width
            part.out = tile.out + first * tile.out_stride + column
            if is_wide:
                run_wide_tile(cython.address(part), rows)
            else:
                run_tile(cython.address(part), rows * (index + 1) // tiles - first)
            column += 4 * LANES if is_wide else 2 * LANES


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def attend(
    attention: cython.pointer[Attention],
    queries: cython.pointer[Queries],
    task: Size,
    scratch: cython.p_float,
) -> cython.void:
    """Attention for one block of a sequence's query rows, all of which share one KV head."""
    head: Size = task % attention.kv_heads
    block: cython.p_int = queries.blocks + 3 * (task // attention.kv_heads)
    first: Size = block[0]
    rows: Size = block[1]
    group: Size = attention.heads // attention.kv_heads
    padded: Size = attention.padded_size
    skipped: Size = max(0, queries.positions[first // group] + 1 - attention.window) // PAGE
    pages: cython.p_int = queries.pages + block[2] + skipped
    length: Size = queries.positions[(first + rows - 1) // group] + 1 - skipped * PAGE
    count: Size = (length + PAGE - 1) // PAGE
    stride: Size = count * PAGE + 16  # off a power of two, or the rows would share cache sets
    totals: cython.p_float = scratch + rows * padded
    scores: cython.p_float = totals + (rows + 15) // 16 * 16
    width: Size = _number_bytes(attention)
    keys: cython.p_char = attention.keys + width * head * PAGE * padded
    values: cython.p_char = attention.values + width * head * PAGE * padded
    page_bytes: Size = width * attention.kv_heads * PAGE * padded
    tile = cython.declare(Tile)
    page: Size
    row: Size
    j: Size

    tile.left = queries.rows + (head * queries.tokens * group + first) * attention.head_size
    tile.left_stride = tile.depth = attention.head_size
    tile.right_stride = tile.ahead_stride = width * PAGE
    tile.format = attention.format
    tile.out_stride = stride
    tile.accumulate = False
    for page in range(count):
        tile.right = keys + pages[page] * page_bytes
        tile.ahead = values + pages[0] * page_bytes
        if page + 1 < count:
            tile.ahead = keys + pages[page + 1] * page_bytes
        tile.out = scores + page * PAGE
        _run_page(cython.address(tile), rows, PAGE, width)

    for row in range(rows):
        end: Size = queries.positions[(first + row) // group] + 1 - skipped * PAGE
        start: Size = max(0, end - attention.window)
        totals[row] = _soften(scores + row * stride, count * PAGE, start, end, attention.softcap)

    tile.left_stride = stride
    tile.right_stride = tile.ahead_stride = width * padded
    tile.out = scratch
    tile.out_stride = padded
    for page in range(count):
        tile.left = scores + page * PAGE
        tile.right = values + pages[page] * page_bytes
        tile.ahead = values + pages[min(page + 1, count - 1)] * page_bytes
        tile.depth = min(PAGE, length - page * PAGE)  # past it lies another request's old data
        tile.accumulate = page > 0
        _run_page(cython.address(tile), rows, padded, width)

    for row in range(rows):
        at: Size = (first + row) // group * attention.heads + head * group + (first + row) % group
        inverse: Float = f32(1) / totals[row]
        for j in range(attention.head_size):
            queries.attended[at * attention.head_size + j] = scratch[row * padded + j] * inverse
