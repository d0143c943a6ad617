"""One forward pass, as the integers that every runner takes."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from handrail.runtime.cache.pages import PAGE_SIZE


class Span(NamedTuple):
    """New tokens of one sequence. The logits after the last `wanted` of them are computed."""

    tokens: list[int]
    start: int
    pages: list[int]
    wanted: int


class Batch:
    """Spans packed end to end, so that prompts and replies share one pass over the weights."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        tokens: list[int] = []
        positions: list[int] = []
        slots: list[int] = []
        wanted: list[int] = []
        for span in spans:
            places = range(span.start, span.start + len(span.tokens))
            tokens += span.tokens
            positions += places
            slots += [span.pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE for at in places]
            wanted += range(len(tokens) - span.wanted, len(tokens))
        self.tokens = np.array(tokens, np.int32)
        self.positions = np.array(positions, np.int32)
        self.slots = np.array(slots, np.int32)
        self.wanted = np.array(wanted, np.int32)


class Runner(Protocol):
    """A model and its KV cache."""

    page_count: int

    def reserve(self, pages: int) -> None:
        """Touches the first `pages` pages, so that no request waits for the system to map them."""
        ...

    def copy_page(self, source: int, target: int) -> None: ...

    def forward(self, batch: Batch, masks: np.ndarray | None) -> Sequence[np.ndarray]:
        """The float32 logits of each wanted row, good until the next call.

        `masks` has a row for each. A logit that it does not allow may hold any value.
        """
        ...
