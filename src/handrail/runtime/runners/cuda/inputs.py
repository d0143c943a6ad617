"""Puts everything that a pass reads into one buffer, so that one CUDA graph serves any batch."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from handrail.runtime.cache.pages import pages_for
from handrail.runtime.runners.attention import LayerAttention
from handrail.runtime.runners.interface import Batch, Span

TILE_FIELDS = 7
NO_SLOT = -1  # of a padding token, whose key and value are dropped
SHORTEST_PART = 256  # keys; below this, merging the parts costs more than they save
_MOST_PARTS_OF_TILE = 32
_PROGRAMS_PER_PROCESSOR = 4
# Query rows in a tile. Replies have few to fill it with, and prompts gain from sharing the keys.
_NARROW_TILE, _WIDE_TILE, _WIDE_FROM_TOKENS = 16, 64, 257
_TILE_NUMBERS = 8192  # rows times head size; more would not fit in a program's registers


class Shape(NamedTuple):
    """The sizes of a pass, padding included. A CUDA graph is good for one shape."""

    tokens: int
    rows: int  # of logits
    tiles: int


class Inputs(NamedTuple):
    """Views of the buffer, all int32.

    A *tile* is a few neighbouring tokens of one sequence, which attention takes together. A tile
    with a long context is listed once for each *part* of its keys. Its fields are its first token,
    its number of tokens (0 for padding), where its pages begin in `pages`, its first position, its
    part, its number of parts, and the first of the places for its parts' results.
    """

    tokens: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor
    wanted: torch.Tensor
    tiles: torch.Tensor
    pages: torch.Tensor
    tile_tokens: int


class InputBuffer:
    """Holds one pass of up to `most_tokens` tokens, from up to `most_spans` sequences."""

    def __init__(
        self,
        layers: Sequence[LayerAttention],
        most_tokens: int,
        most_spans: int,
        context_length: int,
        device: torch.device,
    ) -> None:
        processors = 8
        if device.type == "cuda":
            processors = torch.cuda.get_device_properties(device).multi_processor_count
        kv_heads = min(layer.kv_heads for layer in layers)
        self.most_parts = -(-_PROGRAMS_PER_PROCESSOR * processors // kv_heads)
        self._group = max(layer.heads // layer.kv_heads for layer in layers)
        widest = max(size for layer in layers for _, size in layer.shapes)
        self._wide_tile = max(_NARROW_TILE, min(_WIDE_TILE, _TILE_NUMBERS // widest))
        self._most_spans = most_spans
        largest = Shape(most_tokens, most_tokens, most_tokens + self.most_parts)
        size = _starts(largest)[-1] + most_spans * pages_for(context_length)
        self._buffer = torch.zeros(size, dtype=torch.int32, device=device)

    def tile_tokens(self, tokens: int) -> int:
        """The most tokens in a tile, in a pass of the given size."""
        rows = self._wide_tile if tokens >= _WIDE_FROM_TOKENS else _NARROW_TILE
        return max(1, rows // self._group)

    def most_tiles(self, tokens: int) -> int:
        whole = self._most_spans + tokens // self.tile_tokens(tokens)
        return min(tokens, whole) + self.most_parts

    def views(self, shape: Shape) -> Inputs:
        lengths = (*[shape.tokens] * 3, shape.rows, shape.tiles * TILE_FIELDS, len(self._buffer))
        tokens, positions, slots, wanted, tiles, pages = (
            self._buffer[start : start + length]
            for start, length in zip(_starts(shape), lengths, strict=True)
        )
        tiles = tiles.view(-1, TILE_FIELDS)
        return Inputs(
            tokens, positions, slots, wanted, tiles, pages, self.tile_tokens(shape.tokens)
        )

    def load(self, batch: Batch, shape: Shape) -> None:
        """Queues the one copy that fills `views(shape)`."""
        assert len(batch.spans) <= self._most_spans
        tiles, pages = self._tiles(batch.spans, self.tile_tokens(shape.tokens))
        starts = _starts(shape)
        staged = torch.empty(
            starts[-1] + len(pages), dtype=torch.int32, pin_memory=self._buffer.is_cuda
        )
        array = staged.numpy()
        array[:] = 0
        array[starts[2] : starts[3]] = NO_SLOT
        columns: tuple[np.ndarray | list[int], ...] = (
            batch.tokens,
            batch.shifted_positions(),
            batch.slots,
            batch.wanted,
            tiles,
            pages,
        )
        for start, column in zip(starts, columns, strict=True):
            array[start : start + len(column)] = column
        self._buffer[: len(array)].copy_(staged, non_blocking=True)

    def _tiles(self, spans: Sequence[Span], step: int) -> tuple[np.ndarray, list[int]]:
        """The fields of all tiles, and all pages, each end to end."""
        fields: list[int] = []
        pages: list[int] = []
        row = longest = 0
        for span in spans:
            count, start, table = len(span.tokens), span.start, len(pages)
            if count <= step:
                fields += (row, count, table, start, 0, 1, 0)
            else:
                for at in range(0, count, step):
                    fields += (row + at, min(step, count - at), table, start + at, 0, 1, 0)
            pages += span.pages[: pages_for(start + count)]
            row += count
            longest = max(longest, start + count)
        tiles = np.array(fields, np.int32).reshape(-1, TILE_FIELDS)
        if longest >= 2 * SHORTEST_PART:
            tiles = self._split(tiles)
        return tiles.ravel(), pages

    def _split(self, tiles: np.ndarray) -> np.ndarray:
        """Cuts the tiles that would keep a few processors busy while the others had no work.

        No part is shorter than its even share of all keys, so they number `most_parts` at most.
        """
        lengths = tiles[:, 3] + tiles[:, 1]
        share = max(SHORTEST_PART, -(-int(lengths.sum()) // self.most_parts))
        parts = (lengths // share).clip(1, _MOST_PARTS_OF_TILE)
        places = np.where(parts > 1, parts, 0)
        tiles[:, 5], tiles[:, 6] = parts, places.cumsum() - places
        tiles = tiles.repeat(parts, axis=0)
        tiles[:, 4] = np.arange(len(tiles)) - (parts.cumsum() - parts).repeat(parts)
        return tiles


def _starts(shape: Shape) -> list[int]:
    """Where each view begins: on 16 bytes, or Triton would build a kernel for each alignment."""
    lengths = (*[shape.tokens] * 3, shape.rows, shape.tiles * TILE_FIELDS)
    return [0, *accumulate(length + -length % 4 for length in lengths)]
