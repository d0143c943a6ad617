"""Runs a packed model on the compiled CPU kernels."""

import importlib
import importlib.util
from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch

from handrail.matching.bitmask import allocate_bitmask
from handrail.runtime.cache.pages import PAGE_SIZE, pages_for
from handrail.runtime.runners.cpu.packing import PackedModel, aligned_empty
from handrail.runtime.runners.interface import Batch, Query, Readout
from handrail.runtime.runners.readout import needed_logits, read_out

_BLOCK_ROWS = 40  # query rows that share one reading of the keys and values
_BUILDS = {"AVX512": "avx512", "AVX2": "avx2"}


def load_kernels() -> ModuleType | None:
    """The build for this CPU, if there is one. ATEN_CPU_CAPABILITY=avx2 picks the narrower."""
    build = _BUILDS.get(torch.backends.cpu.get_cpu_capability(), "neon")
    name = f"handrail.runtime.runners.cpu.kernels_{build}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


class _Room:
    """Working memory for a pass of up to `tokens` tokens."""

    def __init__(self, model: PackedModel, tokens: int, scratch: tuple[int, int]) -> None:
        widest = max(max(layer.qkv.outputs, layer.gate_up.outputs) for layer in model.layers)
        self.hidden = aligned_empty(tokens, model.width)
        self.normed = aligned_empty(tokens, model.width)
        self.wide = aligned_empty(tokens, widest)
        self.queries = aligned_empty(tokens, model.heads * model.head_size)
        self.attended = aligned_empty(tokens, model.heads * model.head_size)
        self.logits = np.zeros((tokens, model.head.outputs), np.float32)
        self.scratch = aligned_empty(*scratch)


class KernelRunner:
    takes_drafts = True

    def __init__(
        self,
        kernels: ModuleType,
        model: PackedModel,
        cache_bytes: int,
        threads: int,
        allowed_rows: bool = True,
    ) -> None:
        self._allowed_rows = allowed_rows
        self._model = model
        self._context_length = len(model.layers[0].rotation)
        padded_size = -(-model.head_size // 32) * 32
        page = (model.kv_heads, PAGE_SIZE, padded_size)
        self.page_count = cache_bytes // (8 * len(model.layers) * int(np.prod(page)))
        self._cache = aligned_empty(len(model.layers), 2, self.page_count, *page)
        self._decoder = kernels.Decoder(model, self._cache, threads)
        row_size = padded_size + pages_for(self._context_length) * PAGE_SIZE + 32
        self._scratch = (threads, _BLOCK_ROWS * row_size)
        self._room = _Room(model, 1, self._scratch)

    def reserve(self, pages: int) -> None:
        torch.from_numpy(self._cache)[:, :, :pages].zero_()

    def copy_page(self, source: int, target: int) -> None:
        for layer in self._cache:
            for part in layer:  # whole-array slices would overlap, and be copied twice
                part[target] = part[source]

    def start(self, batch: Batch) -> None:
        count = len(batch.tokens)
        if count > len(self._room.hidden):
            self._room = _Room(self._model, 2 * count, self._scratch)
        pages, blocks = self._blocks(batch)
        # The kernels check no index, so this guard must stay even where asserts are off.
        if not (_within(batch.positions, self._context_length) and _within(pages, self.page_count)):
            raise IndexError("a position or a page of the batch lies outside the cache")
        hidden = self._room.hidden
        with torch.no_grad():
            hidden[:count] = self._model.embed(torch.from_numpy(batch.tokens)).numpy()
        self._decoder.forward(batch, pages, blocks, hidden, self._room)

    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        needs = [needed_logits(query) for query in queries] if self._allowed_rows else []
        masks = None
        if any(mask is not None for mask in needs):
            masks = allocate_bitmask(len(needs), self._model.head.outputs)
            for row, mask in enumerate(needs):
                if mask is not None:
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
        if masks is not None:
            # Rows that allow much come together, and so share their reading of the weights.
            order = np.argsort(np.count_nonzero(masks, axis=1))
            hidden, masks = hidden[order], masks[order]
        self._decoder.project(hidden, masks, logits)
        if (cap := self._model.softcap) is not None:
            torch.from_numpy(logits).div_(cap).tanh_().mul_(cap)
        return [logits[row] for row in np.argsort(order)]


def _within(indices: np.ndarray, size: int) -> bool:
    return bool(indices.min() >= 0 and indices.max() < size)
