"""Proves at start-up that a GPU runner, with each of its graphs, computes what the model does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from handrail.runtime.cache.pages import PAGE_SIZE, pages_for
from handrail.runtime.runners import attention
from handrail.runtime.runners.cuda.inputs import SHORTEST_PART
from handrail.runtime.runners.cuda.runner import CudaRunner
from handrail.runtime.runners.interface import Batch, Draw, Query, Readout, Span
from handrail.runtime.runners.readout import read_out
from handrail.runtime.runners.stateful import own_pass
from handrail.runtime.sizing import BatchLimits

_TEXT_LENGTH = 2 * SHORTEST_PART + 40  # long enough for attention to be split
_ROWS = 8  # compared at the end of each span
# The mean error of a pass's logits, as a share of their standard deviation.
_EXACT_TOLERANCE = 0.005
_HALF_TOLERANCE = 0.2


class Disagreement(Exception):
    """The runner's result is not the model's."""


class Reference:
    """A random text, with the logits that the model's own attention gives it."""

    def __init__(self, model: Any, context_length: int) -> None:
        size, length = len(model.get_input_embeddings().weight), min(_TEXT_LENGTH, context_length)
        self._tokens = np.random.default_rng(0).integers(size, size=length).tolist()
        self._tolerance = _EXACT_TOLERANCE if model.dtype == torch.float32 else _HALF_TOLERANCE
        attention.plug_in(model, "eager")
        try:
            self._logits, _ = own_pass(model, self._tokens, None, length, "none")
        finally:
            attention.plug_in(model, attention.NAME)

    def check(self, runner: CudaRunner, limits: BatchLimits) -> None:
        """Reads the text as a prompt. Then, in a pass of each size, its last token goes beside
        a new sequence with the text's beginning. Raises `Disagreement`."""
        share = min(pages_for(len(self._tokens)), runner.page_count // 2)
        length = min(len(self._tokens), share * PAGE_SIZE)
        pages = list(range(2 * share))
        first, second = pages[::-2], pages[::2]
        for start in range(0, length, limits.tokens):
            self._compare(runner, [self._span(start, min(length, start + limits.tokens), first)])
        sizes = runner.graph_sizes or [1]
        for size in sorted({*sizes, min(sizes[-1] + 1, limits.tokens)}):
            spans = [self._span(length - 1, length, first)]
            # Sequences that share pages write the same keys to them.
            counts = [min(length, size - at) for at in range(1, size, length)]
            spans += [self._span(0, count, second) for count in counts[: limits.running - 1]]
            self._compare(runner, spans)
        tail = self._span(length - min(length, limits.tokens, 3), length, first)
        for is_adjusted in (False, True):
            _check_readout(runner, tail, is_adjusted)

    def _span(self, start: int, end: int, pages: list[int]) -> Span:
        return Span(self._tokens[start:end], start, pages, min(_ROWS, end - start))

    def _compare(self, runner: CudaRunner, spans: Sequence[Span]) -> None:
        batch = Batch(spans)
        runner.start(batch)
        expected = self._logits[batch.positions[batch.wanted].tolist()].float()
        known = expected.isfinite().all(0)
        expected, found = expected[:, known], runner.logits.float()[:, known]
        error = float(((found - expected).std(1) / expected.std(1).clamp(min=1e-6)).mean())
        if not error <= self._tolerance:
            size = len(batch.tokens)
            raise Disagreement(f"its logits are off by {error:.1%} in a pass of {size} tokens")


def _check_readout(runner: CudaRunner, span: Span, is_adjusted: bool) -> None:
    """Compares the device's answers with the host's, which also builds every sampling kernel.

    The mask is sparse, so that a draw is unlikely to fall within rounding of a token's edge.
    """
    width, random = runner.logits.shape[1], np.random.default_rng(0)
    ids = random.choice(width, min(width, 48), replace=False)
    allowed = np.isin(np.arange(width + -width % 32), ids)
    mask = np.packbits(allowed, bitorder="little").view(np.int32)
    draw = Draw(temperature=0.8, uniform=0.61)
    if is_adjusted:
        biases = random.random(len(ids), np.float32)
        draw = draw._replace(
            top_k=20, repetition_penalty=1.3, repeated=ids[::2], biased=ids, biases=biases
        )
    queries = [
        Query(mask, draw._replace(top_p=0.8), "mask", scored=ids[:3].tolist(), top=3),
        Query(mask, draw._replace(temperature=0), "model", top=1),
        Query(mask, draw._replace(min_p=0.01)),
    ][: span.wanted]
    runner.start(Batch([span]))
    on_host = map(read_out, runner.logits.to("cpu", torch.float32, copy=True).numpy(), queries)
    for found, expected in zip(runner.sample(queries), on_host, strict=True):
        if found.token != expected.token or not _has_same_scores(found, expected):
            raise Disagreement("its sampling differs from the host's")


def _has_same_scores(found: Readout, expected: Readout) -> bool:
    first, second = (
        [x.logprob, *x.scores, *(pair[1] for pair in x.top)] for x in (found, expected)
    )
    return len(first) == len(second) and np.allclose(first, second, atol=1e-3, equal_nan=True)
