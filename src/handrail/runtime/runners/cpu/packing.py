"""Lays out the weights of one of transformers' decoders for the compiled kernels."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from handrail.runtime.runners.attention import LayerAttention

# Families whose layers are the ones that the kernels implement. Each model is checked even so.
FAMILIES = frozenset({"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"})
_IS_GELU = {"silu": False, "swish": False, "gelu_pytorch_tanh": True, "gelu_new": True}
_CACHE_LINE = 64


@dataclass
class PackedMatrix:
    data: np.ndarray
    bias: np.ndarray | None
    inputs: int
    outputs: int
    half: bool


@dataclass
class PackedNorm:
    weight: np.ndarray
    epsilon: float


@dataclass
class PackedLayer:
    before_attention: PackedNorm | None
    query_norm: PackedNorm | None
    key_norm: PackedNorm | None
    after_attention: PackedNorm | None
    before_mlp: PackedNorm | None
    after_mlp: PackedNorm | None
    qkv: PackedMatrix
    out: PackedMatrix
    gate_up: PackedMatrix
    down: PackedMatrix
    gelu: bool
    rotation: np.ndarray
    attention: LayerAttention


def can_pack(config: Any) -> bool:
    return config.model_type in FAMILIES and _activation(config) in _IS_GELU


class PackedModel:
    """Weights take half the width wherever bfloat16 holds them exactly, or if `rounded`.

    It takes `model` apart as it goes, so that no matrix is held twice for long.
    """

    def __init__(
        self,
        model: Any,
        attentions: Sequence[LayerAttention],
        context_length: int,
        lanes: int,
        rounded: bool,
    ) -> None:
        self._lanes = lanes
        self._rounded = rounded
        # One block, so that the kernel can map it with huge pages; what is not used is not touched.
        linears = (module for module in model.modules() if hasattr(module, "out_features"))
        self._arena = aligned_empty(sum(x.weight.nbytes for x in linears) // 4 + (1 << 22))
        self.head = self._matrix([model.lm_head])  # the largest first, while memory is emptiest
        del model.lm_head
        decoder, config = model.model, model.config
        self.width = config.hidden_size
        self.heads, self.kv_heads, self.head_size = attentions[0][:3]
        self.embed = decoder.embed_tokens
        self.softcap: float | None = getattr(config, "final_logit_softcapping", None)
        kinds: list[str | None] = [None] * len(attentions)
        if "layer_type" in inspect.signature(decoder.rotary_emb.forward).parameters:
            kinds = config.layer_types
        rotations = {kind: _rotation(decoder.rotary_emb, kind, context_length) for kind in {*kinds}}
        self.layers = [
            self._layer(layer, attention, rotations[kind], _IS_GELU[_activation(config)])
            for layer, attention, kind in zip(decoder.layers, attentions, kinds, strict=True)
        ]
        self.norm = _norm(decoder, "norm")

    def _layer(
        self, layer: Any, attention: LayerAttention, rotation: np.ndarray, gelu: bool
    ) -> PackedLayer:
        attn, mlp = layer.self_attn, layer.mlp
        del layer.self_attn, layer.mlp
        # Gemma 2 and later normalise each block's output as well as its input.
        middle = _norm(layer, "post_attention_layernorm")
        before_mlp = _norm(layer, "pre_feedforward_layernorm")
        return PackedLayer(
            before_attention=_norm(layer, "input_layernorm"),
            query_norm=_norm(attn, "q_norm"),
            key_norm=_norm(attn, "k_norm"),
            after_attention=middle if before_mlp else None,
            before_mlp=before_mlp or middle,
            after_mlp=_norm(layer, "post_feedforward_layernorm"),
            qkv=self._matrix([attn.q_proj, attn.k_proj, attn.v_proj]),
            out=self._matrix([attn.o_proj]),
            gate_up=self._matrix([mlp.gate_proj, mlp.up_proj], paired=True),
            down=self._matrix([mlp.down_proj]),
            gelu=gelu,
            rotation=rotation,
            attention=attention,
        )

    def _matrix(self, linears: Sequence[Any], paired: bool = False) -> PackedMatrix:
        """The linears side by side, or if `paired`, each in its own half of every panel."""

        def panels(parts: list[torch.Tensor]) -> torch.Tensor:
            """[panel, half, lane, input]"""
            if paired:
                return torch.stack([_in_groups(part, self._lanes) for part in parts], dim=1)
            joined = torch.cat(parts) if len(parts) > 1 else parts[0]
            return _in_groups(joined, 2 * self._lanes).unflatten(1, (2, -1))

        weight = panels([linear.weight.detach() for linear in linears])
        narrow = weight.bfloat16()
        half = self._rounded or narrow is weight or torch.equal(narrow.to(weight.dtype), weight)
        laid_out = narrow.permute(0, 3, 2, 1) if half else weight.float().permute(0, 3, 1, 2)
        size = laid_out.nbytes // 4
        if size > len(self._arena):
            self._arena = aligned_empty(size)
        data, self._arena = self._arena[:size], self._arena[size + -size % (_CACHE_LINE // 4) :]
        torch.from_numpy(data).view(laid_out.dtype).view(laid_out.shape).copy_(laid_out)
        bias = None
        if linears[0].bias is not None:
            bias = panels([linear.bias.detach()[:, None] for linear in linears]).flatten().numpy()
        outputs = sum(linear.out_features for linear in linears[: 1 if paired else None])
        return PackedMatrix(data, bias, weight.shape[-1], outputs, half)


def aligned_empty(*shape: int) -> np.ndarray:
    """An uninitialised float32 array that starts on a cache line."""
    size = int(np.prod(shape))
    spare = np.empty(size + _CACHE_LINE // 4, np.float32)
    start = -spare.ctypes.data % _CACHE_LINE // 4
    return spare[start : start + size].reshape(shape)


def _in_groups(weight: torch.Tensor, size: int) -> torch.Tensor:
    if missing := -len(weight) % size:
        weight = torch.nn.functional.pad(weight, (0, 0, 0, missing))
    return weight.unflatten(0, (-1, size))


def _activation(config: Any) -> str:
    return str(getattr(config, "hidden_activation", None) or config.hidden_act)


def _norm(parent: Any, name: str) -> PackedNorm | None:
    if (module := getattr(parent, name, None)) is None:
        return None
    # This input normalises to exactly 1, which shows the weight as applied: Gemma adds 1 to it.
    weight = module(torch.full_like(module.weight, 2.0**20)).detach().numpy()
    return PackedNorm(weight, getattr(module, "variance_epsilon", None) or module.eps)


def _rotation(rotary: Any, kind: str | None, length: int) -> np.ndarray:
    """[position, cos or sin, head_size / 2], from the model's own rotary embedding."""
    cos, sin = rotary(torch.zeros(1), torch.arange(length)[None], *([kind] if kind else []))
    half = cos.shape[-1] // 2
    return torch.stack([cos[0, :, :half], sin[0, :, :half]], dim=1).numpy()
