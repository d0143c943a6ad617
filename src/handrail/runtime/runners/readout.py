"""Answers a query from a row of logits in the host's memory."""

import math

import numpy as np

from handrail.matching.bitmask import apply_bitmask
from handrail.runtime.runners.interface import NO_TOKEN, Draw, Query, Readout

_BLOCK = 256
SPOILT = Readout(NO_TOKEN, math.nan)


def needed_logits(query: Query) -> np.ndarray | None:
    """The mask of the logits that the answer depends on, or None if that is nearly all of them."""
    mask = query.mask
    if mask is None or query.scale == "model" or 32 * np.count_nonzero(mask) > 31 * len(mask):
        return None
    return mask


def read_out(logits: np.ndarray, query: Query) -> Readout:
    """Changes `logits`, of which those outside `needed_logits` may hold any value."""
    mask, draw = query.mask, query.draw
    if query.scale is None:
        token = NO_TOKEN if draw is None else _choose(logits, mask, draw)
        return SPOILT if draw and token == NO_TOKEN else Readout(token)
    if query.scale == "mask" and mask is not None:
        apply_bitmask(logits, mask)
        mask = None
    best = int(logits.argmax())
    if not math.isfinite(logits[best]):
        return SPOILT
    shifted = logits - logits[best]
    offset = math.log(np.exp(shifted).sum())
    token, logprob = NO_TOKEN, 0.0
    if draw is not None:
        if (token := _choose(logits, mask, draw)) == NO_TOKEN:
            return SPOILT
        logprob = float(shifted[token]) - offset
    scores = (shifted[list(query.scored)] - offset).tolist() if query.scored else []
    count = min(query.top, len(logits))
    ids = np.argpartition(shifted, -count)[-count:].tolist() if count > 1 else [best][:count]
    top = [(i, float(shifted[i]) - offset) for i in ids if shifted[i] > -math.inf]
    return Readout(token, logprob, scores, sorted(top, key=lambda pair: (-pair[1], pair[0])))


def _choose(logits: np.ndarray, mask: np.ndarray | None, draw: Draw) -> int:
    if draw.repeated is not None:
        seen, penalty = logits[draw.repeated], draw.repetition_penalty
        logits[draw.repeated] = np.where(seen > 0, seen / penalty, seen * penalty)
    if draw.biased is not None:
        logits[draw.biased] += draw.biases
    # A greedy choice needs the mask only if that forbids the best token.
    best = int(logits.argmax())
    if mask is not None and (draw.temperature or not mask.item(best >> 5) >> (best & 31) & 1):
        apply_bitmask(logits, mask)
        best = int(logits.argmax())
    if not math.isfinite(logits[best]):
        return NO_TOKEN
    if not draw.temperature:
        return best
    logits -= logits[best]
    logits /= draw.temperature
    weights = np.exp(logits, out=logits)
    ids = _candidates(weights, draw)
    if ids is None:
        return _pick(weights, draw.uniform)
    return int(ids[_pick(weights[ids], draw.uniform)])


def _candidates(weights: np.ndarray, draw: Draw) -> np.ndarray | None:
    """The ids that pass the filters, or None for all. The best token's weight is 1."""
    if not draw.min_p and draw.top_k <= 0 and draw.top_p == 1:
        return None
    ids = np.flatnonzero(weights >= max(draw.min_p, 1e-30))
    if 0 < draw.top_k < len(ids):
        ids = np.sort(ids[np.argpartition(weights[ids], -draw.top_k)[-draw.top_k :]])
    if draw.top_p < 1:
        kept = weights[ids]
        total = kept.sum(dtype=np.float64)
        # Tokens below this weigh less than the tail even all together, so need no sorting.
        ids = ids[kept >= min(1.0, total * (1 - draw.top_p) / len(ids))]
        ids = ids[np.argsort(-weights[ids], kind="stable")]
        mass = np.cumsum(weights[ids], dtype=np.float64)
        ids = ids[: np.searchsorted(mass, draw.top_p * total) + 1]
    return ids


def _pick(weights: np.ndarray, uniform: float) -> int:
    """Inverts the distribution in two levels, since a running sum is the slow part."""
    block, uniform = _locate(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), uniform)
    return block * _BLOCK + _locate(weights[block * _BLOCK : (block + 1) * _BLOCK], uniform)[0]


def _locate(weights: np.ndarray, uniform: float) -> tuple[int, float]:
    """The entry in which the fraction `uniform` of the total falls, and how far into it."""
    mass = np.cumsum(weights, dtype=np.float64)
    target = min(max(uniform, 0), 1 - 1e-12) * mass[-1]
    index = int(np.searchsorted(mass, target, side="right"))
    return index, 1 - (mass[index] - target) / float(weights[index])
