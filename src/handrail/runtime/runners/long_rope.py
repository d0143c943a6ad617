"""Runs LongRoPE models past their original length.

Such a model encodes every position with one set of frequencies while a sequence is short, and with
another once it is long. The same prefix thus has two sets of keys and values.
"""

from typing import Any

import numpy as np
import torch

from handrail.runtime.cache.pages import PAGE_SIZE
from handrail.runtime.runners.attention import PagedKV
from handrail.runtime.runners.interface import Batch, Span
from handrail.runtime.runners.layout import Layout
from handrail.runtime.runners.torch_runner import TorchRunner, replays


class LongRopeRunner(TorchRunner):
    """Each page has room for both sets, and the one that a sequence lacks is computed on demand."""

    takes_drafts = False

    def __init__(self, model: Any, layout: Layout, page_count: int) -> None:
        super().__init__(model, layout, page_count)
        self._long_kv = PagedKV(layout.layers, page_count, model.dtype, model.device)
        self._filled = np.zeros((2, page_count, PAGE_SIZE), bool)  # [is long, page, token]
        self._is_long = False
        for name, module in model.named_modules():
            if name.endswith("rotary_emb"):
                module.forward = self._choosing_frequencies(module.forward)

    def _choosing_frequencies(self, rotary: Any) -> Any:
        """The model chooses by the highest position, so a high one is added and then dropped."""

        def forward(x: torch.Tensor, position_ids: torch.Tensor, *args: Any, **more: Any) -> Any:
            highest = self._layout.short_length if self._is_long else 0
            padded = torch.nn.functional.pad(position_ids, (0, 1), value=highest)
            return tuple(part[..., :-1, :] for part in rotary(x, padded, *args, **more))

        return forward

    def copy_page(self, source: int, target: int) -> None:
        super().copy_page(source, target)
        self._long_kv.copy_page(source, target)
        self._filled[:, target] = self._filled[:, source]

    def _forward(self, batch: Batch) -> torch.Tensor:
        self._filled.reshape(2, -1)[:, batch.slots] = False
        short_length = self._layout.short_length
        assert short_length is not None
        is_long = [span.start + len(span.tokens) > short_length for span in batch.spans]
        rows: dict[int, torch.Tensor] = {}
        for self._is_long in set(is_long):
            chosen = [index for index, each in enumerate(is_long) if each == self._is_long]
            spans = [batch.spans[index] for index in chosen]
            for span in spans:
                filled = self._filled[int(self._is_long), span.pages].reshape(-1)[: span.start]
                for part in [] if filled.all() else replays(span, int(filled.argmin())):
                    self._fill([part])
            parts = self._fill(spans).split([span.wanted for span in spans])
            rows.update(zip(chosen, parts, strict=True))
        return torch.cat([rows[index] for index in sorted(rows)])

    def _fill(self, spans: list[Span]) -> torch.Tensor:
        batch = Batch(spans)
        logits = self._packed_pass(batch, self._long_kv if self._is_long else self.kv)
        self._filled.reshape(2, -1)[int(self._is_long), batch.slots] = True
        return logits
