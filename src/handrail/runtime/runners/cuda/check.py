"""Proves at start-up that a GPU runner, with each of its graphs, computes what the model does."""

from collections.abc import Callable, Sequence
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
# The mean error of a span's logits, as a share of their standard deviation.
_EXACT_TOLERANCE = 0.005
_HALF_TOLERANCE = 0.2

_GREEDY_ROWS, _SAMPLED_ROWS = 128, 1024  # a fault in one draw of 50 escapes once in 10^9 starts
_ROWS_AT_ONCE = 64
_LIKELY = 48  # tokens of a made-up row, which hold nearly all of its probability
_ROUNDING = 1e-4  # of a share of the probability
_FILTERS: tuple[dict[str, Any], ...] = (
    {},
    {"top_p": 0.9},
    {"top_k": 12},
    {"min_p": 0.05},
    {},
    {"top_k": 20, "top_p": 0.8},
)

Answerer = Callable[[torch.Tensor, Sequence[Query]], list[Readout]]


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

    def _span(self, start: int, end: int, pages: list[int]) -> Span:
        return Span(self._tokens[start:end], start, pages, min(_ROWS, end - start))

    def _compare(self, runner: CudaRunner, spans: Sequence[Span]) -> None:
        batch = Batch(spans)
        runner.start(batch)
        expected = self._logits[batch.positions[batch.wanted].tolist()].float()
        known = expected.isfinite().all(0)
        expected, found = expected[:, known], runner.logits.float()[:, known]
        errors = (found - expected).std(1) / expected.std(1).clamp(min=1e-6)
        # By span, or a fault in the one token with a long context would be averaged away.
        means = [part.mean() for part in errors.split([span.wanted for span in spans])]
        error = float(torch.stack(means).max())
        if not error <= self._tolerance:
            size = len(batch.tokens)
            raise Disagreement(f"its logits are off by {error:.1%} in a pass of {size} tokens")


def check_readout(answer: Answerer, like: torch.Tensor, is_greedy: bool) -> None:
    """Compares the device's answers with the host's. Raises `Disagreement`.

    The rows are made up, with the width, type and device of `like`, so that the very kernels that
    will serve are built and tried. They are many, since a fault in a parallel sum may show in only
    a few draws. Every other batch has penalties and biases, which take kernels of their own.
    """
    random, count = np.random.default_rng(0), _GREEDY_ROWS if is_greedy else _SAMPLED_ROWS
    width, at_once = like.shape[1], min(_ROWS_AT_ONCE, count // 2)
    unlikely = random.standard_normal(width, np.float32) - np.log(width, dtype=np.float32) - 6
    for batch in range(count // at_once):
        rows = np.tile(unlikely, (at_once, 1))
        queries = [
            _made_up_query(random, row, number, is_greedy, is_adjusted=batch % 2 == 1)
            for number, row in enumerate(rows, batch * at_once)
        ]
        logits = torch.from_numpy(rows).to(like.dtype)
        answers = answer(logits.to(like.device, copy=True), queries)
        for row, query, found in zip(logits.float().numpy(), queries, answers, strict=True):
            expected = read_out(row.copy(), query)
            is_same = found.token == expected.token and _has_same_scores(found, expected)
            if not is_same and (is_greedy or not _is_on_an_edge(row, query)):
                raise Disagreement("the device's choice of a token differs from the host's")


def _made_up_query(
    random: np.random.Generator, row: np.ndarray, number: int, is_greedy: bool, is_adjusted: bool
) -> Query:
    """Raises some tokens of `row`, all over its width, and asks about them in one of many ways."""
    width, filters = len(row), _FILTERS[number % len(_FILTERS)]
    ids = random.choice(width, min(width, _LIKELY), replace=False)
    levels = -np.arange(len(ids)) / 16  # exact at half width
    # Equal logits are common at half width. Where top-k cuts among them, the host takes any.
    row[ids] = np.round(levels) if "top_k" not in filters and random.integers(2) else levels
    allowed = random.random(width + -width % 32, np.float32) < random.choice([0, 0.5])
    allowed[ids], allowed[ids[::3]] = True, False
    mask = np.packbits(allowed, bitorder="little").view(np.int32) if random.integers(3) else None
    draw = Draw() if is_greedy else Draw(random.uniform(0.5, 1), uniform=random.random(), **filters)
    if is_adjusted:
        biases = random.random(len(ids), np.float32)
        draw = draw._replace(repetition_penalty=1.3, repeated=ids[::2], biased=ids, biases=biases)
    if random.integers(2):
        return Query(mask, draw)
    top = int(random.choice([1, 3]))
    return Query(mask, draw, "mask" if random.integers(2) else "model", ids[:3].tolist(), top)


def _is_on_an_edge(row: np.ndarray, query: Query) -> bool:
    """Whether rounding could change which token is drawn."""
    draw, tokens = query.draw or Draw(), set()
    for shift in (-_ROUNDING, _ROUNDING):
        top_p = draw.top_p + shift if draw.top_p < 1 else 1.0
        near = draw._replace(
            uniform=draw.uniform + shift, top_p=top_p, min_p=draw.min_p * (1 + shift)
        )
        tokens.add(read_out(row.copy(), Query(query.mask, near)).token)
    return len(tokens) > 1


def _has_same_scores(found: Readout, expected: Readout) -> bool:
    first, second = (
        [x.logprob, *x.scores, *(pair[1] for pair in x.top)] for x in (found, expected)
    )
    return len(first) == len(second) and np.allclose(first, second, atol=1e-3, equal_nan=True)
