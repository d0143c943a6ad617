"""A pass through transformers' own layers, with only their attention replaced."""

from typing import Any

import torch

from handrail.runtime.runners.attention import LayerAttention, PagedKV
from handrail.runtime.runners.cuda.attention import PagedAttention, store
from handrail.runtime.runners.cuda.inputs import Inputs
from handrail.runtime.runners.layout import Layout, packed_logits


def forward(
    model: Any, layout: Layout, inputs: Inputs, kv: PagedKV, attention: PagedAttention
) -> torch.Tensor:
    """The logits of `inputs.wanted`. It goes into a graph, so it must read no value back."""
    tokens, positions, wanted = (x.long() for x in (inputs.tokens, inputs.positions, inputs.wanted))
    return packed_logits(model, layout, tokens, positions, wanted, _Pass(inputs, kv, attention))


class _Pass:
    def __init__(self, inputs: Inputs, kv: PagedKV, attention: PagedAttention) -> None:
        self._inputs, self._caches, self._attention = inputs, iter(kv.layers), attention

    def attend(
        self, layer: LayerAttention, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        keys, values = cache = next(self._caches)
        store(key, keys, self._inputs.slots)
        store(value, values, self._inputs.slots)
        # Zeros, since a padding token must stay finite for layers that look across tokens.
        out = query.new_zeros(*query.shape[:2], values.shape[-1])
        self._attention(layer, self._inputs, query.to(keys.dtype).contiguous(), cache, out)
        return out
