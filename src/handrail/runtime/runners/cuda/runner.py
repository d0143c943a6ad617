"""The runner for a GPU: a pass is one copy of its inputs and one replay of a CUDA graph."""

import bisect
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from handrail.runtime.runners import readout as host
from handrail.runtime.runners.attention import PagedKV
from handrail.runtime.runners.cuda.attention import PagedAttention
from handrail.runtime.runners.cuda.forward import forward
from handrail.runtime.runners.cuda.inputs import InputBuffer, Shape
from handrail.runtime.runners.cuda.readout import read_out
from handrail.runtime.runners.interface import Batch, Query, Readout, Span
from handrail.runtime.runners.layout import Layout, StateKey
from handrail.runtime.sizing import BatchLimits

# A pass is padded to the next of these numbers of tokens. A larger one hides its own launches.
_GRAPH_TOKENS = (1, 2, 4, 8, *range(16, 128, 16), *range(128, 512, 32), *range(512, 1025, 64))
_GRAPH_ROWS = 256  # of logits, at most: a graph's padding rows go through the output layer too
READOUT_ROWS = 512  # answered at once, which bounds the memory for their float32 copies


class _Graph(NamedTuple):
    shape: Shape
    replay: Callable[[], object]


class CudaRunner:
    """It starts with a cache of one page and no graphs: see `allocate` and `capture`.

    Under Triton's interpreter it runs on a CPU too, with the same padding in place of graphs.
    """

    takes_drafts = True

    def __init__(
        self, model: Any, layout: Layout, limits: BatchLimits, context_length: int
    ) -> None:
        self.draws_on_device = True  # if not, rows with a temperature are answered on the host
        self._model, self._layout, self._limits = model, layout, limits
        layers = layout.layers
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
        self.logits = self._graph_rows  # of the pass that is under way
        self.allocate(1)

    @property
    def graph_sizes(self) -> list[int]:
        return [graph.shape.tokens for graph in self._graphs]

    def allocate(self, pages: int) -> None:
        assert not self._graphs, "a graph holds the cache's address"
        self.page_count = pages
        self.kv = PagedKV(self._layout.layers, pages, self._dtype, self._device)

    def rehearse(self, tokens: int, rows: int) -> torch.Tensor:
        """Runs a pass of nothing but padding, which builds its kernels and takes its memory."""
        shape = Shape(tokens, rows, self._inputs.most_tiles(tokens))
        self._inputs.load(Batch([]), shape)
        return self._run(shape)

    def capture(self) -> None:
        """Raises, and leaves the runner without graphs, if a pass waits for the device."""
        largest = min(self._limits.tokens, _GRAPH_TOKENS[-1])
        sizes = [*(size for size in _GRAPH_TOKENS if size < largest), largest]
        self._graph_rows = self.rehearse(largest, min(largest, _GRAPH_ROWS)).clone()
        pool = torch.cuda.graph_pool_handle() if self._device.type == "cuda" else None
        # The largest goes first, so that the others fit in the memory that it leaves in the pool.
        graphs = [self._capture(size, min(size, _GRAPH_ROWS), pool) for size in reversed(sizes)]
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
        with torch.cuda.device_of(self.logits):
            if index < len(self._graphs) and rows <= self._graphs[index].shape.rows:
                shape, replay = self._graphs[index]
                self._inputs.load(batch, shape)
                replay()
                self.logits = self._graph_rows[:rows]
            else:
                shape = Shape(tokens, max(rows, 1), self._inputs.most_tiles(tokens))
                self._inputs.load(batch, shape)
                self.logits = self._run(shape)[:rows]

    @torch.no_grad()
    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        readouts: list[Readout] = []
        with torch.cuda.device_of(self.logits):
            for first in range(0, len(queries), READOUT_ROWS):
                part = slice(first, first + READOUT_ROWS)
                readouts += self._read_out(self.logits[part].contiguous(), queries[part])
            if not queries and self.logits.is_cuda:
                # Or all of a long prompt would be queued ahead of whoever comes next.
                torch.cuda.current_stream().synchronize()
        return readouts

    def _read_out(self, logits: torch.Tensor, queries: Sequence[Query]) -> list[Readout]:
        sampled = [row for row, x in enumerate(queries) if x.draw and x.draw.temperature]
        if self.draws_on_device or not sampled:
            return read_out(logits, queries)
        copies = zip(sampled, logits[sampled].float().cpu().numpy(), strict=True)
        drawn = {row: host.read_out(copy, queries[row]) for row, copy in copies}
        rest = read_out(logits, [Query() if row in drawn else x for row, x in enumerate(queries)])
        return [drawn.get(row, readout) for row, readout in enumerate(rest)]

    def _run(self, shape: Shape) -> torch.Tensor:
        inputs = self._inputs.views(shape)
        return forward(self._model, self._layout, inputs, self.kv, self._attention)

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
