"""The attention function that is plugged into transformers' model classes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from transformers import AttentionInterface

from handrail.runtime.cache.pages import PAGE_SIZE
from handrail.runtime.runners.interface import Batch

NAME = "handrail"


class LayerAttention(NamedTuple):
    """What one layer asks of attention."""

    heads: int
    kv_heads: int
    head_size: int
    scale: float
    window: int | None
    softcap: float | None


@dataclass
class Survey:
    """Stands in for the cache in one pass, to learn what each layer needs."""

    layers: list[LayerAttention] = field(default_factory=list)

    def attend(self, layer: LayerAttention, query: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        self.layers.append(layer)
        return query


class _Group(NamedTuple):
    """Sequences with equally many new tokens, whose attention is one call."""

    rows: torch.Tensor  # [sequence, new token]
    slots: torch.Tensor  # [sequence, key]
    visible: torch.Tensor  # [sequence, 1, new token, key]


class PagedPass:
    """One pass over a cache of the shape [layer, key or value, slot, head, size]."""

    def __init__(self, batch: Batch, cache: torch.Tensor) -> None:
        self._batch = batch
        self._device = cache.device
        self._layers = iter(cache)
        self._slots = torch.as_tensor(batch.slots, dtype=torch.long, device=cache.device)
        self._groups: dict[int | None, list[_Group]] = {}

    def attend(
        self, layer: LayerAttention, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        keys, values = next(self._layers)
        keys[self._slots] = key.to(keys.dtype)
        values[self._slots] = value.to(keys.dtype)
        if layer.window not in self._groups:
            self._groups[layer.window] = self._make_groups(layer.window)
        out = torch.empty_like(query, memory_format=torch.contiguous_format)
        for rows, slots, visible in self._groups[layer.window]:
            q, k, v = (x.transpose(1, 2) for x in (query[rows], keys[slots], values[slots]))
            out[rows] = _attention(layer, q, k, v, visible).transpose(1, 2)
        return out

    def _make_groups(self, window: int | None) -> list[_Group]:
        alike: dict[tuple[int, int], list[tuple[int, int, list[int]]]] = {}
        row = 0
        for span in self._batch.spans:
            count = len(span.tokens)
            # Grouping by the length's power of two keeps padding below half.
            size = (min(span.start, window or span.start) + count).bit_length()
            alike.setdefault((count, size), []).append((row, span.start, span.pages))
            row += count
        return [self._make_group(count, members, window) for (count, _), members in alike.items()]

    def _make_group(
        self, count: int, members: list[tuple[int, int, list[int]]], window: int | None
    ) -> _Group:
        first_rows, starts, tables = zip(*members, strict=True)
        longest = max(map(len, tables))
        pages = torch.tensor([table + [0] * (longest - len(table)) for table in tables])
        queries = torch.tensor(starts)[:, None] + torch.arange(count)
        reach = window or longest * PAGE_SIZE
        first, last = (queries[:, :1] + 1 - reach).clamp(min=0), queries[:, -1:]
        keys = first + torch.arange(int((last - first).max()) + 1)
        distance = queries[:, :, None] - keys[:, None, :]
        # Padding repeats the sequence's own last key: another's could hold a NaN.
        keys = torch.minimum(keys, last)
        group = _Group(
            torch.tensor(first_rows)[:, None] + torch.arange(count),
            pages.gather(1, keys // PAGE_SIZE) * PAGE_SIZE + keys % PAGE_SIZE,
            ((distance >= 0) & (distance < reach))[:, None],
        )
        return _Group(*(tensor.to(self._device) for tensor in group))


def _attention(
    layer: LayerAttention, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, visible: torch.Tensor
) -> torch.Tensor:
    # The query heads of a group become extra rows, so keys and values are never repeated.
    shape = q.shape
    q = q.reshape(shape[0], layer.kv_heads, -1, layer.head_size)
    visible = visible.repeat(1, 1, layer.heads // layer.kv_heads, 1)
    if layer.softcap is None:
        out = functional.scaled_dot_product_attention(q, k, v, visible, scale=layer.scale)
    else:
        scores = torch.tanh(q @ k.mT * (layer.scale / layer.softcap)) * layer.softcap
        out = scores.masked_fill(~visible, -torch.inf).float().softmax(-1).to(v.dtype) @ v
    return out.reshape(shape)


def _plugged_in(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    handrail_pass: PagedPass | Survey,
    scaling: float | None = None,
    softcap: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if options.get("s_aux") is not None:
        raise NotImplementedError("it uses attention sinks")
    _, heads, _, size = query.shape
    window = options.get("sliding_window", _configured_window(module))
    layer = LayerAttention(heads, key.shape[1], size, scaling or size**-0.5, window, softcap)
    out = handrail_pass.attend(layer, *(x[0].transpose(0, 1) for x in (query, key, value)))
    return out[None], None


def _configured_window(module: Any) -> int | None:
    """The window of a model that puts it in its mask alone, which is never built here."""
    config = getattr(module, "config", None)
    kinds = getattr(config, "layer_types", None)
    if kinds and kinds[module.layer_idx] != "sliding_attention":
        return None
    return getattr(config, "sliding_window", None)


AttentionInterface.register(NAME, _plugged_in)
