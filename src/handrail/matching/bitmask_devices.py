"""Applies a bitmask to logits that lie on an accelerator."""

from importlib.util import find_spec
from typing import Any

import torch

_HAS_TRITON = find_spec("triton") is not None


def apply_on_device(logits: torch.Tensor, bitmask: Any, rows: list[int] | None) -> None:
    """The arguments are those of `apply_bitmask`, already checked."""
    scores = torch.atleast_2d(logits.detach())
    # A blocking copy, since the caller may fill its buffer again as soon as we return.
    mask = torch.atleast_2d(torch.as_tensor(bitmask)).to(scores.device)
    chosen = None if rows is None else torch.tensor(rows, device=scores.device)
    if scores.is_cuda and _HAS_TRITON:
        from handrail.matching.bitmask_triton import apply_with_triton

        with torch.cuda.device(scores.device):
            apply_with_triton(scores, mask, chosen)
    else:
        apply_with_torch(scores, mask, chosen)


def apply_with_torch(logits: torch.Tensor, mask: torch.Tensor, rows: torch.Tensor | None) -> None:
    if rows is not None:
        part = logits[rows]
        apply_with_torch(part, mask[rows], None)
        logits[rows] = part
        return
    shifts = torch.arange(32, dtype=torch.int32, device=mask.device)
    forbidden = (mask.unsqueeze(-1) >> shifts & 1).flatten(1) == 0
    covered = min(logits.shape[1], forbidden.shape[1])
    logits[:, :covered].masked_fill_(forbidden[:, :covered], -torch.inf)
    logits[:, covered:] = -torch.inf
