"""The Triton kernel that applies a bitmask on CUDA."""

import torch
import triton
import triton.language as tl

_BLOCK = 4096


def apply_with_triton(logits: torch.Tensor, mask: torch.Tensor, rows: torch.Tensor | None) -> None:
    """`logits` and `mask` are two-dimensional, and all three are on one device."""
    height, width = logits.shape
    grid = (height if rows is None else len(rows), triton.cdiv(width, _BLOCK))
    _forbid[grid](
        logits, mask, rows, width, mask.shape[1], *logits.stride(), *mask.stride(), _BLOCK
    )


@triton.jit
def _forbid(  # type: ignore[no-untyped-def]
    logits,
    mask,
    rows,
    width,
    mask_width,
    logits_row_step,
    logits_step,
    mask_row_step,
    mask_step,
    block: tl.constexpr,
):
    """Only writes, and only the forbidden logits, so a dense mask moves almost no memory."""
    row = tl.program_id(0).to(tl.int64)
    if rows is not None:
        row = tl.load(rows + row)
    tokens = tl.program_id(1).to(tl.int64) * block + tl.arange(0, block)
    columns = tokens >> 5
    words = tl.load(
        mask + row * mask_row_step + columns * mask_step, mask=columns < mask_width, other=0
    )
    forbidden = ((words >> (tokens & 31).to(tl.int32)) & 1) == 0
    tl.store(
        logits + row * logits_row_step + tokens * logits_step,
        tl.full([block], float("-inf"), tl.float32),
        mask=forbidden & (tokens < width),
    )
