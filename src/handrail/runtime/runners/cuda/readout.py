"""Answers queries from logits on the device. A few numbers a row come back, and no logits.

All that is done before the first wait for the device overlaps the forward pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from handrail.matching.bitmask_devices import upload
from handrail.matching.bitmask_triton import apply_with_triton
from handrail.runtime.runners.cuda import sampling_kernels
from handrail.runtime.runners.interface import Draw, Query, Readout
from handrail.runtime.runners.readout import SPOILT

_NO_DRAW = Draw()


def read_out(logits: torch.Tensor, queries: Sequence[Query]) -> list[Readout]:
    """What `runners.readout.read_out` gives for each row. It may change `logits`."""
    masks, mask_rows = _upload_masks(queries, logits)
    settings = upload(np.array(list(map(_settings, queries, mask_rows)), np.float32), logits.device)
    results = sampling_kernels.answer(logits, _adjusted(logits, queries), masks, settings)
    scored = {row: x.scored for row, x in enumerate(queries) if x.scale and len(x.scored)}
    ranked = [row for row, x in enumerate(queries) if x.scale and x.top > 1]
    for_scores: dict[int, np.ndarray] = {}
    for_top: dict[int, list[tuple[int, float]]] = {}
    if scored or ranked:
        _mask_scales(logits, queries, masks, mask_rows)
        for_scores, for_top = _gather(logits, scored), _rank(logits, queries, ranked)

    readouts = []
    for row, (token, logprob, likeliest, peak, spread) in enumerate(results.tolist()):
        query = queries[row]
        if math.isnan(logprob):
            readouts.append(SPOILT)
        elif query.scale is None:
            readouts.append(Readout(int(token)))
        else:
            top = [(int(likeliest), -spread)] if query.top else []
            if row in for_top:
                top = [(token_id, logit - peak - spread) for token_id, logit in for_top[row]]
            scores = (for_scores[row] - peak - spread).tolist() if row in for_scores else []
            readouts.append(Readout(int(token), logprob, scores, top))
    return readouts


def _settings(query: Query, mask_row: int) -> tuple[float, ...]:
    draw, scale = query.draw or _NO_DRAW, sampling_kernels.SCALES[query.scale]
    filters = draw.temperature, draw.min_p, draw.top_k, draw.top_p
    return mask_row, scale, query.draw is not None, *filters, draw.uniform


def _upload_masks(queries: Sequence[Query], logits: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
    """The distinct masks, and the row among them of each query's, which is -1 if it has none."""
    distinct = {id(query.mask): query.mask for query in queries if query.mask is not None}
    words = (logits.shape[1] + 31) // 32
    staged = torch.empty(len(distinct) or 1, words, dtype=torch.int32, pin_memory=logits.is_cuda)
    array, rows = staged.numpy(), {}
    for row, (key, mask) in enumerate(distinct.items()):
        array[row], rows[key] = mask[:words], row
    mask_rows = [rows.get(id(query.mask), -1) for query in queries]
    return staged.to(logits.device, non_blocking=True), mask_rows


def _adjusted(logits: torch.Tensor, queries: Sequence[Query]) -> torch.Tensor | None:
    """A float32 copy with the penalties and biases applied, or None if there are none."""
    draws = {row: query.draw for row, query in enumerate(queries) if query.draw}
    repeated = {row: draw.repeated for row, draw in draws.items() if draw.repeated is not None}
    biased = {row: draw.biased for row, draw in draws.items() if draw.biased is not None}
    if not (repeated or biased):
        return None
    adjusted = logits.to(torch.float32, copy=True)
    flat = adjusted.view(-1)
    if repeated:
        each = np.array([draws[row].repetition_penalty for row in repeated], np.float32)
        penalties = upload(each.repeat([len(ids) for ids in repeated.values()]), logits.device)
        cells = _cells(logits, repeated)
        seen = flat.index_select(0, cells)
        flat.index_copy_(0, cells, torch.where(seen > 0, seen / penalties, seen * penalties))
    if biased:
        biases = np.concatenate([np.asarray(draws[row].biases, np.float32) for row in biased])
        flat.index_add_(0, _cells(logits, biased), upload(biases, logits.device))
    return adjusted


def _cells(logits: torch.Tensor, ids_by_row: dict[int, Any]) -> torch.Tensor:
    """Indices into the flattened logits. One out of range would cost the process its device."""
    width, lists = logits.shape[1], ids_by_row.values()
    ids = np.concatenate([np.asarray(ids, np.int64) for ids in lists])
    if len(ids) and not 0 <= ids.min() <= ids.max() < width:
        raise IndexError(f"a query names a token outside the model's {width} logits")
    rows = np.fromiter(ids_by_row, np.int64).repeat([len(ids) for ids in lists])
    return upload(rows * width + ids, logits.device)


def _mask_scales(
    logits: torch.Tensor, queries: Sequence[Query], masks: torch.Tensor, mask_rows: list[int]
) -> None:
    """Applies its mask to each row whose scores are on the mask's scale."""
    rows = [
        row for row, query in enumerate(queries) if query.scale == "mask" and mask_rows[row] >= 0
    ]
    if rows:
        each_rows = masks.index_select(0, upload(np.maximum(mask_rows, 0), logits.device))
        apply_with_triton(logits, each_rows, upload(np.array(rows), logits.device))


def _gather(logits: torch.Tensor, scored: dict[int, Any]) -> dict[int, np.ndarray]:
    if not scored:
        return {}
    values = logits.view(-1).index_select(0, _cells(logits, scored)).float().cpu().numpy()
    ends = np.cumsum([len(ids) for ids in scored.values()])
    return dict(zip(scored, np.split(values, ends[:-1]), strict=True))


def _rank(
    logits: torch.Tensor, queries: Sequence[Query], rows: list[int]
) -> dict[int, list[tuple[int, float]]]:
    """The ids and the logits of each row's likeliest tokens."""
    if not rows:
        return {}
    most = min(max(queries[row].top for row in rows), logits.shape[1])
    found = logits.index_select(0, upload(np.array(rows), logits.device)).topk(most)
    ranks = {}
    for row, ids, values in zip(rows, found.indices.tolist(), found.values.tolist(), strict=True):
        pairs = [pair for pair in zip(ids, values, strict=True) if pair[1] > -math.inf]
        ranks[row] = sorted(pairs, key=lambda pair: (-pair[1], pair[0]))[: queries[row].top]
    return ranks
