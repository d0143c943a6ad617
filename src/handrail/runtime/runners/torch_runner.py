"""Runs transformers' decoder classes, on any device, over the paged cache."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from handrail.runtime.runners.attention import PagedKV, PagedPass
from handrail.runtime.runners.interface import Batch, Query, Readout, Span
from handrail.runtime.runners.layout import Layout, StateKey, packed_logits
from handrail.runtime.runners.readout import read_out

_REPLAY_TOKENS = 256  # in one call of the model


class TorchRunner:
    """For models whose only memory is keys and values: all the spans of a pass share one row."""

    takes_drafts = True

    def __init__(self, model: Any, layout: Layout, page_count: int) -> None:
        self.page_count = page_count
        self._model = model
        self._layout = layout
        self.kv = PagedKV(layout.layers, page_count, model.dtype, model.device)
        self._logits = torch.empty(0)

    def reserve(self, pages: int) -> None:
        self.kv.reserve(pages)

    def copy_page(self, source: int, target: int) -> None:
        self.kv.copy_page(source, target)

    @torch.no_grad()
    def start(self, batch: Batch) -> None:
        self._logits = self._forward(batch)

    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        return list(map(read_out, self._logits.float().cpu().numpy(), queries))

    def known_length(self, span: Span) -> int:
        return span.start

    def keep_states(self, span: Span, states: dict[StateKey, torch.Tensor]) -> None:
        assert not states

    def _forward(self, batch: Batch) -> torch.Tensor:
        return self._packed_pass(batch, self.kv)

    def _packed_pass(self, batch: Batch, kv: PagedKV) -> torch.Tensor:
        tokens, wanted = self._tensor(batch.tokens), self._tensor(batch.wanted)
        positions = self._tensor(batch.shifted_positions())
        paged = PagedPass(batch, kv)
        return packed_logits(self._model, self._layout, tokens, positions, wanted, paged)

    def _tensor(self, integers: Any) -> torch.Tensor:
        return torch.as_tensor(integers, dtype=torch.long, device=self._model.device)


def history(span: Span) -> np.ndarray:
    """The sequence's tokens, up to the end of `span`."""
    return np.array(span.history[: span.start + len(span.tokens)], np.int32)


def replays(span: Span, start: int) -> list[Span]:
    """The sequence's tokens from `start` up to `span`, in parts.

    The scheduler takes a page to hold all that its tokens need. For some models it does not, and
    their runners compute what is missing again. So the scheduler can share prefixes, preempt, fork
    and rewind as for any other model.
    """
    cuts = [*range(start, span.start, _REPLAY_TOKENS), span.start]
    return [
        span._replace(tokens=list(span.history[first:last]), start=first, wanted=0)
        for first, last in pairwise(cuts)
    ]
