"""Reads the parts of a Llama-like decoder, for the runners that have a layer loop of their own."""

import inspect
from typing import Any, NamedTuple

import torch

# Families whose layers are the ones that those loops implement. Each model is checked even so.
_FAMILIES = frozenset({"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"})
_IS_GELU = {"silu": False, "swish": False, "gelu_pytorch_tanh": True, "gelu_new": True}


class Norm(NamedTuple):
    """An RMS norm. Its weight is float32."""

    weight: torch.Tensor
    epsilon: float


class LayerNorms(NamedTuple):
    before_attention: Norm
    query_norm: Norm | None
    key_norm: Norm | None
    after_attention: Norm | None
    before_mlp: Norm
    after_mlp: Norm | None


def is_llama_like(config: Any) -> bool:
    return config.model_type in _FAMILIES and _activation(config) in _IS_GELU


def is_gelu(config: Any) -> bool:
    """Whether the gate's activation is GELU in its tanh form, and not SiLU."""
    return _IS_GELU[_activation(config)]


def read_norm(module: Any) -> Norm:
    # This input normalises to exactly 1, which shows the weight as applied: Gemma adds 1 to it.
    weight = module(torch.full_like(module.weight, 2.0**20, dtype=torch.float32)).detach()
    return Norm(weight, getattr(module, "variance_epsilon", None) or module.eps)


def read_norms(layer: Any) -> LayerNorms:
    def optional(parent: Any, name: str) -> Norm | None:
        return read_norm(getattr(parent, name)) if hasattr(parent, name) else None

    # Gemma 2 and later normalise each block's output as well as its input.
    middle = read_norm(layer.post_attention_layernorm)
    before_mlp = optional(layer, "pre_feedforward_layernorm")
    return LayerNorms(
        before_attention=read_norm(layer.input_layernorm),
        query_norm=optional(layer.self_attn, "q_norm"),
        key_norm=optional(layer.self_attn, "k_norm"),
        after_attention=middle if before_mlp else None,
        before_mlp=before_mlp or middle,
        after_mlp=optional(layer, "post_feedforward_layernorm"),
    )


def read_rotations(decoder: Any, length: int) -> list[torch.Tensor]:
    """For each layer, [position, cos or sin, head_size / 2] from the model's rotary embedding."""
    device = decoder.norm.weight.device
    like, positions = torch.zeros(1, device=device), torch.arange(length, device=device)[None]

    def table(kind: str | None) -> torch.Tensor:
        cos, sin = decoder.rotary_emb(like, positions, *([kind] if kind else []))
        half = cos.shape[-1] // 2
        return torch.stack([cos[0, :, :half], sin[0, :, :half]], dim=1)

    kinds: list[str | None] = [None] * len(decoder.layers)
    if "layer_type" in inspect.signature(decoder.rotary_emb.forward).parameters:
        kinds = decoder.config.layer_types
    tables = {kind: table(kind) for kind in set(kinds)}
    return [tables[kind] for kind in kinds]


def _activation(config: Any) -> str:
    return str(getattr(config, "hidden_activation", None) or config.hidden_act)
