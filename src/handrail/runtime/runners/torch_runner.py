"""Runs transformers' decoder classes, on any device, over the paged cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from handrail.runtime.cache.pages import PAGE_SIZE
from handrail.runtime.runners.attention import PagedKV, PagedPass
from handrail.runtime.runners.interface import Batch, Query, Readout, Span
from handrail.runtime.runners.layout import Layout, packed_logits
from handrail.runtime.runners.readout import read_out

_REPLAY_TOKENS = 256  # in one call of the model


class TorchRunner:
    """For models whose only memory is keys and values: all the spans of a pass share one row."""

    def __init__(self, model: Any, layout: Layout, page_count: int) -> None:
        self.page_count = page_count
        self._model = model
        self._layout = layout
        self._kv = PagedKV(layout.layers, page_count, model.dtype, model.device)
        self._logits = torch.empty(0)

    def reserve(self, pages: int) -> None:
        self._kv.reserve(pages)

    def copy_page(self, source: int, target: int) -> None:
        self._kv.copy_page(source, target)

    @torch.no_grad()
    def start(self, batch: Batch) -> None:
        self._logits = self._forward(batch)

    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        return list(map(read_out, self._logits.float().cpu().numpy(), queries))

    def _forward(self, batch: Batch) -> torch.Tensor:
        return self._packed_pass(batch, self._kv)

    def _packed_pass(self, batch: Batch, kv: PagedKV) -> torch.Tensor:
        tokens, positions, wanted = map(self._tensor, (batch.tokens, batch.positions, batch.wanted))
        paged = PagedPass(batch, kv)
        return packed_logits(self._model, self._layout, tokens, positions, wanted, paged)

    def _tensor(self, integers: Any) -> torch.Tensor:
        return torch.as_tensor(integers, dtype=torch.long, device=self._model.device)


class ReplayingRunner(TorchRunner):
    """The base of the runners that may have to compute a sequence's earlier tokens again.

    The scheduler takes a page to hold all that its tokens need. For these models it may not, so
    each page also records its token ids, and what is missing is replayed from them. The scheduler
    can then share prefixes, preempt, fork and rewind as for any other model.
    """

    def __init__(self, model: Any, layout: Layout, page_count: int) -> None:
        super().__init__(model, layout, page_count)
        self._tokens = np.zeros((page_count, PAGE_SIZE), np.int32)

    def copy_page(self, source: int, target: int) -> None:
        super().copy_page(source, target)
        self._tokens[target] = self._tokens[source]

    def start(self, batch: Batch) -> None:
        self._tokens.reshape(-1)[batch.slots] = batch.tokens
        super().start(batch)

    def _history(self, span: Span) -> np.ndarray:
        """The sequence's tokens, up to the end of `span`."""
        return self._tokens[span.pages].reshape(-1)[: span.start + len(span.tokens)]

    def _replays(self, span: Span, start: int) -> list[Span]:
        """The tokens from `start` up to `span`, in parts."""
        tokens = self._history(span)[: span.start].tolist()
        firsts = range(start, span.start, _REPLAY_TOKENS)
        return [Span(tokens[at : at + _REPLAY_TOKENS], at, span.pages, 0) for at in firsts]
