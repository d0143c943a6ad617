# mypy: disable-error-code="valid-type, attr-defined"
"""Shares a matrix product out among threads, and applies its bias, its gate or its residual."""

from typing import Any

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import ADD, LANES, SILU_GATE, STORE, Floats
from cython.cimports.libc.string import memcpy
from cython.parallel import prange

from handrail.runtime.runners.cpu.kernels.formats import Matrix, is_dense
from handrail.runtime.runners.cpu.kernels.integers import multiply_quantised
from handrail.runtime.runners.cpu.kernels.rounding import Rounded, round_row
from handrail.runtime.runners.cpu.kernels.tiles import multiply_dense
from handrail.runtime.runners.cpu.kernels.vectors import (
    Float,
    Size,
    address_of,
    exp,
    filled,
    floats_of,
    load_floats,
    store_floats,
)

# Matrices that share their input. Their outputs lie side by side, unless one gates the other.
Product = cython.struct(matrices=Matrix[3], count=Size, outputs=Size, mode=cython.int)
Workers = cython.struct(threads=cython.int, rounded=cython.pointer[Rounded])
# Rows that are multiplied together: few enough for the L2 cache, since every panel reads them all.
Band = cython.struct(
    rows=Size,
    floats=cython.p_float,
    rounded=cython.pointer[Rounded],  # [part, row]
    out=cython.p_float,
    masks=cython.p_uint,  # if not NULL, the outputs that each row needs
    mask_words=Size,
)
_MOST_ROWS = cython.declare(Size, 128)  # in a band


