# mypy: allow-untyped-defs
"""Masks, filters, draws and log-probabilities, as two Triton kernels.

`_survey` reads each row once, spread over the whole device, and finds the best of each block.
`_choose` takes a row to itself. It filters without sorting: it bisects for the *level* at which
the tokens, best first, reach a count or a mass. A token's level is the logarithm of its weight,
so the best token's is 0. Tokens of one level go in the order of their ids.
"""

import torch
import triton
import triton.language as tl

from handrail.runtime.runners.interface import NO_TOKEN

# A row's settings are floats, in this order. `mask` is a row of the masks, and -1 for none.
SETTINGS = ("mask", "scale", "draws", "temperature", "min_p", "top_k", "top_p", "uniform")
SCALES = {None: 0, "model": 1, "mask": 2}
# A row's results are floats too. The last three are on its scale: the likeliest token, its logit,
# and the logarithm of the sum of all weights. `logprob` is NaN if the row is spoilt.
RESULTS = ("token", "logprob", "likeliest", "peak", "spread")

_SETTINGS, _RESULTS = tl.constexpr(len(SETTINGS)), tl.constexpr(len(RESULTS))
_MASK_SCALE = tl.constexpr(SCALES["mask"])
_NO_TOKEN = tl.constexpr(NO_TOKEN)
_FINDINGS = tl.constexpr(5)  # of a block: a logit and an id for each of scale and draw, and a sum
_INFINITY = tl.constexpr(float("inf"))
_LEAST_WEIGHT = tl.constexpr(1e-30)
_BLOCK, _CHUNK = 4096, 16384
_CHUNK_BITS = tl.constexpr(_CHUNK.bit_length() - 1)


def answer(
    logits: torch.Tensor,
    adjusted: torch.Tensor | None,
    masks: torch.Tensor,
    settings: torch.Tensor,
) -> torch.Tensor:
    """`RESULTS` for each row. Draws are from `adjusted`, if given, and scores from `logits`."""
    rows, width = logits.shape
    block = max(32, min(_BLOCK, triton.next_power_of_2(width)))
    blocks = triton.cdiv(width, block)
    findings = settings.new_empty(rows, _FINDINGS.value, blocks)
    allowed = torch.empty_like(logits if adjusted is None else adjusted)
    results = settings.new_empty(rows, len(RESULTS))
    _survey[rows, blocks](
        logits, adjusted, masks, settings, allowed, findings, width, block, num_warps=8
    )
    _choose[rows,](
        logits,
        allowed,
        settings,
        findings,
        results,
        width,
        blocks,
        triton.next_power_of_2(blocks),
        min(_CHUNK, triton.next_power_of_2(width)),
        num_warps=16,
    )
    return results


