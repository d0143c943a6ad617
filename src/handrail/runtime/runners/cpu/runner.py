"""Runs a packed model on the compiled CPU kernels."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch

from handrail.matching.bitmask import allocate_bitmask
from handrail.runtime.cache.pages import PAGE_SIZE, pages_for
from handrail.runtime.runners.cpu.matrices import aligned_empty, are_within
from handrail.runtime.runners.cpu.model import PackedModel
from handrail.runtime.runners.interface import Batch, Query, Readout
from handrail.runtime.runners.readout import needed_logits, read_out

_BLOCK_ROWS = 40  # query rows that share one reading of the keys and values
_MOST_RESERVED_BYTES = 2 << 30  # more would delay the start, and may never be used


class _Room:
    """Working memory for a pass of up to `tokens` tokens."""

    def __init__(self, kernels: ModuleType, model: PackedModel, tokens: int, threads: int) -> None:
        heads = model.heads * model.head_size
        inner = max(layer.down.inputs for layer in model.layers)
        self.hidden = aligned_empty(tokens, model.width)
        self.normed = aligned_empty(tokens, model.width)
        self.wide = aligned_empty(tokens, max(inner, heads + 2 * model.kv_heads * model.head_size))
        self.queries = aligned_empty(tokens, heads)
        self.attended = aligned_empty(tokens, heads)
        self.logits = np.zeros((tokens, model.head.outputs), np.float32)
        self.rounded = aligned_empty(
            kernels.rounded_bytes(max(inner, heads, model.width)), dtype=np.uint8
        )
        scores = pages_for(len(model.layers[0].rotation)) * PAGE_SIZE
        self.scratch = aligned_empty(threads, _BLOCK_ROWS * (_padded_size(model) + scores + 32))


def _padded_size(model: PackedModel) -> int:
    return -(-model.head_size // 32) * 32


def page_bytes(model: PackedModel, cache_type: type[np.floating]) -> int:
    numbers = 2 * len(model.layers) * model.kv_heads * PAGE_SIZE * _padded_size(model)
    return numbers * np.dtype(cache_type).itemsize


class KernelRunner:
    takes_drafts = True

    def __init__(
        self,
        kernels: ModuleType,
        model: PackedModel,
        page_count: int,
        cache_type: type[np.floating],
        allowed_rows: bool = True,
    ) -> None:
        """`cache_type` is float32 or float16."""
        self.page_count = page_count
        self._kernels, self._model, self._allowed_rows = kernels, model, allowed_rows
        self._threads = torch.get_num_threads()
        self._context_length = len(model.layers[0].rotation)
        page = (model.kv_heads, PAGE_SIZE, _padded_size(model))
        self._cache = aligned_empty(len(model.layers), 2, page_count, *page, dtype=cache_type)
        self._decoder = kernels.Decoder(model, self._cache)
        self._room = _Room(kernels, model, 1, self._threads)

    def reserve(self, pages: int) -> None:
        pages = min(pages, _MOST_RESERVED_BYTES // self._cache[:, :, 0].nbytes)
        torch.from_numpy(self._cache)[:, :, :pages].zero_()

    def copy_page(self, source: int, target: int) -> None:
        for layer in self._cache:
            for part in layer:  # whole-array slices would overlap, and be copied twice
                part[target] = part[source]

    def start(self, batch: Batch) -> None:
        count = len(batch.tokens)
        if count > len(self._room.hidden):
            self._room = _Room(self._kernels, self._model, 2 * count, self._threads)
        pages, blocks = self._blocks(batch)
        # The kernels check no index, so this guard must stay even where asserts are off.
        if not (
            are_within(batch.tokens, self._model.embedding.outputs)
            and are_within(batch.positions, self._context_length)
            and are_within(pages, self.page_count)
        ):
            raise IndexError("a token, a position or a page of the batch is out of range")
        self._decoder.forward(batch, pages, blocks, self._room)

    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        masks = None
        if self._allowed_rows:
            masks = allocate_bitmask(len(queries), self._model.head.outputs)
            for row, query in enumerate(queries):
                if query.draw is None and query.scale is None:
                    masks[row] = 0
                elif (mask := needed_logits(query)) is not None:
                    masks[row] = mask[: masks.shape[1]]
        rows = self._project(self._room.hidden[: len(queries)], masks)
        return list(map(read_out, rows, queries))

    def _blocks(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        group = self._model.heads // self._model.kv_heads
        pages: list[int] = []
        blocks = []
        start = 0
        for span in batch.spans:
            end = start + len(span.tokens) * group
            for row in range(start, end, _BLOCK_ROWS):
                blocks.append((row, min(_BLOCK_ROWS, end - row), len(pages)))
            pages += span.pages
            start = end
        # The largest blocks tend to come last, and threads finish together if they go first.
        return np.array(pages, np.int32), np.array(blocks[::-1], np.int32)

    def _project(self, hidden: np.ndarray, masks: np.ndarray | None) -> Sequence[np.ndarray]:
        logits = self._room.logits[: len(hidden)]
        order = np.arange(len(hidden))
        if masks is not None and len(masks) > 1:
            # Rows that allow much come together, and so share their reading of the weights.
            order = np.argsort(np.count_nonzero(masks, axis=1))
            hidden, masks = hidden[order], masks[order]
        head, rounded = self._model.head, self._room.rounded
        self._kernels.multiply(head, hidden, logits, masks, rounded, self._threads)
        if (cap := self._model.softcap) is not None:
            torch.from_numpy(logits).div_(cap).tanh_().mul_(cap)
        return [logits[row] for row in np.argsort(order)]
