# mypy: allow-untyped-defs
"""Attention over the paged cache, in one Triton kernel for prompts, drafts and single tokens.

A program takes one tile of `inputs`, with all the query heads that share one KV head. The parts
of a long context are programs of their own, and whichever ends last merges them.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from handrail.runtime.cache.pages import PAGE_SIZE
from handrail.runtime.runners.attention import LayerAttention
from handrail.runtime.runners.cuda.inputs import TILE_FIELDS, Inputs

_PAGE = tl.constexpr(PAGE_SIZE)
_FIELDS = tl.constexpr(TILE_FIELDS)
_LOG2_E = tl.constexpr(1.4426950408889634)
_LOWEST = tl.constexpr(-1e30)  # finite, so that a row that has seen no key yet makes no NaN
_KEY_BLOCK_BYTES = 16 << 10
_STAGES = 3


class PagedAttention:
    """Launches the kernel, and owns the memory in which the parts of a tile meet."""

    def __init__(
        self,
        layers: Sequence[LayerAttention],
        most_parts: int,
        most_tile_tokens: int,
        device: torch.device,
    ) -> None:
        rows = most_parts * max(x.kv_heads * _rows(x, most_tile_tokens) for x in layers)
        widest = max(_padded(layer.value_size or layer.head_size) for layer in layers)
        places = most_parts * max(layer.kv_heads for layer in layers)
        self._part_sums = torch.empty(rows * widest, dtype=torch.float32, device=device)
        self._part_totals = torch.empty(rows * 2, dtype=torch.float32, device=device)
        self._arrivals = torch.zeros(places, dtype=torch.int32, device=device)

    def __call__(
        self,
        layer: LayerAttention,
        inputs: Inputs,
        query: torch.Tensor,
        cache: Sequence[torch.Tensor],
        out: torch.Tensor,
    ) -> None:
        """Writes `out`, but for padding tokens. Each token's queries must be contiguous."""
        value_size = layer.value_size or layer.head_size
        key_bytes = _padded(max(layer.head_size, value_size)) * query.itemsize
        _attend[layer.kv_heads, len(inputs.tiles)](
            query,
            *cache,
            layer.sinks,
            out,
            inputs.tiles,
            inputs.pages,
            self._part_sums,
            self._part_totals,
            self._arrivals,
            scale=layer.scale,
            softcap=layer.softcap,
            window=layer.window,
            chunk=layer.chunk,
            query_step=query.stride(0),
            kv_heads=layer.kv_heads,
            group=layer.heads // layer.kv_heads,
            key_size=layer.head_size,
            value_size=value_size,
            key_width=_padded(layer.head_size),
            value_width=_padded(value_size),
            rows=_rows(layer, inputs.tile_tokens),
            block=max(16, min(64, _KEY_BLOCK_BYTES // key_bytes)),
            num_stages=_STAGES,
        )


def store(vectors: torch.Tensor, cache: torch.Tensor, slots: torch.Tensor) -> None:
    """Writes each token's keys, or its values, to its slot."""
    size = cache.stride(0)
    width = triton.next_power_of_2(size)
    rows = max(1, 1024 // width)
    grid = (triton.cdiv(len(slots), rows),)
    _store[grid](vectors.contiguous(), cache, slots, len(slots), size, width, rows)


def _padded(size: int) -> int:
    """The sides of a matrix product are powers of two, from 16."""
    return max(16, 1 << (size - 1).bit_length())


def _rows(layer: LayerAttention, tile_tokens: int) -> int:
    return _padded(tile_tokens * (layer.heads // layer.kv_heads))


@triton.jit(do_not_specialize=["count"])
def _store(
    vectors, cache, slots, count, size: tl.constexpr, width: tl.constexpr, rows: tl.constexpr
):
    token = (tl.program_id(0) * rows + tl.arange(0, rows)).to(tl.int64)[:, None]
    column = tl.arange(0, width)[None, :]
    slot = tl.load(slots + token, token < count, -1).to(tl.int64)
    live = (slot >= 0) & (column < size)
    tl.store(cache + slot * size + column, tl.load(vectors + token * size + column, live), live)


@triton.jit
def _attend(
    queries,
    keys,
    values,
    sinks,
    out,
    tiles,
    pages,
    part_sums,
    part_totals,
    arrivals,
    scale: tl.constexpr,
    softcap: tl.constexpr,
    window: tl.constexpr,
    chunk: tl.constexpr,
    query_step: tl.constexpr,
    kv_heads: tl.constexpr,
    group: tl.constexpr,
    key_size: tl.constexpr,
    value_size: tl.constexpr,
    key_width: tl.constexpr,
    value_width: tl.constexpr,
    rows: tl.constexpr,
    block: tl.constexpr,
):
    """An online softmax in base 2. Each row keeps its `best` score so far, and relative to that,
    the `total` of its weights and the weighted `sums` of its values."""
    kv_head, tile = tl.program_id(0), tiles + tl.program_id(1) * _FIELDS
    first, count = tl.load(tile), tl.load(tile + 1)
    table, position = pages + tl.load(tile + 2), tl.load(tile + 3)
    part, parts, place = tl.load(tile + 4), tl.load(tile + 5), tl.load(tile + 6)
    if count == 0:
        return
    row = tl.arange(0, rows)
    live = (row // group < count)[:, None]
    token, head = (first + row // group).to(tl.int64), kv_head * group + row % group
    newest = position + row // group
    key_column, value_column = tl.arange(0, key_width)[None, :], tl.arange(0, value_width)[None, :]
    in_key, in_value = key_column < key_size, value_column < value_size
    query = queries + (token * query_step + head * key_size)[:, None] + key_column
    query = tl.load(query, live & in_key, 0.0)

    oldest = _oldest_seen(newest, window, chunk)
    begin, end = _oldest_seen(position, window, chunk) // block * block, position + count
    length = tl.cdiv(end - begin, parts * block) * block
    begin += part * length
    end = tl.minimum(end, begin + length)

    best = tl.full([rows], _LOWEST, tl.float32)
    total, sums = tl.zeros([rows], tl.float32), tl.zeros([rows, value_width], tl.float32)
    for start in range(begin, end, block):
        at = start + tl.arange(0, block)
        known = at < end  # the rest of a page may hold another sequence's NaN
        page = tl.load(table + at // _PAGE, known, 0).to(tl.int64)
        entry = ((page * _PAGE + at % _PAGE) * kv_heads + kv_head)[:, None]
        key = tl.load(keys + entry * key_size + key_column, known[:, None] & in_key, 0.0)
        value = tl.load(values + entry * value_size + value_column, known[:, None] & in_value, 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee")
        if softcap is None:
            scores *= scale * _LOG2_E
        else:  # tanh(x) = 2 sigmoid(2x) - 1
            scores = (2 * tl.sigmoid(scores * (2 * scale / softcap)) - 1) * (softcap * _LOG2_E)
        seen = at[None, :] <= newest[:, None]
        if window is not None or chunk is not None:
            seen &= at[None, :] >= oldest[:, None]
        scores = tl.where(seen, scores, float("-inf"))
        higher = tl.maximum(best, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(best - higher)
        sums = tl.dot(weights.to(value.dtype), value, sums * fade[:, None], input_precision="ieee")
        best, total = higher, total * fade + tl.sum(weights, 1)

    is_last = parts == 1
    if parts > 1:
        first_row = (place * kv_heads + kv_head) * rows + row
        own_row = first_row + part * (kv_heads * rows)
        tl.store(part_sums + own_row[:, None] * value_width + value_column, sums, live)
        tl.store(part_totals + 2 * own_row, best)
        tl.store(part_totals + 2 * own_row + 1, total)
        tl.debug_barrier()  # every thread has stored its share before the arrival is counted
        arrived = arrivals + place * kv_heads + kv_head
        is_last = tl.atomic_add(arrived, 1, sem="acq_rel") == parts - 1
        if is_last:
            tl.store(arrived, 0)
            best, total, sums = _merged(
                part_sums, part_totals, first_row, live, parts, kv_heads, rows, value_width
            )
    if is_last:
        if sinks is not None:
            total += tl.exp2(tl.load(sinks + head).to(tl.float32) * _LOG2_E - best)
        target = out + ((token * (kv_heads * group) + head) * value_size)[:, None] + value_column
        tl.store(target, sums / total[:, None], live & in_value)


@triton.jit
def _oldest_seen(position, window: tl.constexpr, chunk: tl.constexpr):
    oldest = position * 0
    if window is not None:
        oldest = tl.maximum(position + 1 - window, 0)
    if chunk is not None:
        oldest = tl.maximum(oldest, position // chunk * chunk)
    return oldest


@triton.jit
def _merged(
    part_sums,
    part_totals,
    first_row,
    live,
    parts,
    kv_heads: tl.constexpr,
    rows: tl.constexpr,
    width: tl.constexpr,
):
    """Goes in the parts' own order, so the result does not depend on which ended last. Loads
    pass by the processor's own cache, which does not see the others' writes."""
    best = tl.full([rows], _LOWEST, tl.float32)
    total, sums = tl.zeros([rows], tl.float32), tl.zeros([rows, width], tl.float32)
    for part in range(parts):
        row = first_row + part * (kv_heads * rows)
        cells = part_sums + row[:, None] * width + tl.arange(0, width)[None, :]
        its_sums = tl.load(cells, live, 0.0, cache_modifier=".cg")
        its_best = tl.load(part_totals + 2 * row, cache_modifier=".cg")
        its_total = tl.load(part_totals + 2 * row + 1, cache_modifier=".cg")
        higher = tl.maximum(best, its_best)
        fade, weight = tl.exp2(best - higher), tl.exp2(its_best - higher)
        sums = sums * fade[:, None] + its_sums * weight[:, None]
        best, total = higher, total * fade + its_total * weight
    return best, total, sums
