# mypy: disable-error-code="valid-type, attr-defined"
"""A decoder's layers, with no Python between the first and the last."""

from typing import Any

import cython
from cython.cimports.handrail.runtime.runners.cpu.simd import (
    ADD,
    F16,
    F32,
    GELU_GATE,
    SILU_GATE,
    STORE,
)
from cython.cimports.libc.math import sqrtf
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy, memset
from cython.parallel import prange, threadid

from handrail.runtime.runners.cpu.kernels.attention import Attention, Queries, attend, remember
from handrail.runtime.runners.cpu.kernels.formats import Matrix
from handrail.runtime.runners.cpu.kernels.packing import read_column
from handrail.runtime.runners.cpu.kernels.products import (
    Product,
    Workers,
    matrix_of,
    product_of,
    run_product,
    workers_of,
)
from handrail.runtime.runners.cpu.kernels.vectors import (
    Float,
    Size,
    address_of,
    f32,
    floats_of,
    ints_of,
)

Norm = cython.struct(weight=cython.p_float, epsilon=Float)
Layer = cython.struct(
    before_attention=Norm,
    query_norm=Norm,
    key_norm=Norm,
    after_attention=Norm,
    before_mlp=Norm,
    after_mlp=Norm,
    qkv=Product,
    out=Product,
    gate_up=Product,
    down=Product,
    rotation=cython.p_float,  # [position, cos or sin, head_size / 2]
    scale=Float,
    attention=Attention,
)
Step = cython.struct(
    workers=Workers,
    width=Size,
    queries=Queries,
    slots=cython.p_int,
    wanted=cython.p_int,
    wanted_count=Size,
    hidden=cython.p_float,
    normed=cython.p_float,
    wide=cython.p_float,
    scratch=cython.p_float,
    scratch_size=Size,
)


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
    scale: Float = f32(1) / sqrtf(total / size + norm.epsilon)
    for j in range(size):
        out[j] = x[j] * scale * norm.weight[j] + (out[j] if add else f32(0))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _normalize(
    norm: cython.pointer[Norm],
    step: cython.pointer[Step],
    x: cython.p_float,
    rows: Size,
    out: cython.p_float,
    add: cython.bint,
) -> cython.void:
    width: Size = step.width
    row: Size
    if rows <= 8:  # even a team of one thread takes a while to form
        for row in range(rows):
            _normalize_row(norm, x + row * width, width, out + row * width, add)
    else:
        for row in prange(rows, num_threads=step.workers.threads):
            _normalize_row(norm, x + row * width, width, out + row * width, add)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _place_token(layer: cython.pointer[Layer], step: cython.pointer[Step], at: Size) -> cython.void:
    """Rotates one token's queries and keys, and files them and its values for attention."""
    attention: cython.pointer[Attention] = cython.address(layer.attention)
    size: Size = attention.head_size
    half: Size = size // 2
    group: Size = attention.heads // attention.kv_heads
    cos: cython.p_float = layer.rotation + step.queries.positions[at] * size
    sin: cython.p_float = cos + half
    x: cython.p_float = step.wide + at * layer.qkv.outputs
    head: Size
    j: Size
    for head in range(attention.heads + attention.kv_heads):
        norm: cython.pointer[Norm] = cython.address(layer.query_norm)
        if head >= attention.heads:
            norm = cython.address(layer.key_norm)
        if norm.weight:
            _normalize_row(norm, x, size, x, False)
        for j in range(half):
            first: Float = x[j]
            x[j] = first * cos[j] - x[half + j] * sin[j]
            x[half + j] = x[half + j] * cos[j] + first * sin[j]
        if head < attention.heads:
            row: Size = (head // group * step.queries.tokens + at) * group + head % group
            for j in range(size):
                step.queries.rows[row * size + j] = x[j] * layer.scale
        else:
            value: cython.p_float = x + attention.kv_heads * size
            remember(attention, head - attention.heads, step.slots[at], x, value)
        x += size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_to_hidden(
    product: cython.pointer[Product],
    norm: cython.pointer[Norm],
    step: cython.pointer[Step],
    source: cython.p_float,
    rows: Size,
) -> cython.void:
    if product.mode == ADD:
        run_product(product, step.workers, source, rows, step.hidden, cython.NULL)
    else:
        run_product(product, step.workers, source, rows, step.normed, cython.NULL)
        _normalize(norm, step, step.normed, rows, step.hidden, True)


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
    layer: cython.pointer[Layer], step: cython.pointer[Step], last: cython.bint
) -> cython.void:
    attention: cython.pointer[Attention] = cython.address(layer.attention)
    queries: cython.pointer[Queries] = cython.address(step.queries)
    rows: Size = queries.tokens
    threads: cython.int = step.workers.threads
    i: Size
    _normalize(cython.address(layer.before_attention), step, step.hidden, rows, step.normed, False)
    run_product(cython.address(layer.qkv), step.workers, step.normed, rows, step.wide, cython.NULL)
    for i in prange(rows, num_threads=threads, use_threads_if=rows > 1):
        _place_token(layer, step, i)
    tasks: Size = queries.block_count * attention.kv_heads
    for i in prange(tasks, num_threads=threads, schedule="dynamic"):
        attend(attention, queries, i, step.scratch + threadid() * step.scratch_size)
    if last:  # only rows whose logits are wanted go further
        rows = step.wanted_count
        _keep_wanted(step, step.hidden, step.width)
        _keep_wanted(step, queries.attended, attention.heads * attention.head_size)
    norm: cython.pointer[Norm] = cython.address(layer.after_attention)
    _add_to_hidden(cython.address(layer.out), norm, step, queries.attended, rows)
    _normalize(cython.address(layer.before_mlp), step, step.hidden, rows, step.normed, False)
    gate_up: cython.pointer[Product] = cython.address(layer.gate_up)
    run_product(gate_up, step.workers, step.normed, rows, step.wide, cython.NULL)
    norm = cython.address(layer.after_mlp)
    _add_to_hidden(cython.address(layer.down), norm, step, step.wide, rows)


