"""Picks one sequence's next token from its logits."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from handrail.matching.bitmask import apply_bitmask
from handrail.runtime.messages import Logprob
from handrail.sampling import SamplingParams

_GREEDY_BELOW = 1e-5
_BLOCK = 256


class Sampler:
    """Applies, in order: penalties, biases, temperature, min_p, top_k and top_p.

    Each token of the reply uses up one random number, chosen or not, so that a reply resumed
    from its tokens goes on as it would have.
    """

    def __init__(self, params: SamplingParams, prompt: Sequence[int], index: int) -> None:
        self._params = params
        self._greedy = params.temperature < _GREEDY_BELOW or params.top_k == 1
        seed = None if params.seed is None else (params.seed % (1 << 64), index)
        self._random = np.random.default_rng(seed)
        self._draw = self._random.random()
        self._biased = np.fromiter(params.logit_bias, np.intp)
        self._biases = np.fromiter(params.logit_bias.values(), np.float32)
        self._seen = set(prompt) if params.repetition_penalty != 1 else set()
        self._counts: Counter[int] = Counter()

    def observe(self, token: int) -> None:
        self._draw = self._random.random()
        self._seen.add(token)
        self._counts[token] += 1

    def choose(self, logits: np.ndarray, mask: np.ndarray | None = None, wide: bool = False) -> int:
        """Changes `logits`. A token at minus infinity, or outside `mask`, is never chosen.

        A `wide` mask seldom forbids the best token, so a greedy choice applies it only then.
        """
        deferred = mask if wide and self._greedy else None
        if mask is not None and deferred is None:
            apply_bitmask(logits, mask)
        self._adjust(logits)
        best = int(logits.argmax())
        if deferred is not None and not deferred.item(best >> 5) >> (best & 31) & 1:
            apply_bitmask(logits, deferred)
            best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise FloatingPointError("the model's logits are not finite")
        if self._greedy:
            return best
        logits -= logits[best]
        logits /= self._params.temperature
        weights = np.exp(logits, out=logits)
        ids = self._candidates(weights)
        return (
            _pick(weights, self._draw) if ids is None else int(ids[_pick(weights[ids], self._draw)])
        )

    def _adjust(self, logits: np.ndarray) -> None:
        params = self._params
        if (penalty := params.repetition_penalty) != 1:
            ids = np.fromiter(self._seen, np.intp)
            seen = logits[ids]
            logits[ids] = np.where(seen > 0, seen / penalty, seen * penalty)
        if params.presence_penalty or params.frequency_penalty:
            ids = np.fromiter(self._counts, np.intp)
            counts = np.fromiter(self._counts.values(), np.float32)
            logits[ids] -= params.presence_penalty + params.frequency_penalty * counts
        if len(self._biased):
            logits[self._biased] += self._biases

    def _candidates(self, weights: np.ndarray) -> np.ndarray | None:
        """The ids that pass the filters, or None for all. The best token's weight is 1."""
        params = self._params
        if not params.min_p and params.top_k <= 0 and params.top_p == 1:
            return None
        ids = np.flatnonzero(weights >= max(params.min_p, 1e-30))
        if 0 < params.top_k < len(ids):
            ids = np.sort(ids[np.argpartition(weights[ids], -params.top_k)[-params.top_k :]])
        if params.top_p < 1:
            kept = weights[ids]
            total = kept.sum(dtype=np.float64)
            # Tokens below this weigh less than the tail even all together, so need no sorting.
            ids = ids[kept >= min(1.0, total * (1 - params.top_p) / len(ids))]
            ids = ids[np.argsort(-weights[ids], kind="stable")]
            mass = np.cumsum(weights[ids], dtype=np.float64)
            ids = ids[: np.searchsorted(mass, params.top_p * total) + 1]
        return ids


def _pick(weights: np.ndarray, draw: float) -> int:
    """Inverts the distribution in two levels, since a running sum is the slow part."""
    block, draw = _locate(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), draw)
    return block * _BLOCK + _locate(weights[block * _BLOCK : (block + 1) * _BLOCK], draw)[0]


def _locate(weights: np.ndarray, draw: float) -> tuple[int, float]:
    """The entry in which the fraction `draw` of the total falls, and how far into it."""
    mass = np.cumsum(weights, dtype=np.float64)
    target = min(max(draw, 0), 1 - 1e-12) * mass[-1]
    index = int(np.searchsorted(mass, target, side="right"))
    return index, 1 - (mass[index] - target) / float(weights[index])


def score(logits: np.ndarray, token: int, alternatives: int) -> Logprob:
    """The log-probability of `token`, and of the likeliest tokens."""
    best = logits.max()
    offset = float(best) + float(np.log(np.exp(logits - best).sum(dtype=np.float64)))
    if not np.isfinite(offset):
        raise FloatingPointError("the model's logits are not finite")
    top = []
    if count := min(alternatives, len(logits)):
        ids = np.argpartition(logits, -count)[-count:].tolist()
        top = sorted(((i, float(logits[i]) - offset) for i in ids), key=lambda p: (-p[1], p[0]))
    return Logprob(token, float(logits[token]) - offset, top)
