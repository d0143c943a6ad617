"""Two ways to run a model's layers: a fused loop of our own, and transformers' own classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch.nn import functional

from handrail.runtime.runners import decoder
from handrail.runtime.runners.attention import LayerAttention, PagedKV
from handrail.runtime.runners.cuda import layer_kernels
from handrail.runtime.runners.cuda.attention import PagedAttention, store
from handrail.runtime.runners.cuda.inputs import Inputs
from handrail.runtime.runners.layout import Layout, packed_logits


class Forward(Protocol):
    """A pass in two steps. `body` goes into a graph, so it must read no value back to the host."""

    name: str
    graph_rows: int  # the most wanted rows that a graph should make room for

    def body(self, inputs: Inputs, kv: PagedKV, attention: PagedAttention) -> torch.Tensor:
        """A row for each of `inputs.wanted`."""
        ...

    def head(self, rows: torch.Tensor) -> torch.Tensor:
        """The logits of some of those rows."""
        ...


class PluggedForward:
    """transformers' own classes, with only their attention replaced."""

    name = "transformers' layers"
    graph_rows = 256  # padding rows go through the output layer too

    def __init__(self, model: Any, layout: Layout) -> None:
        self._model, self._layout = model, layout

    def body(self, inputs: Inputs, kv: PagedKV, attention: PagedAttention) -> torch.Tensor:
        tokens, positions, wanted = (
            x.long() for x in (inputs.tokens, inputs.positions, inputs.wanted)
        )
        paged = _PluggedPass(inputs, kv, attention)
        return packed_logits(self._model, self._layout, tokens, positions, wanted, paged)

    def head(self, rows: torch.Tensor) -> torch.Tensor:
        return rows


class _PluggedPass:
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


class _Linear(NamedTuple):
    weight: torch.Tensor
    bias: torch.Tensor | None


class _Layer(NamedTuple):
    attention: LayerAttention
    norms: decoder.LayerNorms
    rotation: torch.Tensor
    qkv: _Linear
    out: _Linear
    gate_up: _Linear
    down: _Linear


class FusedForward:
    """Llama-like layers as four matrix products and five small kernels each."""

    name = "fused layers"
    graph_rows = 1 << 16

    @staticmethod
    def applies(model: Any, layout: Layout) -> bool:
        is_quantised = getattr(model.config, "quantization_config", None) is not None
        has_adapter = getattr(model, "_hf_peft_config_loaded", False)
        is_stock = decoder.is_llama_like(model.config) and not (is_quantised or has_adapter)
        return is_stock and layout.is_plain

    def __init__(self, model: Any, layout: Layout, context_length: int) -> None:
        body = model.model
        rotations = decoder.read_rotations(body, context_length)
        if any(2 * table.shape[-1] != layout.layers[0].head_size for table in rotations):
            raise NotImplementedError("it rotates only a part of each head")
        self._embed, self._output = body.embed_tokens, model.lm_head
        self._norm = decoder.read_norm(body.norm)
        self._is_gelu = decoder.is_gelu(model.config)
        self._softcap: float | None = getattr(model.config, "final_logit_softcapping", None)
        self._layers = [
            _Layer(
                attention,
                decoder.read_norms(layer),
                rotation,
                _joined([getattr(layer.self_attn, f"{name}_proj") for name in "qkv"]),
                _joined([layer.self_attn.o_proj]),
                _joined([layer.mlp.gate_proj, layer.mlp.up_proj]),
                _joined([layer.mlp.down_proj]),
            )
            for layer, attention, rotation in zip(
                body.layers, layout.layers, rotations, strict=True
            )
        ]

    def body(self, inputs: Inputs, kv: PagedKV, attention: PagedAttention) -> torch.Tensor:
        update = self._embed(inputs.tokens)
        residual = torch.zeros_like(update, dtype=torch.float32)
        shape = self._layers[0].attention
        attended = update.new_zeros(len(update), shape.heads * shape.head_size)
        update_norm = None
        for layer, cache in zip(self._layers, kv.layers, strict=True):
            norms = layer.norms
            x = layer_kernels.add_and_norm(update, residual, update_norm, norms.before_attention)
            qkv = functional.linear(x, *layer.qkv)
            layer_kernels.rotate_and_store(
                layer.attention,
                inputs,
                qkv,
                cache,
                layer.rotation,
                (norms.query_norm, norms.key_norm),
            )
            attention(layer.attention, inputs, qkv, cache, attended)
            update = functional.linear(attended, *layer.out)
            x = layer_kernels.add_and_norm(
                update, residual, norms.after_attention, norms.before_mlp
            )
            x = layer_kernels.gate(functional.linear(x, *layer.gate_up), self._is_gelu)
            update, update_norm = functional.linear(x, *layer.down), norms.after_mlp
        x = layer_kernels.add_and_norm(update, residual, update_norm, self._norm)
        return x.index_select(0, inputs.wanted)

    def head(self, rows: torch.Tensor) -> torch.Tensor:
        logits = functional.linear(rows, self._output.weight, self._output.bias)
        if self._softcap is not None:
            logits.div_(self._softcap).tanh_().mul_(self._softcap)
        return logits


def _joined(linears: Sequence[Any]) -> _Linear:
    """The linears as one. Their own weights become views of it, so none is held twice."""
    if len(linears) == 1:
        return _Linear(linears[0].weight, linears[0].bias)
    weight = torch.cat([linear.weight for linear in linears])
    for linear, part in zip(linears, weight.split([len(x.weight) for x in linears]), strict=True):
        linear.weight.data = part
    has_bias = linears[0].bias is not None
    return _Linear(weight, torch.cat([linear.bias for linear in linears]) if has_bias else None)