@triton.jit
def _survey(
    logits, adjusted, masks, settings, allowed, findings, width: tl.constexpr, block: tl.constexpr
):
    """Also writes a sampled row to `allowed`, with minus infinity for what its mask forbids."""
    row, blocks = tl.program_id(0).to(tl.int64), tl.num_programs(1)
    setting = settings + row * _SETTINGS
    mask, scale = tl.load(setting).to(tl.int64), tl.load(setting + 1)
    draws, temperature = tl.load(setting + 2), tl.load(setting + 3)
    finding = findings + row * _FINDINGS * blocks + tl.program_id(1)
    word = (tl.program_id(1) * (block // 32) + tl.arange(0, block // 32))[:, None]
    bit = tl.arange(0, 32)[None, :]
    token = word * 32 + bit
    covered = tl.where(mask >= 0, width, 0)
    words = tl.load(masks + mask * ((width + 31) // 32) + word, word * 32 < covered, -1)
    is_allowed = (words >> bit & 1) == 1
    x = _load_logits(logits + row * width + token, token < width)
    if scale > 0:
        scaled = x
        if scale == _MASK_SCALE:
            scaled = tl.where(is_allowed, x, -_INFINITY)
        peak = _note_best(scaled, token, finding, blocks)
        weights = tl.where(scaled > -_INFINITY, tl.exp(scaled - peak), 0.0)
        tl.store(finding + 2 * blocks, tl.sum(weights))
    if draws > 0:
        if adjusted is not None:
            x = _load_logits(adjusted + row * width + token, token < width)
        x = tl.where(is_allowed, x, -_INFINITY)
        _note_best(x, token, finding + 3 * blocks, blocks)
        if temperature > 0:
            tl.store(allowed + row * width + token, x, token < width)


@triton.jit
def _load_logits(source, live):
    """NaN becomes infinity, which wins every maximum and so spoils its row."""
    x = tl.load(source, live, -_INFINITY).to(tl.float32)
    return tl.where(x == x, x, _INFINITY)


@triton.jit
def _note_best(x, token, finding, step):
    peak = tl.max(x)
    tl.store(finding, peak)
    tl.store(finding + step, tl.min(tl.where(x == peak, token, 1 << 30)).to(tl.float32))
    return peak


@triton.jit
def _best_of_blocks(finding, live, step):
    peaks = tl.load(finding, live, -_INFINITY)
    peak = tl.max(peaks)
    ids = tl.where(peaks == peak, tl.load(finding + step, live, _INFINITY), _INFINITY)
    return peaks, peak, tl.min(ids).to(tl.int32)


@triton.jit
def _choose(
    logits,
    allowed,
    settings,
    findings,
    results,
    width: tl.constexpr,
    blocks: tl.constexpr,
    padded_blocks: tl.constexpr,
    chunk: tl.constexpr,
):
    """Joins the findings of a row's blocks into its `RESULTS`, and draws its token."""
    row = tl.program_id(0).to(tl.int64)
    setting, result = settings + row * _SETTINGS, results + row * _RESULTS
    scale, draws, temperature = tl.load(setting + 1), tl.load(setting + 2), tl.load(setting + 3)
    block = tl.arange(0, padded_blocks)
    finding, live = findings + row * _FINDINGS * blocks + block, block < blocks
    token, logprob, is_sound = tl.full([], _NO_TOKEN, tl.int32), tl.zeros([], tl.float32), row >= 0
    if draws > 0:
        _, best, token = _best_of_blocks(finding + 3 * blocks, live, blocks)
        is_sound = tl.abs(best) < _INFINITY
        if is_sound & (temperature > 0):
            token = _draw((allowed + row * width, best, 1 / temperature), setting, width, chunk)
    if scale > 0:
        peaks, peak, likeliest = _best_of_blocks(finding, live, blocks)
        spread = tl.log(tl.sum(tl.load(finding + 2 * blocks, live, 0.0) * tl.exp(peaks - peak)))
        is_sound &= tl.abs(peak) < _INFINITY
        if is_sound & (draws > 0):
            logprob = tl.load(logits + row * width + token).to(tl.float32) - peak - spread
        tl.store(result + 2, likeliest.to(tl.float32))
        tl.store(result + 3, peak)
        tl.store(result + 4, spread)
    tl.store(result, tl.where(is_sound, token, _NO_TOKEN).to(tl.float32))
    tl.store(result + 1, tl.where(is_sound, logprob, float("nan")))


@triton.jit
def _draw(row, setting, width: tl.constexpr, chunk: tl.constexpr):
    """The tokens still in play are those above `floor`, and those at it up to the id `last`.

    As on the host, the uniform number runs over them by id, or best first under top-p.
    """
    min_p, top_k = tl.load(setting + 4), tl.load(setting + 5)
    top_p, uniform = tl.load(setting + 6), tl.load(setting + 7)
    floor, last = tl.log(tl.maximum(min_p, _LEAST_WEIGHT)), tl.full([], width, tl.int32)
    if top_k > 0:
        floor, last, mass = _cut(row, floor, top_k, True, width, chunk)
    else:
        _, mass, ties = _weigh(row, floor, width, chunk)
        mass += ties * tl.exp(floor)
    if top_p < 1:
        floor, last, mass = _cut(row, floor, top_p * mass, False, width, chunk)
        level, token, _mass = _cut(row, floor, uniform * mass, False, width, chunk)
        token = tl.where(level == floor, tl.minimum(token, last), token)
    else:
        token = _locate(row, floor, last, uniform * mass, False, width, chunk)
    return token


@triton.jit
def _levels(row, start, width: tl.constexpr, chunk: tl.constexpr):
    """`row` is where the allowed logits lie, the best of them, and one over the temperature."""
    token = start + tl.arange(0, chunk)
    x = tl.load(row[0] + token, token < width, -_INFINITY).to(tl.float32)
    return (x - row[1]) * row[2]


@triton.jit
def _weigh(row, level, width: tl.constexpr, chunk: tl.constexpr):
    """The number and the mass of the tokens above `level`, and the number of those at it."""
    count, mass = tl.zeros([chunk // 8], tl.float32), tl.zeros([chunk // 8], tl.float32)
    ties = tl.zeros([chunk // 8], tl.float32)
    for start in range(0, width, chunk):
        levels = tl.reshape(_levels(row, start, width, chunk), [chunk // 8, 8])
        count += tl.sum(tl.where(levels > level, 1.0, 0.0), 1)
        mass += tl.sum(tl.where(levels > level, tl.exp(levels), 0.0), 1)
        ties += tl.sum(tl.where(levels == level, 1.0, 0.0), 1)
    return tl.sum(count), tl.sum(mass), tl.sum(ties)


@triton.jit
def _cut(row, floor, goal, by_count: tl.constexpr, width: tl.constexpr, chunk: tl.constexpr):
    """The level and the id of the token at which a count or a mass reaches `goal`, best first,
    and the mass up to there. It goes no lower than `floor`.

    Each round moves a bound onto a level that some token has, so ties end the search early.
    """
    low, high = tl.where(goal > 1, floor, 0.0), tl.zeros([], tl.float32)
    while low < high:
        middle = (low + high) / 2
        middle = tl.where(middle > low, middle, high)
        reached = tl.zeros([chunk // 8], tl.float32)
        above, below = tl.zeros([chunk // 8], tl.float32), reached - _INFINITY
        for start in range(0, width, chunk):
            levels = tl.reshape(_levels(row, start, width, chunk), [chunk // 8, 8])
            is_kept = levels >= middle
            reached += tl.sum(tl.where(is_kept, 1.0 if by_count else tl.exp(levels), 0.0), 1)
            above = tl.minimum(above, tl.min(tl.where(is_kept, levels, 0.0), 1))
            below = tl.maximum(below, tl.max(tl.where(levels < middle, levels, -_INFINITY), 1))
        next_above, next_below = tl.min(above), tl.max(below)
        if tl.sum(reached) >= goal:
            low = next_above
        elif next_below >= low:
            high = next_below
        else:  # all that is left falls short of the goal
            low, high = next_above, next_above
    count, mass, ties = _weigh(row, high, width, chunk)
    owed = goal - count if by_count else (goal - mass) / tl.exp(high)
    taken = tl.minimum(tl.maximum(tl.ceil(owed), 1.0), ties)
    last = _locate(row, high, width, taken - 1, True, width, chunk)
    return high, last, mass + taken * tl.exp(high)


@triton.jit
def _locate(
    row, floor, last, target, counts_ties: tl.constexpr, width: tl.constexpr, chunk: tl.constexpr
):
    """The first id at which the running sum of `_weights` passes `target`. If rounding keeps it
    from doing so, the last id that has any weight."""
    home, skipped = tl.zeros([], tl.int32), tl.zeros([], tl.float32)
    before = tl.zeros([], tl.float32)
    for start in range(0, width, chunk):
        mass = tl.sum(_weights(row, start, floor, last, counts_ties, width, chunk))
        is_reached = (mass > 0) & (before <= target)
        home, skipped = tl.where(is_reached, start, home), tl.where(is_reached, before, skipped)
        before += mass
    weights = _weights(row, home, floor, last, counts_ties, width, chunk)
    place, found = tl.arange(0, chunk), tl.zeros([], tl.int32)
    # Bisects for the longest run that stays within the target. `tl.cumsum` is avoided: a kernel
    # with it drew wrong tokens on an H100.
    for bit in tl.static_range(1, _CHUNK_BITS + 1):
        longer = found + (chunk >> bit)
        is_within = skipped + tl.sum(tl.where(place < longer, weights, 0.0)) <= target
        found = tl.where(is_within, longer, found)
    passed = tl.min(tl.where((place >= found) & (weights > 0), place, chunk))
    return home + tl.minimum(passed, tl.max(tl.where(weights > 0, place, 0)))


@triton.jit
def _weights(
    row, start, floor, last, counts_ties: tl.constexpr, width: tl.constexpr, chunk: tl.constexpr
):
    """Those of the tokens in play; or with `counts_ties`, 1 for each token at `floor`."""
    levels = _levels(row, start, width, chunk)
    if counts_ties:
        weights = tl.where(levels == floor, 1.0, 0.0)
    else:
        is_kept = (levels > floor) | ((levels == floor) & (start + tl.arange(0, chunk) <= last))
        weights = tl.where(is_kept, tl.exp(levels), 0.0)
    return weights
