# Compiled once for each instruction set: see setup.py.
# cython: language_level=3, cdivision=True, boundscheck=False, wraparound=False, auto_pickle=False
# mypy: disable-error-code="valid-type, operator, attr-defined, index"
"""A decoder's layers on the CPU, in float32, with no Python between the first and the last.

All products go through one register tile. It sums each output in the same order whatever else is
in the batch, so a sequence's logits do not depend on its neighbours, down to the last bit.

A matrix is packed in panels of `2 * LANES` output columns, input by input. In a half-width panel
each 32-bit word holds two bfloat16 weights, for columns `j` and `LANES + j`.

Nothing here checks an index: `kernel_runner` builds every array that is passed in.
"""

from typing import Any

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    LANES,
    TILE_ROWS,
    Floats,
    Words,
    prefetch,
)
from cython.cimports.libc.math import sqrtf
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy, memset
from cython.parallel import prange, threadid

Size = cython.typedef(cython.Py_ssize_t)
Float = cython.typedef(cython.float)

PAGE = cython.declare(Size, 32)
STORE = cython.declare(cython.int, 0)
ADD = cython.declare(cython.int, 1)
SILU_GATE = cython.declare(cython.int, 2)
GELU_GATE = cython.declare(cython.int, 3)

Matrix = cython.struct(
    data=cython.p_char, bias=cython.p_float, inputs=Size, outputs=Size, half=cython.bint
)
Norm = cython.struct(weight=cython.p_float, epsilon=Float)
Layer = cython.struct(
    before_attention=Norm,
    query_norm=Norm,
    key_norm=Norm,
    after_attention=Norm,
    before_mlp=Norm,
    after_mlp=Norm,
    qkv=Matrix,
    out=Matrix,
    gate_up=Matrix,
    down=Matrix,
    gelu=cython.bint,
    rotation=cython.p_float,  # [position, cos or sin, head_size / 2]
    scale=Float,
    softcap=Float,
    window=Size,
    keys=cython.p_float,  # [page, head, padded_size, PAGE]
    values=cython.p_float,  # [page, head, PAGE, padded_size]
)
Shape = cython.struct(
    width=Size, heads=Size, kv_heads=Size, head_size=Size, padded_size=Size, threads=cython.int
)
Step = cython.struct(
    tokens=Size,
    positions=cython.p_int,
    slots=cython.p_int,
    pages=cython.p_int,
    blocks=cython.p_int,  # [block, (first query row, rows, offset in pages)]
    block_count=Size,
    wanted=cython.p_int,
    wanted_count=Size,
    hidden=cython.p_float,
    normed=cython.p_float,
    wide=cython.p_float,
    queries=cython.p_float,  # [kv head, token, head in its group, head_size]
    attended=cython.p_float,
    scratch=cython.p_float,
    scratch_size=Size,
)


def lanes() -> int:
    return LANES


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _f(value: Float) -> Float:
    """Keeps a literal from turning float arithmetic into double."""
    return value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _exp(x: Float) -> Float:
    """Within two units in the last place, 0 below -60, and written so that loops vectorize."""
    clamped: Float = min(max(x, _f(-60)), _f(80))
    whole: Float = (clamped * _f(1.44269504089) + _f(12582912)) - _f(12582912)
    r: Float = clamped - whole * _f(0.693359375) + whole * _f(2.12194440e-4)
    series: Float = _f(1.0 / 120) + r * (_f(1.0 / 720) + r * _f(1.0 / 5040))
    series = _f(0.5) + r * (_f(1.0 / 6) + r * (_f(1.0 / 24) + r * series))
    bits: cython.int = (cython.cast(cython.int, whole) + 127) << 23
    power = cython.declare(Float)
    memcpy(cython.address(power), cython.address(bits), 4)
    return _f(0) if x < _f(-60) else (_f(1) + r * (_f(1) + r * series)) * power