@cython.cfunc
def _norm_of(norm: Any) -> Norm:
    return Norm(cython.NULL, 0) if norm is None else Norm(floats_of(norm.weight), norm.epsilon)


@cython.cfunc
def _layer_of(packed: Any, cache: Any) -> Layer:
    layer = cython.declare(Layer)
    layer.before_attention = _norm_of(packed.before_attention)
    layer.query_norm = _norm_of(packed.query_norm)
    layer.key_norm = _norm_of(packed.key_norm)
    layer.after_attention = _norm_of(packed.after_attention)
    layer.before_mlp = _norm_of(packed.before_mlp)
    layer.after_mlp = _norm_of(packed.after_mlp)
    layer.qkv = product_of(packed.qkv, STORE)
    layer.out = product_of([packed.out], STORE if packed.after_attention else ADD)
    layer.gate_up = product_of(packed.gate_up, GELU_GATE if packed.gelu else SILU_GATE)
    layer.down = product_of([packed.down], STORE if packed.after_mlp else ADD)
    layer.rotation = floats_of(packed.rotation)
    layer.scale = packed.attention.scale
    layer.attention.heads = packed.attention.heads
    layer.attention.kv_heads = packed.attention.kv_heads
    layer.attention.head_size = packed.attention.head_size
    layer.attention.padded_size = cache.shape[4]
    layer.attention.softcap = packed.attention.softcap or 0
    layer.attention.window = packed.attention.window or 1 << 40
    layer.attention.format = F16 if cache.itemsize == 2 else F32
    layer.attention.keys = address_of(cache[0])
    layer.attention.values = address_of(cache[1])
    return layer


@cython.cclass
class Decoder:
    """The embedding, layers and final norm of a `model.PackedModel`, over a KV cache."""

    embedding: Matrix
    embedding_scale: Float
    layers: cython.pointer[Layer]
    depth: Size
    norm: Norm
    owners: object

    def __init__(self, model: Any, cache: Any) -> None:
        self.owners = (model, cache)
        self.embedding = matrix_of(model.embedding)
        self.embedding_scale = model.embedding_scale
        self.depth = len(model.layers)
        self.layers = cython.cast(cython.pointer[Layer], calloc(self.depth, cython.sizeof(Layer)))
        if not self.layers:
            raise MemoryError
        index: Size
        for index in range(self.depth):
            self.layers[index] = _layer_of(model.layers[index], cache[index])
        self.norm = _norm_of(model.norm)

    def __dealloc__(self) -> None:
        free(self.layers)

    def forward(self, batch: Any, pages: Any, blocks: Any, room: Any) -> None:
        """Leaves the final, normalised states of the wanted rows at the top of `room.hidden`."""
        storage = cython.declare(Step)
        step: cython.pointer[Step] = cython.address(storage)
        step.workers = workers_of(len(room.scratch), room.rounded)
        step.width = self.embedding.inputs
        step.queries.tokens = len(batch.tokens)
        step.queries.positions = ints_of(batch.positions)
        step.queries.pages = ints_of(pages)
        step.queries.blocks = ints_of(blocks)
        step.queries.block_count = len(blocks)
        step.queries.rows = floats_of(room.queries)
        step.queries.attended = floats_of(room.attended)
        step.slots = ints_of(batch.slots)
        step.wanted = ints_of(batch.wanted)
        step.wanted_count = len(batch.wanted)
        step.hidden = floats_of(room.hidden)
        step.normed = floats_of(room.normed)
        step.wide = floats_of(room.wide)
        step.scratch = floats_of(room.scratch)
        step.scratch_size = room.scratch.shape[1]
        tokens: cython.p_int = ints_of(batch.tokens)
        embedding: cython.pointer[Matrix] = cython.address(self.embedding)
        i: Size
        with cython.nogil:
            for i in range(step.queries.tokens):
                read_column(
                    embedding, tokens[i], self.embedding_scale, step.hidden + i * step.width
                )
            for i in range(self.depth):
                _run_layer(self.layers + i, step, i == self.depth - 1)
            norm: cython.pointer[Norm] = cython.address(self.norm)
            _normalize(norm, step, step.hidden, step.wanted_count, step.hidden, False)
