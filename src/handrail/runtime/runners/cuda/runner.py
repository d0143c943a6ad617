"""The runner for a GPU: a pass is one copy of its inputs and one replay of a CUDA graph."""

import bisect
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from handrail.runtime.runners.attention import LayerAttention, PagedKV
from handrail.runtime.runners.cuda.attention import PagedAttention
from handrail.runtime.runners.cuda.forward import Forward
from handrail.runtime.runners.cuda.inputs import InputBuffer, Shape
from handrail.runtime.runners.cuda.readout import read_out
from handrail.runtime.runners.interface import Batch, Query, Readout, Span
from handrail.runtime.runners.layout import StateKey
from handrail.runtime.sizing import BatchLimits

# A pass is padded to the next of these numbers of tokens. A larger one hides its own launches.
_GRAPH_TOKENS = (1, 2, 4, 8, *range(16, 128, 16), *range(128, 512, 32), *range(512, 1025, 64))
READOUT_ROWS = 512  # answered at once, which bounds the memory for logits


class _Graph(NamedTuple):
    shape: Shape
    replay: Callable[[], object]


class CudaRunner:
    """It starts with a cache of one page and no graphs: see `allocate` and `capture`.

    Under Triton's interpreter it runs on a CPU too, with the same padding in place of graphs.
    """

    takes_drafts = True

    def __init__(
        self,
        model: Any,
        layers: Sequence[LayerAttention],
        forward: Forward,
        limits: BatchLimits,
        context_length: int,
    ) -> None:
        self.forward = forward
        self._layers, self._limits = layers, limits
        self._dtype, self._device = model.dtype, model.device
        self._known_tokens = len(model.get_input_embeddings().weight)
        self._context_length = context_length
        self._inputs = InputBuffer(
            layers, limits.tokens, limits.running, context_length, model.device
        )
        self._attention = PagedAttention(
            layers, self._inputs.most_parts, self._inputs.tile_tokens(limits.tokens), model.device
        )
        self._graphs: list[_Graph] = []
        self._graph_rows = torch.empty(0, device=model.device)  # where every graph leaves its rows
        self._rows = self.logits = self._graph_rows  # of the pass that is under way
        self.allocate(1)

    @property
    def graph_sizes(self) -> list[int]:
        return [graph.shape.tokens for graph in self._graphs]

    def allocate(self, pages: int) -> None:
        assert not self._graphs, "a graph holds the cache's address"
        self.page_count = pages
        self.kv = PagedKV(self._layers, pages, self._dtype, self._device)

    def rehearse(self, tokens: int, rows: int) -> torch.Tensor:
        """Runs a pass of nothing but padding, which builds its kernels and takes its memory."""
        shape = Shape(tokens, rows, self._inputs.most_tiles(tokens))
        self._inputs.load(Batch([]), shape)
        return self._run(shape)

    def capture(self) -> None:
        """Raises, and leaves the runner without graphs, if a pass waits for the device."""
        largest = min(self._limits.tokens, _GRAPH_TOKENS[-1])
        sizes = [*(size for size in _GRAPH_TOKENS if size < largest), largest]
        most_rows = self.forward.graph_rows
        self._graph_rows = self.rehearse(largest, min(largest, most_rows)).clone()
        pool = torch.cuda.graph_pool_handle() if self._device.type == "cuda" else None
        # The largest goes first, so that the others fit in the memory that it leaves in the pool.
        graphs = [self._capture(size, min(size, most_rows), pool) for size in reversed(sizes)]
        self._graphs = graphs[::-1]

    def reserve(self, pages: int) -> None:
        """A GPU's memory is there from the start."""

    def copy_page(self, source: int, target: int) -> None:
        self.kv.copy_page(source, target)

    def known_length(self, span: Span) -> int:
        return span.start

    def keep_states(self, span: Span, states: dict[StateKey, torch.Tensor]) -> None:
        assert not states

    @torch.no_grad()
    def start(self, batch: Batch) -> None:
        # The device would answer a bad index by refusing all further work.
        if not 0 <= batch.tokens.min() <= batch.tokens.max() < self._known_tokens:
            raise IndexError("a token is not in the model's embedding")
        if batch.positions.max() >= self._context_length:
            raise IndexError("a position is past the context's length")
        tokens, rows = len(batch.tokens), len(batch.wanted)
        index = bisect.bisect_left(self._graphs, tokens, key=lambda graph: graph.shape.tokens)
        with torch.cuda.device_of(self._rows):
            if index < len(self._graphs) and rows <= self._graphs[index].shape.rows:
                shape, replay = self._graphs[index]
                self._inputs.load(batch, shape)
                replay()
                self._rows = self._graph_rows[:rows]
            else:
                shape = Shape(tokens, max(rows, 1), self._inputs.most_tiles(tokens))
                self._inputs.load(batch, shape)
                self._rows = self._run(shape)[:rows]
            # Queued at once, so that the device has work for as long as possible.
            self.logits = self.forward.head(self._rows[:READOUT_ROWS])

    @torch.no_grad()
    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        readouts: list[Readout] = []
        with torch.cuda.device_of(self._rows):
            for first in range(0, len(queries), READOUT_ROWS):
                part = slice(first, first + READOUT_ROWS)
                logits = self.forward.head(self._rows[part]) if first else self.logits
                readouts += read_out(logits.contiguous(), queries[part])
            if not queries and self._rows.is_cuda:
                # Or all of a long prompt would be queued ahead of whoever comes next.
                torch.cuda.current_stream().synchronize()
        return readouts

    def _run(self, shape: Shape) -> torch.Tensor:
        return self.forward.body(self._inputs.views(shape), self.kv, self._attention)

    def _capture(self, tokens: int, rows: int, pool: Any) -> _Graph:
        shape = Shape(tokens, rows, self._inputs.most_tiles(tokens))
        if pool is None:
            return _Graph(shape, lambda: self._graph_rows[:rows].copy_(self._run(shape)))
        with _refusing_waits():  # here it is an ordinary error, and in a capture it is not
            self.rehearse(tokens, rows)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            self._graph_rows[:rows].copy_(self._run(shape))
        return _Graph(shape, graph.replay)


@contextmanager
def _refusing_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that it does not catch every wait
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