def rounded_bytes(inputs: int) -> int:
    """The room that a product needs for `Workers.rounded`."""
    return _MOST_ROWS * ((inputs + 31) // 32) * cython.sizeof(Rounded)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _panels(matrix: cython.pointer[Matrix]) -> Size:
    return (matrix.outputs + 2 * LANES - 1) // (2 * LANES)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sum_panel(
    matrix: cython.pointer[Matrix],
    panel: Size,
    band: cython.pointer[Band],
    first: Size,
    rows: Size,
    sums: cython.p_float,
) -> cython.void:
    strip: Size
    if is_dense(matrix.format):
        multiply_dense(matrix, panel, band.floats + first * matrix.inputs, rows, sums)
    else:
        multiply_quantised(
            matrix,
            panel,
            band.rounded + first,
            band.rows,
            rows,
            cython.cast(cython.pointer[Floats], sums),
        )
    if matrix.bias:
        for strip in range(2 * rows):
            bias: cython.p_float = matrix.bias + (2 * panel + (strip & 1)) * LANES
            store_floats(sums, load_floats(sums) + load_floats(bias))
            sums += LANES


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _gate(mode: cython.int, gates: cython.p_float, ups: cython.p_float, size: Size) -> cython.void:
    """SiLU and the tanh form of GELU are both x * sigmoid(a * x + b * x^3)."""
    linear: Float = 1 if mode == SILU_GATE else 1.5957691216057308
    cubic: Float = 0 if mode == SILU_GATE else 1.5957691216057308 * 0.044715
    j: Size
    for j in range(size // LANES):
        x: Floats = load_floats(gates + j * LANES)
        gate: Floats = x / (filled(1) + exp(-x * (linear + cubic * x * x)))
        store_floats(gates + j * LANES, gate * load_floats(ups + j * LANES))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _write_row(
    mode: cython.int, sums: cython.p_float, target: cython.p_float, columns: Size
) -> cython.void:
    j: Size
    if mode == ADD and columns == 2 * LANES:
        for j in range(2):
            store_floats(
                sums + j * LANES, load_floats(sums + j * LANES) + load_floats(target + j * LANES)
            )
    elif mode == ADD:
        for j in range(columns):
            sums[j] += target[j]
    memcpy(target, sums, 4 * columns)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_rows(
    product: cython.pointer[Product],
    panel: Size,
    band: cython.pointer[Band],
    first: Size,
    rows: Size,
) -> cython.void:
    """One panel of the product, counted through all its matrices, for some rows of a band."""
    aligned = cython.declare(Floats[520])  # two strips of each row for two matrices, and a tile
    sums: cython.p_float = cython.cast(cython.p_float, aligned)
    ups: cython.p_float = sums + 256 * LANES
    matrix: cython.pointer[Matrix] = product.matrices
    target: cython.p_float = band.out + first * product.outputs
    while panel >= _panels(matrix):
        panel -= _panels(matrix)
        target += matrix.outputs
        matrix += 1
    _sum_panel(matrix, panel, band, first, rows, sums)
    if product.mode >= SILU_GATE:
        _sum_panel(matrix + 1, panel, band, first, rows, ups)
        _gate(product.mode, sums, ups, rows * 2 * LANES)
    columns: Size = matrix.outputs - panel * 2 * LANES
    target += panel * 2 * LANES
    row: Size
    for row in range(rows):
        if columns >= 2 * LANES:  # as a constant, so that the loop goes
            _write_row(product.mode, sums + row * 2 * LANES, target, 2 * LANES)
        else:
            _write_row(product.mode, sums + row * 2 * LANES, target, columns)
        target += product.outputs


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_panel(
    product: cython.pointer[Product], panel: Size, band: cython.pointer[Band]
) -> cython.void:
    """Computes each run of rows whose masks allow an output in the panel."""
    if not band.masks:
        _run_rows(product, panel, band, 0, band.rows)
        return
    words: cython.p_uint = band.masks + panel * 2 * LANES // 32
    bits: cython.uint = ~cython.cast(cython.uint, 0) >> (32 - 2 * LANES) << (panel * 2 * LANES % 32)
    first: Size = 0
    row: Size
    for row in range(band.rows + 1):
        if row == band.rows or not words[row * band.mask_words] & bits:
            if row > first:
                _run_rows(product, panel, band, first, row - first)
            first = row + 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def run_product(
    product: cython.pointer[Product],
    workers: Workers,
    source: cython.p_float,
    rows: Size,
    out: cython.p_float,
    masks: cython.p_uint,
) -> cython.void:
    """out[rows, outputs] from source[rows, inputs]. `masks` is NULL, or a bitmask for each row."""
    inputs: Size = product.matrices[0].inputs
    panels: Size = 0
    is_quantised: cython.bint = False
    in_blocks: cython.bint = False
    i: Size
    for i in range(product.count):
        is_quantised |= not is_dense(product.matrices[i].format)
        in_blocks |= product.matrices[i].parts == 8
        if i == 0 or product.mode < SILU_GATE:
            panels += _panels(product.matrices + i)
    most: Size = min(_MOST_ROWS, max(64, (200_000 if is_quantised else 100_000) // inputs))
    bands: Size = (rows + most - 1) // most
    storage = cython.declare(Band)
    band: cython.pointer[Band] = cython.address(storage)
    band.rounded = workers.rounded
    band.mask_words = (product.outputs + 31) // 32
    index: Size
    for index in range(bands):
        first: Size = rows * index // bands
        count: Size = rows * (index + 1) // bands - first
        band.rows = count
        band.floats = source + first * inputs
        band.out = out + first * product.outputs
        band.masks = masks + first * band.mask_words if masks else masks
        if is_quantised and count <= 4:
            for i in range(count):
                round_row(band.floats + i * inputs, inputs, in_blocks, band.rounded + i, count)
        elif is_quantised:
            for i in prange(count, num_threads=workers.threads):
                round_row(band.floats + i * inputs, inputs, in_blocks, band.rounded + i, count)
        for i in prange(panels, num_threads=workers.threads):
            _run_panel(product, i, band)


@cython.cfunc
def matrix_of(packed: Any) -> Matrix:
    matrix = cython.declare(Matrix)
    matrix.data = address_of(packed.data)
    matrix.bias = floats_of(packed.bias)
    matrix.inputs = packed.inputs
    matrix.outputs = packed.outputs
    matrix.format = packed.format.number
    matrix.block_bytes = packed.format.block_bytes
    matrix.blocks = packed.format.blocks(packed.inputs)
    matrix.parts = packed.format.block_size // 32
    return matrix


@cython.cfunc
def product_of(matrices: Any, mode: cython.int) -> Product:
    product = cython.declare(Product)
    product.count = len(matrices)
    product.mode = mode
    product.outputs = 0
    i: Size
    for i in range(product.count):
        product.matrices[i] = matrix_of(matrices[i])
        if i == 0 or mode < SILU_GATE:
            product.outputs += product.matrices[i].outputs
    return product


@cython.cfunc
def workers_of(threads: cython.int, rounded: Any) -> Workers:
    return Workers(threads, cython.cast(cython.pointer[Rounded], address_of(rounded)))


def multiply(packed: Any, source: Any, out: Any, masks: Any, rounded: Any, threads: int) -> None:
    """Writes at least the outputs that `masks` allow, or all of them if it is None."""
    product: Product = product_of([packed], STORE)
    workers: Workers = workers_of(threads, rounded)
    left: cython.p_float = floats_of(source)
    target: cython.p_float = floats_of(out)
    bits: cython.p_uint = cython.cast(cython.p_uint, address_of(masks))
    rows: Size = len(source)
    with cython.nogil:
        run_product(cython.address(product), workers, left, rows, target, bits)
