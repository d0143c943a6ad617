# mypy: allow-untyped-defs
"""What lies between the matrix products of a Llama-like layer, as one Triton kernel each."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from handrail.runtime.runners.attention import LayerAttention
from handrail.runtime.runners.cuda.inputs import Inputs
from handrail.runtime.runners.decoder import Norm

_BLOCK = 1024  # numbers for one program, where it has the choice


def add_and_norm(
    update: torch.Tensor, residual: torch.Tensor, update_norm: Norm | None, norm: Norm
) -> torch.Tensor:
    """Adds `update` to `residual` in place, and returns the normalised sum."""
    count, size = update.shape
    width = triton.next_power_of_2(size)
    rows = max(1, _BLOCK // width)
    out = torch.empty_like(update)
    _add_and_norm[triton.cdiv(count, rows),](
        update,
        residual,
        out,
        count,
        *(update_norm or (None, None)),
        *norm,
        size,
        width,
        rows,
        num_warps=min(16, max(4, width // 512)),
    )
    return out


def rotate_and_store(
    layer: LayerAttention,
    inputs: Inputs,
    qkv: torch.Tensor,
    cache: Sequence[torch.Tensor],
    rotation: torch.Tensor,
    norms: tuple[Norm | None, Norm | None],
) -> None:
    """Normalises and rotates queries and keys. Queries stay in place; the rest goes to `cache`."""
    half = layer.head_size // 2
    width = triton.next_power_of_2(half)
    rows = max(1, _BLOCK // width)
    count = qkv.numel() // layer.head_size
    _rotate_and_store[triton.cdiv(count, rows),](
        qkv,
        *cache,
        rotation,
        inputs.positions,
        inputs.slots,
        count,
        *(norms[0] or (None, None)),
        norms[1] and norms[1].weight,
        layer.heads,
        layer.kv_heads,
        half,
        width,
        rows,
    )


def gate(both: torch.Tensor, is_gelu: bool) -> torch.Tensor:
    """The activation of each row's first half, times its second half."""
    count, size = len(both), both.shape[1] // 2
    out = both.new_empty(count, size)
    width = min(_BLOCK, triton.next_power_of_2(size))
    grid = triton.cdiv(count, _BLOCK // width), triton.cdiv(size, width)
    _gate[grid](both, out, count, is_gelu, size, width, _BLOCK // width)
    return out


@triton.jit(do_not_specialize=["count"])
def _add_and_norm(
    updates,
    residuals,
    out,
    count,
    update_weights,
    update_epsilon: tl.constexpr,
    weights,
    epsilon: tl.constexpr,
    size: tl.constexpr,
    width: tl.constexpr,
    rows: tl.constexpr,
):
    token = (tl.program_id(0) * rows + tl.arange(0, rows)).to(tl.int64)[:, None]
    column = tl.arange(0, width)[None, :]
    at, live = token * size + column, (token < count) & (column < size)
    update = tl.load(updates + at, live, 0.0).to(tl.float32)
    residual = tl.load(residuals + at, live, 0.0)
    weight = tl.load(weights + column, column < size, 0.0)
    if update_weights is not None:
        update *= _inverse_rms(update * update, size, update_epsilon)
        update *= tl.load(update_weights + column, column < size, 0.0)
    residual += update
    tl.store(residuals + at, residual, live)
    tl.store(out + at, residual * _inverse_rms(residual * residual, size, epsilon) * weight, live)


@triton.jit
def _inverse_rms(squares, size: tl.constexpr, epsilon: tl.constexpr):
    return tl.rsqrt(tl.sum(squares, 1) / size + epsilon)[:, None]


@triton.jit(do_not_specialize=["count"])
def _rotate_and_store(
    qkv,
    keys,
    values,
    rotation,
    positions,
    slots,
    count,
    query_weights,
    epsilon: tl.constexpr,
    key_weights,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    half: tl.constexpr,
    width: tl.constexpr,
    rows: tl.constexpr,
):
    """A row is one head of one token, be it a query, a key or a value, in halves `a` and `b`."""
    row = (tl.program_id(0) * rows + tl.arange(0, rows))[:, None]
    column = tl.arange(0, width)[None, :]
    token, head = row // (heads + 2 * kv_heads), row % (heads + 2 * kv_heads)
    is_query, is_value = head < heads, head >= heads + kv_heads
    live = (row < count) & (column < half)
    source = qkv + row.to(tl.int64) * (2 * half) + column
    a, b = tl.load(source, live, 0.0), tl.load(source + half, live, 0.0)
    slot = tl.load(slots + token, row < count, -1).to(tl.int64)
    entry = (slot * kv_heads + head % kv_heads) * (2 * half) + column
    _store_halves(values + entry, a, b, half, live & is_value & (slot >= 0))

    a, b = a.to(tl.float32), b.to(tl.float32)
    if query_weights is not None:
        factor = _inverse_rms(a * a + b * b, 2 * half, epsilon)
        a *= factor * _either(is_query, query_weights, key_weights, column, column < half)
        b *= factor * _either(is_query, query_weights, key_weights, column + half, column < half)
    turn = rotation + tl.load(positions + token, row < count, 0).to(tl.int64) * (2 * half) + column
    cos, sin = tl.load(turn, live, 0.0), tl.load(turn + half, live, 0.0)
    a, b = a * cos - b * sin, b * cos + a * sin
    _store_halves(source, a, b, half, live & is_query)
    _store_halves(keys + entry, a, b, half, live & ~is_query & ~is_value & (slot >= 0))


@triton.jit
def _either(is_first, first, second, column, live):
    return tl.where(is_first, tl.load(first + column, live), tl.load(second + column, live))


@triton.jit
def _store_halves(target, a, b, half: tl.constexpr, live):
    tl.store(target, a, live)
    tl.store(target + half, b, live)


@triton.jit(do_not_specialize=["count"])
def _gate(
    both,
    out,
    count,
    is_gelu: tl.constexpr,
    size: tl.constexpr,
    width: tl.constexpr,
    rows: tl.constexpr,
):
    token = (tl.program_id(0) * rows + tl.arange(0, rows)).to(tl.int64)[:, None]
    column = (tl.program_id(1) * width + tl.arange(0, width))[None, :]
    live = (token < count) & (column < size)
    x = tl.load(both + token * (2 * size) + column, live, 0.0).to(tl.float32)
    up = tl.load(both + token * (2 * size) + size + column, live, 0.0).to(tl.float32)
    inner = x
    if is_gelu:  # its tanh form, written with a sigmoid
        inner = 1.5957691216057308 * (x + 0.044715 * x * x * x)
    tl.store(out + token * size + column, x * tl.sigmoid(inner) * up, live)
