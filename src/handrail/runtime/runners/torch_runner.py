"""Runs any of transformers' decoder classes, on any device, over the paged cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from handrail.runtime.cache.pages import PAGE_SIZE
from handrail.runtime.runners.attention import LayerAttention, PagedPass
from handrail.runtime.runners.interface import Batch, Query, Readout
from handrail.runtime.runners.readout import read_out


class TorchRunner:
    def __init__(self, model: Any, layers: Sequence[LayerAttention], cache_bytes: int) -> None:
        self._model = model
        page = (PAGE_SIZE, layers[0].kv_heads, layers[0].head_size)
        page_bytes = 2 * len(layers) * int(np.prod(page)) * model.dtype.itemsize
        self.page_count = cache_bytes // page_bytes
        self._cache = torch.empty(
            (len(layers), 2, self.page_count, *page), dtype=model.dtype, device=model.device
        )

    def reserve(self, pages: int) -> None:
        self._cache[:, :, :pages].zero_()

    def copy_page(self, source: int, target: int) -> None:
        if source != target:
            self._cache[:, :, target] = self._cache[:, :, source]

    @torch.no_grad()
    def start(self, batch: Batch) -> None:
        tokens, positions, wanted = (
            torch.as_tensor(array, dtype=torch.long, device=self._model.device)
            for array in (batch.tokens, batch.positions, batch.wanted)
        )
        self._logits = self._model(
            input_ids=tokens[None],
            position_ids=positions[None],
            logits_to_keep=wanted,
            use_cache=False,
            handrail_pass=PagedPass(batch, self._cache.flatten(2, 3)),
        ).logits[0]

    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        return list(map(read_out, self._logits.float().cpu().numpy(), queries))