Tile = cython.struct(
    left=cython.p_float,
    left_stride=Size,
    right=cython.p_char,
    right_stride=Size,  # in bytes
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
def _fixed_tile(tile: cython.pointer[Tile], rows: Size, half: cython.bint) -> cython.void:
    """`rows` and `half` are constants at each call, so the sums stay in registers."""
    sums = cython.declare(Floats[16])
    low = cython.declare(Floats)
    high = cython.declare(Floats)
    pair = cython.declare(Words)
    bits = cython.declare(Words)
    row: Size
    _: Size
    out: cython.p_float = tile.out
    out_stride: Size = tile.out_stride
    memset(cython.address(low), 0, 4 * LANES)
    for row in range(2 * rows):
        sums[row] = low
    if tile.accumulate:
        for row in range(2 * rows):
            memcpy(cython.address(low), out + row // 2 * out_stride + row % 2 * LANES, 4 * LANES)
            sums[row] = low
    right: cython.p_char = tile.right
    ahead: cython.p_char = tile.ahead
    left: cython.p_float = tile.left
    for _ in range(tile.depth):
        prefetch(ahead, 0, 2)
        if half:
            memcpy(cython.address(pair), right, 4 * LANES)
            bits = pair << 16
            memcpy(cython.address(low), cython.address(bits), 4 * LANES)
            bits = pair & ~cython.cast(cython.uint, 0xFFFF)
            memcpy(cython.address(high), cython.address(bits), 4 * LANES)
        else:
            memcpy(cython.address(low), right, 4 * LANES)
            memcpy(cython.address(high), right + 4 * LANES, 4 * LANES)
        for row in range(rows):
            sums[2 * row] += low * left[row * tile.left_stride]
            sums[2 * row + 1] += high * left[row * tile.left_stride]
        left += 1
        right += tile.right_stride
        ahead += tile.ahead_stride
    for row in range(2 * rows):
        low = sums[row]
        memcpy(out + row // 2 * out_stride + row % 2 * LANES, cython.address(low), 4 * LANES)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _either_tile(tile: cython.pointer[Tile], rows: Size, half: cython.bint) -> cython.void:
    if half:
        _fixed_tile(tile, rows, True)
    else:
        _fixed_tile(tile, rows, False)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_tile(tile: cython.pointer[Tile], rows: Size, half: cython.bint) -> cython.void:
    """out[rows, 2 * LANES] = left[rows, depth] @ right[depth, 2 * LANES], for up to TILE_ROWS."""
    if rows >= TILE_ROWS:
        _either_tile(tile, TILE_ROWS, half)
    elif rows == 1:
        _either_tile(tile, 1, half)
    elif rows == 2:
        _either_tile(tile, 2, half)
    elif rows == 3:
        _either_tile(tile, 3, half)
    elif rows == 4:
        _either_tile(tile, 4, half)
    elif rows == 5:
        _either_tile(tile, 5, half)
    elif rows == 6:
        _either_tile(tile, 6, half)
    else:
        _either_tile(tile, 7, half)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _multiply_panel(
    matrix: cython.pointer[Matrix],
    panel: Size,
    source: cython.p_float,
    rows: Size,
    out: cython.p_float,
    mode: cython.int,
) -> cython.void:
    sums = cython.declare(Float[256])
    tile = cython.declare(Tile)
    tiles: Size = (rows + TILE_ROWS - 1) // TILE_ROWS
    tile.left_stride = tile.depth = matrix.inputs
    tile.right_stride = 4 * LANES if matrix.half else 8 * LANES
    panel_bytes: Size = tile.depth * tile.right_stride
    tile.right = matrix.data + panel * panel_bytes
    tile.out = sums
    tile.out_stride = 2 * LANES
    tile.accumulate = False
    tile.ahead_stride = (tile.right_stride + tiles - 1) // tiles
    span: Size = LANES if mode >= SILU_GATE else 2 * LANES
    columns: Size = min(span, matrix.outputs - panel * span)
    index: Size
    row: Size
    j: Size
    for index in range(tiles):
        first: Size = rows * index // tiles
        count: Size = rows * (index + 1) // tiles - first
        tile.left = source + first * tile.depth
        # Each tile fetches its share of the next panel, so memory and arithmetic overlap.
        tile.ahead = tile.right + panel_bytes + panel_bytes * index // tiles
        _run_tile(cython.address(tile), count, matrix.half)
        for row in range(count):
            result: cython.p_float = tile.out + row * 2 * LANES
            target: cython.p_float = out + (first + row) * matrix.outputs + panel * span
            if matrix.bias:
                for j in range(2 * LANES):
                    result[j] += matrix.bias[panel * 2 * LANES + j]
            if mode == ADD:
                for j in range(columns):
                    target[j] += result[j]
            elif mode == STORE:
                for j in range(columns):
                    target[j] = result[j]
            else:
                # SiLU and the tanh form of GELU are both x * sigmoid(a * x + b * x^3).
                linear: Float = 1 if mode == SILU_GATE else 1.5957691216057308
                cubic: Float = 0 if mode == SILU_GATE else 1.5957691216057308 * 0.044715
                for j in range(columns):
                    x: Float = result[j]
                    gate: Float = x / (_f(1) + _exp(-x * (linear + cubic * x * x)))
                    target[j] = gate * result[LANES + j]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _multiply(
    matrix: cython.pointer[Matrix],
    source: cython.p_float,
    rows: Size,
    out: cython.p_float,
    mode: cython.int,
    threads: cython.int,
) -> cython.void:
    span: Size = LANES if mode >= SILU_GATE else 2 * LANES
    # Every panel reads all the rows of a band, so a band is kept to what the L2 cache holds.
    bands: Size = (rows + max(64, 100_000 // matrix.inputs) - 1) // max(
        64, 100_000 // matrix.inputs
    )
    band: Size
    panel: Size
    for band in range(bands):
        first: Size = rows * band // bands
        count: Size = rows * (band + 1) // bands - first
        left: cython.p_float = source + first * matrix.inputs
        target: cython.p_float = out + first * matrix.outputs
        for panel in prange((matrix.outputs + span - 1) // span, num_threads=threads):
            _multiply_panel(matrix, panel, left, count, target, mode)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _normalize_row(
    norm: cython.pointer[Norm], x: cython.p_float, size: Size, out: cython.p_float, add: cython.bint
) -> cython.void:
    squares = cython.declare(Float[32])
    memset(squares, 0, 128)
    total: Float = 0
    i: Size
    j: Size
    for i in range(0, size - 31, 32):
        for j in range(32):
            squares[j] += x[i + j] * x[i + j]
    for j in range(size - size % 32, size):
        total += x[j] * x[j]
    for j in range(32):
        total += squares[j]
    scale: Float = _f(1) / sqrtf(total / size + norm.epsilon)
    for j in range(size):
        out[j] = x[j] * scale * norm.weight[j] + (out[j] if add else _f(0))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _normalize(
    norm: cython.pointer[Norm],
    shape: cython.pointer[Shape],
    x: cython.p_float,
    rows: Size,
    out: cython.p_float,
    add: cython.bint,
) -> cython.void:
    row: Size
    for row in prange(rows, num_threads=shape.threads, use_threads_if=rows > 8):
        _normalize_row(norm, x + row * shape.width, shape.width, out + row * shape.width, add)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _place_token(
    layer: cython.pointer[Layer], shape: cython.pointer[Shape], step: cython.pointer[Step], at: Size
) -> cython.void:
    """Rotates one token's queries and keys, and files them and its values for attention."""
    size: Size = shape.head_size
    half: Size = size // 2
    group: Size = shape.heads // shape.kv_heads
    cos: cython.p_float = layer.rotation + step.positions[at] * size
    sin: cython.p_float = cos + half
    x: cython.p_float = step.wide + at * layer.qkv.outputs
    head: Size
    j: Size
    for head in range(shape.heads + shape.kv_heads):
        norm: cython.pointer[Norm] = cython.address(layer.query_norm)
        if head >= shape.heads:
            norm = cython.address(layer.key_norm)
        if norm.weight:
            _normalize_row(norm, x, size, x, False)
        for j in range(half):
            first: Float = x[j]
            x[j] = first * cos[j] - x[half + j] * sin[j]
            x[half + j] = x[half + j] * cos[j] + first * sin[j]
        if head < shape.heads:
            row: Size = (head // group * step.tokens + at) * group + head % group
            for j in range(size):
                step.queries[row * size + j] = x[j] * layer.scale
        else:
            page: Size = step.slots[at] // PAGE * shape.kv_heads + head - shape.heads
            start: Size = page * PAGE * shape.padded_size
            place: Size = step.slots[at] % PAGE
            for j in range(size):
                layer.keys[start + j * PAGE + place] = x[j]
            value: cython.p_float = x + shape.kv_heads * size
            memcpy(layer.values + start + place * shape.padded_size, value, 4 * size)
        x += size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _soften(scores: cython.p_float, size: Size, start: Size, end: Size, cap: Float) -> Float:
    """Turns scores[start:end] into softmax numerators and the rest into 0; returns their sum."""
    partial = cython.declare(Float[32])
    i: Size
    j: Size
    if cap > 0:
        for j in range(size):
            scores[j] = cap - _f(2) * cap / (_exp(scores[j] * (_f(2) / cap)) + _f(1))
    for j in range(start):
        scores[j] = -1e30
    for j in range(end, size):
        scores[j] = -1e30
    memcpy(partial, scores, 128)
    for i in range(32, size, 32):
        for j in range(32):
            partial[j] = max(partial[j], scores[i + j])
    best: Float = partial[0]
    for j in range(32):
        best = max(best, partial[j])
    for j in range(size):
        scores[j] = _exp(scores[j] - best)
    memcpy(partial, scores, 128)
    for i in range(32, size, 32):
        for j in range(32):
            partial[j] += scores[i + j]
    total: Float = 0
    for j in range(32):
        total += partial[j]
    return total


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_strip(tile: cython.pointer[Tile], rows: Size, columns: Size) -> cython.void:
    """The product of `tile`, for any number of rows and of whole float32 panels."""
    part: Tile = tile[0]
    row: Size = 0
    panel: Size
    while row < rows:
        part.left = tile.left + row * tile.left_stride
        for panel in range(columns // (2 * LANES)):
            part.right = tile.right + panel * 8 * LANES
            part.ahead = tile.ahead + panel * 8 * LANES + row // TILE_ROWS % 2 * 64
            part.out = tile.out + row * tile.out_stride + panel * 2 * LANES
            _run_tile(cython.address(part), min(rows - row, TILE_ROWS), False)
        row += TILE_ROWS


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _attend(
    layer: cython.pointer[Layer],
    shape: cython.pointer[Shape],
    step: cython.pointer[Step],
    task: Size,
    scratch: cython.p_float,
) -> cython.void:
    """Attention for one block of a sequence's query rows, all of which share one KV head."""
    head: Size = task % shape.kv_heads
    block: cython.p_int = step.blocks + 3 * (task // shape.kv_heads)
    first: Size = block[0]
    rows: Size = block[1]
    group: Size = shape.heads // shape.kv_heads
    padded: Size = shape.padded_size
    skipped: Size = max(0, step.positions[first // group] + 1 - layer.window) // PAGE
    pages: cython.p_int = step.pages + block[2] + skipped
    length: Size = step.positions[(first + rows - 1) // group] + 1 - skipped * PAGE
    count: Size = (length + PAGE - 1) // PAGE
    stride: Size = count * PAGE + 16  # off a power of two, or the rows would share cache sets
    totals: cython.p_float = scratch + rows * padded
    scores: cython.p_float = totals + (rows + 15) // 16 * 16
    keys: cython.p_char = cython.cast(cython.p_char, layer.keys + head * PAGE * padded)
    values: cython.p_char = cython.cast(cython.p_char, layer.values + head * PAGE * padded)
    page_bytes: Size = 4 * shape.kv_heads * PAGE * padded
    tile = cython.declare(Tile)
    page: Size
    row: Size
    j: Size

    tile.left = step.queries + (head * step.tokens * group + first) * shape.head_size
    tile.left_stride = tile.depth = shape.head_size
    tile.right_stride = tile.ahead_stride = 4 * PAGE
    tile.out_stride = stride
    tile.accumulate = False
    for page in range(count):
        tile.right = keys + pages[page] * page_bytes
        tile.ahead = values + pages[0] * page_bytes
        if page + 1 < count:
            tile.ahead = keys + pages[page + 1] * page_bytes
        tile.out = scores + page * PAGE
        _run_strip(cython.address(tile), rows, PAGE)

    for row in range(rows):
        end: Size = step.positions[(first + row) // group] + 1 - skipped * PAGE
        start: Size = max(0, end - layer.window)
        totals[row] = _soften(scores + row * stride, count * PAGE, start, end, layer.softcap)

    tile.left_stride = stride
    tile.right_stride = tile.ahead_stride = 4 * padded
    tile.out = scratch
    tile.out_stride = padded
    for page in range(count):
        tile.left = scores + page * PAGE
        tile.right = values + pages[page] * page_bytes
        tile.ahead = values + pages[min(page + 1, count - 1)] * page_bytes
        tile.depth = min(PAGE, length - page * PAGE)  # past it lies another request's old data
        tile.accumulate = page > 0
        _run_strip(cython.address(tile), rows, padded)

    for row in range(rows):
        at: Size = (first + row) // group * shape.heads + head * group + (first + row) % group
        inverse: Float = _f(1) / totals[row]
        for j in range(shape.head_size):
            step.attended[at * shape.head_size + j] = scratch[row * padded + j] * inverse


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_to_hidden(
    matrix: cython.pointer[Matrix],
    norm: cython.pointer[Norm],
    shape: cython.pointer[Shape],
    step: cython.pointer[Step],
    source: cython.p_float,
    rows: Size,
) -> cython.void:
    if norm.weight:
        _multiply(matrix, source, rows, step.normed, STORE, shape.threads)
        _normalize(norm, shape, step.normed, rows, step.hidden, True)
    else:
        _multiply(matrix, source, rows, step.hidden, ADD, shape.threads)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _keep_wanted(step: cython.pointer[Step], rows: cython.p_float, size: Size) -> cython.void:
    row: Size
    for row in range(step.wanted_count):
        if step.wanted[row] != row:
            memcpy(rows + row * size, rows + step.wanted[row] * size, 4 * size)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_layer(
    layer: cython.pointer[Layer],
    shape: cython.pointer[Shape],
    step: cython.pointer[Step],
    last: cython.bint,
) -> cython.void:
    rows: Size = step.tokens
    threads: cython.int = shape.threads
    i: Size
    _normalize(cython.address(layer.before_attention), shape, step.hidden, rows, step.normed, False)
    _multiply(cython.address(layer.qkv), step.normed, rows, step.wide, STORE, threads)
    for i in prange(rows, num_threads=threads, use_threads_if=rows > 2):
        _place_token(layer, shape, step, i)
    for i in prange(step.block_count * shape.kv_heads, num_threads=threads, schedule="dynamic"):
        _attend(layer, shape, step, i, step.scratch + threadid() * step.scratch_size)
    if last:  # only rows whose logits are wanted go further
        rows = step.wanted_count
        _keep_wanted(step, step.hidden, shape.width)
        _keep_wanted(step, step.attended, layer.out.inputs)
    norm: cython.pointer[Norm] = cython.address(layer.after_attention)
    _add_to_hidden(cython.address(layer.out), norm, shape, step, step.attended, rows)
    _normalize(cython.address(layer.before_mlp), shape, step.hidden, rows, step.normed, False)
    gate: cython.int = GELU_GATE if layer.gelu else SILU_GATE
    _multiply(cython.address(layer.gate_up), step.normed, rows, step.wide, gate, threads)
    norm = cython.address(layer.after_mlp)
    _add_to_hidden(cython.address(layer.down), norm, shape, step, step.wide, rows)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _project_panel(
    head: cython.pointer[Matrix],
    panel: Size,
    hidden: cython.p_float,
    rows: Size,
    masks: cython.p_uint,
    words: Size,
    out: cython.p_float,
) -> cython.void:
    """One panel of logits, for each run of rows whose masks allow a token in it."""
    word: Size = panel * 2 * LANES // 32
    bits: cython.uint = ~cython.cast(cython.uint, 0) >> (32 - 2 * LANES) << (panel * 2 * LANES % 32)
    first: Size = 0
    row: Size
    for row in range(rows + 1):
        if row == rows or (masks != cython.NULL and not masks[row * words + word] & bits):
            if row > first:
                left: cython.p_float = hidden + first * head.inputs
                _multiply_panel(head, panel, left, row - first, out + first * head.outputs, STORE)
            first = row + 1


@cython.cfunc
def _floats(array: Any) -> cython.p_float:
    address: cython.size_t = 0 if array is None else array.__array_interface__["data"][0]
    return cython.cast(cython.p_float, address)


@cython.cfunc
def _ints(array: Any) -> cython.p_int:
    return cython.cast(cython.p_int, _floats(array))


@cython.cfunc
def _matrix(packed: Any) -> Matrix:
    data: cython.p_char = cython.cast(cython.p_char, _floats(packed.data))
    return Matrix(data, _floats(packed.bias), packed.inputs, packed.outputs, packed.half)


@cython.cfunc
def _norm(norm: Any) -> Norm:
    return Norm(cython.NULL, 0) if norm is None else Norm(_floats(norm.weight), norm.epsilon)


@cython.cclass
class Decoder:
    """The layers, final norm and output layer of a `packing.PackedModel`, over a KV cache."""

    layers: cython.pointer[Layer]
    depth: Size
    shape: Shape
    norm: Norm
    head: Matrix
    owners: object

    def __init__(self, model: Any, cache: Any, threads: int) -> None:
        self.owners = (model, cache)
        self.depth = len(model.layers)
        self.layers = cython.cast(cython.pointer[Layer], calloc(self.depth, cython.sizeof(Layer)))
        if not self.layers:
            raise MemoryError
        self.shape = Shape(
            model.width, model.heads, model.kv_heads, model.head_size, cache.shape[5], threads
        )
        self.norm = _norm(model.norm)
        self.head = _matrix(model.head)
        index: Size
        for index, packed in enumerate(model.layers):
            layer: cython.pointer[Layer] = self.layers + index
            layer.before_attention = _norm(packed.before_attention)
            layer.query_norm = _norm(packed.query_norm)
            layer.key_norm = _norm(packed.key_norm)
            layer.after_attention = _norm(packed.after_attention)
            layer.before_mlp = _norm(packed.before_mlp)
            layer.after_mlp = _norm(packed.after_mlp)
            layer.qkv = _matrix(packed.qkv)
            layer.out = _matrix(packed.out)
            layer.gate_up = _matrix(packed.gate_up)
            layer.down = _matrix(packed.down)
            layer.gelu = packed.gelu
            layer.rotation = _floats(packed.rotation)
            layer.scale = packed.attention.scale
            layer.softcap = packed.attention.softcap or 0
            layer.window = packed.attention.window or 1 << 40
            layer.keys = _floats(cache[index, 0])
            layer.values = _floats(cache[index, 1])

    def __dealloc__(self) -> None:
        free(self.layers)

    def forward(self, batch: Any, pages: Any, blocks: Any, hidden: Any, room: Any) -> None:
        """Leaves the final, normalised states of the wanted rows at the top of `hidden`."""
        step = cython.declare(Step)
        step.tokens = len(batch.tokens)
        step.positions = _ints(batch.positions)
        step.slots = _ints(batch.slots)
        step.pages = _ints(pages)
        step.blocks = _ints(blocks)
        step.block_count = len(blocks)
        step.wanted = _ints(batch.wanted)
        step.wanted_count = len(batch.wanted)
        step.hidden = _floats(hidden)
        step.normed = _floats(room.normed)
        step.wide = _floats(room.wide)
        step.queries = _floats(room.queries)
        step.attended = _floats(room.attended)
        step.scratch = _floats(room.scratch)
        step.scratch_size = room.scratch.shape[1]
        shape: cython.pointer[Shape] = cython.address(self.shape)
        index: Size
        with cython.nogil:
            for index in range(self.depth):
                last: cython.bint = index == self.depth - 1
                _run_layer(self.layers + index, shape, cython.address(step), last)
            norm: cython.pointer[Norm] = cython.address(self.norm)
            _normalize(norm, shape, step.hidden, step.wanted_count, step.hidden, False)

    def project(self, hidden: Any, masks: Any, logits: Any) -> None:
        """Writes at least the logits that `masks` allow, or all of them if it is None."""
        head: cython.pointer[Matrix] = cython.address(self.head)
        left: cython.p_float = _floats(hidden)
        out: cython.p_float = _floats(logits)
        bits: cython.p_uint = cython.cast(cython.p_uint, _floats(masks))
        rows: Size = len(hidden)
        words: Size = 0 if masks is None else masks.shape[1]
        panels: Size = (head.outputs + 2 * LANES - 1) // (2 * LANES)
        panel: Size
        for panel in prange(panels, nogil=True, num_threads=self.shape.threads):
            _project_panel(head, panel, left, rows, bits, words, out)
