"""Lays out the weights of one of transformers' decoders for the compiled kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from handrail.runtime.runners.attention import LayerAttention
from handrail.runtime.runners.decoder import Norm, is_gelu, read_norm, read_norms, read_rotations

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
        rotations = read_rotations(decoder, context_length)
        self.layers = [
            self._layer(layer, attention, rotation.numpy(), is_gelu(config))
            for layer, attention, rotation in zip(
                decoder.layers, attentions, rotations, strict=True
            )
        ]
        self.norm = _packed_norm(read_norm(decoder.norm))

    def _layer(
        self, layer: Any, attention: LayerAttention, rotation: np.ndarray, gelu: bool
    ) -> PackedLayer:
        attn, mlp, norms = layer.self_attn, layer.mlp, read_norms(layer)
        del layer.self_attn, layer.mlp
        return PackedLayer(
            **{name: _packed_norm(norm) for name, norm in norms._asdict().items()},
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


def _packed_norm(norm: Norm | None) -> PackedNorm | None:
    return None if norm is None else PackedNorm(norm.weight.numpy(), norm.epsilon)
