"""Products in float32, for dense matrices and for attention, all through one register tile."""

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    BF16,
    F16,
    F32,
    LANES,
    TILE_ROWS,
    Floats,
    prefetch,
)

from handrail.runtime.runners.cpu.kernels.formats import Matrix, panel_of, read_dense
from handrail.runtime.runners.cpu.kernels.vectors import Size, load_floats, store_floats, zeros

Tile = cython.struct(
    left=cython.p_float,
    left_stride=Size,
    right=cython.p_char,
    right_stride=Size,  # in bytes
    format=cython.int,  # of `right`
    depth=Size,
    out=cython.p_float,
    out_stride=Size,
    accumulate=cython.bint,
    ahead=cython.p_char,  # memory to fetch meanwhile
    ahead_stride=Size,
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fixed_tile(
    tile: cython.pointer[Tile], rows: Size, strips: Size, format: cython.int
) -> cython.void:
    """All arguments but `tile` are constants at each call, so the sums stay in registers."""
    sums = cython.declare(Floats[16])
    weights = cython.declare(Floats[4])
    out: cython.p_float = tile.out
    out_stride: Size = tile.out_stride
    i: Size
    row: Size
    _: Size
    for i in range(rows * strips):
        sums[i] = cython.cast(Floats, zeros())
    if tile.accumulate:
        for i in range(rows * strips):
            sums[i] = load_floats(out + i // strips * out_stride + i % strips * LANES)
    right: cython.p_char = tile.right
    ahead: cython.p_char = tile.ahead
    left: cython.p_float = tile.left
    for _ in range(tile.depth):
        prefetch(ahead, 0, 2)
        if format == F32 and strips * LANES > 16:
            prefetch(ahead + 64, 0, 2)
        for i in range(strips):
            weights[i] = read_dense(format, right, i)
        for row in range(rows):
            for i in range(strips):
                sums[row * strips + i] += weights[i] * left[row * tile.left_stride]
        left += 1
        right += tile.right_stride
        ahead += tile.ahead_stride
    for i in range(rows * strips):
        store_floats(out + i // strips * out_stride + i % strips * LANES, sums[i])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _tile_of_format(tile: cython.pointer[Tile], rows: Size, strips: Size) -> cython.void:
    if tile.format == F32:
        _fixed_tile(tile, rows, strips, F32)
    elif tile.format == F16:
        _fixed_tile(tile, rows, strips, F16)
    elif strips == 2:
        _fixed_tile(tile, rows, strips, BF16)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def run_tile(tile: cython.pointer[Tile], rows: Size) -> cython.void:
    """out[rows, 2 * LANES] = left[rows, depth] @ right[depth, 2 * LANES], for up to TILE_ROWS."""
    if rows >= TILE_ROWS:
        _tile_of_format(tile, TILE_ROWS, 2)
    elif rows == 1:
        _tile_of_format(tile, 1, 2)
    elif rows == 2:
        _tile_of_format(tile, 2, 2)
    elif rows == 3:
        _tile_of_format(tile, 3, 2)
    elif rows == 4:
        _tile_of_format(tile, 4, 2)
    elif rows == 5:
        _tile_of_format(tile, 5, 2)
    elif rows == 6:
        _tile_of_format(tile, 6, 2)
    else:
        _tile_of_format(tile, 7, 2)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def run_wide_tile(tile: cython.pointer[Tile], rows: Size) -> cython.void:
    """The same for `4 * LANES` columns of one or two rows, whose sums would else wait in turn."""
    if rows == 1:
        _tile_of_format(tile, 1, 4)
    else:
        _tile_of_format(tile, 2, 4)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def multiply_dense(
    matrix: cython.pointer[Matrix],
    panel: Size,
    source: cython.p_float,
    rows: Size,
    sums: cython.p_float,
) -> cython.void:
    """sums[rows, 2 * LANES] = source[rows, inputs] @ one panel."""
    tile = cython.declare(Tile)
    tiles: Size = (rows + TILE_ROWS - 1) // TILE_ROWS
    tile.left_stride = tile.depth = matrix.inputs
    tile.right = panel_of(matrix, panel)
    tile.right_stride = matrix.block_bytes * 2 * LANES
    tile.format = matrix.format
    tile.out_stride = 2 * LANES
    tile.accumulate = False
    tile.ahead_stride = (tile.right_stride + tiles - 1) // tiles
    panel_bytes: Size = tile.depth * tile.right_stride
    index: Size
    for index in range(tiles):
        first: Size = rows * index // tiles
        tile.left = source + first * tile.depth
        tile.out = sums + first * 2 * LANES
        # Each tile fetches its share of the next panel, so memory and arithmetic overlap.
        tile.ahead = tile.right + panel_bytes + panel_bytes * index // tiles
        run_tile(cython.address(tile), rows * (index + 1) // tiles - first)
