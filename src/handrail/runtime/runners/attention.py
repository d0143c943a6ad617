"""The attention function that is plugged into transformers' model classes."""

from collections import Counter
from collections.abc import Sequence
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
    window: int | None  # a token sees this many, itself included
    softcap: float | None
    chunk: int | None = None  # a token sees only its own block of this many
    sinks: torch.Tensor | None = None  # for each head, the score of a key with no value
    value_size: int | None = None  # if it is not `head_size`

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Of one token's keys, and of its values."""
        return [(self.kv_heads, size or self.head_size) for size in (None, self.value_size)]


@dataclass
class Survey:
    """Stands in for the cache in one pass, to learn what each layer needs."""

    layers: list[LayerAttention] = field(default_factory=list)

    def attend(self, layer: LayerAttention, query: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        self.layers.append(layer)
        return query[..., :1].expand(-1, -1, layer.value_size or layer.head_size).contiguous()


def page_bytes(layers: Sequence[LayerAttention], dtype: torch.dtype) -> int:
    numbers = sum(heads * size for layer in layers for heads, size in layer.shapes)
    return PAGE_SIZE * numbers * dtype.itemsize


class PagedKV:
    """Each layer's keys and values, as tensors of the shape [slot, head, size]."""

    def __init__(
        self, layers: Sequence[LayerAttention], pages: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.device = device
        # One block for each shape, so that copying a page is one operation and not one a layer.
        counts = Counter(shape for layer in layers for shape in layer.shapes)
        self._blocks = [
            torch.empty(count, pages, PAGE_SIZE, *shape, dtype=dtype, device=device)
            for shape, count in counts.items()
        ]
        unused = {
            x: iter(block.flatten(1, 2)) for x, block in zip(counts, self._blocks, strict=True)
        }
        self.layers = [[next(unused[shape]) for shape in layer.shapes] for layer in layers]

    def reserve(self, pages: int) -> None:
        for block in self._blocks:
            block[:, :pages].zero_()

    def copy_page(self, source: int, target: int) -> None:
        for block in self._blocks if source != target else ():
            block[:, target] = block[:, source]


class _Group(NamedTuple):
    """Sequences with equally many new tokens, whose attention is one call."""

    rows: torch.Tensor  # [sequence, new token]
    slots: torch.Tensor  # [sequence, key]
    visible: torch.Tensor  # [sequence, 1, new token, key]


class PagedPass:
    """Attention for one pass. Without `writes`, the cache holds the pass's own tokens already."""

    def __init__(self, batch: Batch, cache: PagedKV, writes: bool = True) -> None:
        self._batch = batch
        self._writes = writes
        self._device = cache.device
        self._layers = iter(cache.layers)
        self._slots = torch.as_tensor(batch.slots, dtype=torch.long, device=cache.device)
        self._groups: dict[tuple[int | None, int | None], list[_Group]] = {}

    def attend(
        self, layer: LayerAttention, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        keys, values = next(self._layers)
        if self._writes:
            keys[self._slots] = key.to(keys.dtype)
            values[self._slots] = value.to(keys.dtype)
        reach = layer.window or layer.chunk, layer.chunk
        if reach not in self._groups:
            self._groups[reach] = self._make_groups(*reach)
        out = query.new_empty(*query.shape[:2], values.shape[-1])
        for rows, slots, visible in self._groups[reach]:
            q, k, v = (x.transpose(1, 2) for x in (query[rows], keys[slots], values[slots]))
            out[rows] = _attention(layer, q, k, v, visible).transpose(1, 2)
        return out

    def _make_groups(self, window: int | None, chunk: int | None) -> list[_Group]:
        alike: dict[tuple[int, int], list[tuple[int, int, list[int]]]] = {}
        row = 0
        for span in self._batch.spans:
            count = len(span.tokens)
            # Grouping by the length's power of two keeps padding below half.
            size = (min(span.start, window or span.start) + count).bit_length()
            alike.setdefault((count, size), []).append((row, span.start, span.pages))
            row += count
        return [
            self._make_group(count, members, window, chunk) for (count, _), members in alike.items()
        ]

    def _make_group(
        self,
        count: int,
        members: list[tuple[int, int, list[int]]],
        window: int | None,
        chunk: int | None,
    ) -> _Group:
        """Each member is a span's first row in the batch, its start, and its pages."""
        first_rows, starts, tables = zip(*members, strict=True)
        longest = max(map(len, tables))
        pages = torch.tensor([table + [0] * (longest - len(table)) for table in tables])
        queries = torch.tensor(starts)[:, None] + torch.arange(count)
        reach = window or longest * PAGE_SIZE
        first, last = (queries[:, :1] + 1 - reach).clamp(min=0), queries[:, -1:]
        keys = first + torch.arange(int((last - first).max()) + 1)
        distance = queries[:, :, None] - keys[:, None, :]
        visible = (distance >= 0) & (distance < reach)
        if chunk is not None:
            visible &= distance <= queries[:, :, None] % chunk
        # Padding repeats the sequence's own last key: another's could hold a NaN.
        keys = torch.minimum(keys, last)
        group = _Group(
            torch.tensor(first_rows)[:, None] + torch.arange(count),
            pages.gather(1, keys // PAGE_SIZE) * PAGE_SIZE + keys % PAGE_SIZE,
            visible[:, None],
        )
        return _Group(*(tensor.to(self._device) for tensor in group))


def _attention(
    layer: LayerAttention, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, visible: torch.Tensor
) -> torch.Tensor:
    """Each of `q`, `k`, `v` and the result is [sequence, head, token, size]."""
    # The query heads of a group become extra rows, so keys and values are never repeated.
    sequences, heads, count, _ = q.shape
    q = q.reshape(sequences, layer.kv_heads, -1, layer.head_size)
    visible = visible.repeat(1, 1, heads // layer.kv_heads, 1)
    if layer.softcap is None and layer.sinks is None:
        out = functional.scaled_dot_product_attention(q, k, v, visible, scale=layer.scale)
        return out.reshape(sequences, heads, count, -1)
    scores = q @ k.mT * layer.scale
    if layer.softcap is not None:
        scores = torch.tanh(scores / layer.softcap) * layer.softcap
    scores = scores.masked_fill(~visible, -torch.inf).float()
    total = scores.logsumexp(-1, keepdim=True)
    if layer.sinks is not None:
        sinks = layer.sinks.float().flatten().repeat_interleave(count)
        total = total.logaddexp(sinks.view(layer.kv_heads, -1, 1))
    return ((scores - total).exp().to(v.dtype) @ v).reshape(sequences, heads, count, -1)


def _plugged_in(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    handrail_pass: PagedPass | Survey,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [row, head, token, size] and returns [row, token, head, size], as transformers asks."""
    if isinstance(handrail_pass, Survey):
        _refuse_other_inputs(attention_mask=attention_mask, **options)
    rows, heads, count, size = query.shape
    window, chunk = _reach(module)
    window = options.get("sliding_window", window)
    value_size = None if value.shape[-1] == size else value.shape[-1]
    layer = LayerAttention(
        heads, key.shape[1], size, scaling or size**-0.5, window, softcap, chunk, s_aux, value_size
    )
    packed = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
    return handrail_pass.attend(layer, *packed).unflatten(0, (rows, count)), None


def _refuse_other_inputs(**inputs: Any) -> None:
    """A mask or a bias of the model's own making would be passed over in silence."""
    for name, value in inputs.items():
        if isinstance(value, torch.Tensor) and name != "position_ids":
            raise NotImplementedError(f"its attention takes {name}")


def _reach(module: Any) -> tuple[int | None, int | None]:
    """The window and the chunk that a model puts in its mask, which is never built here."""
    config = getattr(module, "config", None)
    kinds = getattr(config, "layer_types", None)
    kind = kinds[module.layer_idx] if kinds else "sliding"
    if kind == "chunked_attention":
        return None, getattr(config, "attention_chunk_size", None)
    return getattr(config, "sliding_window", None) if "sliding" in kind else None, None


def plug_in(model: Any, name: str) -> None:
    """Sets the attention function of the text decoder. A vision tower keeps its own."""
    config, text = model.config, model.config.get_text_config()
    parts = [key for key in config.sub_configs if getattr(config, key) is text]
    model.set_attn_implementation(dict.fromkeys(parts, name) or name)


AttentionInterface.register(NAME, _plugged_in)
