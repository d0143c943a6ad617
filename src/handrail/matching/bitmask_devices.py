"""Applies a bitmask to logits that lie on an accelerator."""

from importlib.util import find_spec
from typing import Any

import torch

_HAS_TRITON = find_spec("triton") is not None


def apply_on_device(logits: torch.Tensor, bitmask: Any, rows: list[int] | None) -> None:
    """The arguments are those of `apply_bitmask`, already checked."""
    scores = torch.atleast_2d(logits.detach())
    mask = torch.atleast_2d(upload(bitmask, scores.device))
    chosen = None if rows is None else upload(torch.tensor(rows), scores.device)
    if scores.is_cuda and _HAS_TRITON:
        from handrail.matching.bitmask_triton import apply_with_triton

        with torch.cuda.device(scores.device):
            apply_with_triton(scores, mask, chosen)
    else:
        apply_with_torch(scores, mask, chosen)


def upload(values: Any, device: torch.device) -> torch.Tensor:
    """An array or a tensor on `device`. The caller may overwrite `values` as soon as this returns.

    A copy to a GPU is only queued, where one from ordinary memory would wait for all the work
    before it. torch does not hand out the pinned memory again until the copy is done.
    """
    source = torch.as_tensor(values)
    if device.type != "cuda" or not source.is_cpu:
        return source.to(device)
    staged = torch.empty(source.shape, dtype=source.dtype, pin_memory=True)
    staged.numpy()[...] = source.numpy()  # torch's own copy would wake its threads
    return staged.to(device, non_blocking=True)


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
