"""Describes one of transformers' decoders, whose matrices are packed, to the compiled kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from handrail.runtime.runners.attention import LayerAttention
from handrail.runtime.runners.cpu.matrices import PackedMatrix
from handrail.runtime.runners.decoder import Norm, is_gelu, read_norm, read_norms, read_rotations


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
    qkv: list[PackedMatrix]
    out: PackedMatrix
    gate_up: list[PackedMatrix]
    down: PackedMatrix
    gelu: bool
    rotation: np.ndarray
    attention: LayerAttention


class PackedModel:
    def __init__(
        self, model: Any, attentions: Sequence[LayerAttention], context_length: int
    ) -> None:
        decoder, config = model.model, model.config
        self.width = config.hidden_size
        self.heads, self.kv_heads, self.head_size = attentions[0][:3]
        self.embedding: PackedMatrix = decoder.embed_tokens.matrix
        self.embedding_scale: float = decoder.embed_tokens.scale
        rotations = read_rotations(decoder, context_length)
        self.layers = [
            _packed_layer(layer, attention, rotation.numpy(), is_gelu(config))
            for layer, attention, rotation in zip(
                decoder.layers, attentions, rotations, strict=True
            )
        ]
        self.norm = _packed_norm(read_norm(decoder.norm))
        self.head: PackedMatrix = model.lm_head.matrix
        self.softcap: float | None = getattr(config, "final_logit_softcapping", None)


def _packed_layer(
    layer: Any, attention: LayerAttention, rotation: np.ndarray, gelu: bool
) -> PackedLayer:
    attn, mlp = layer.self_attn, layer.mlp
    return PackedLayer(
        **{name: _packed_norm(norm) for name, norm in read_norms(layer)._asdict().items()},
        qkv=[attn.q_proj.matrix, attn.k_proj.matrix, attn.v_proj.matrix],
        out=attn.o_proj.matrix,
        gate_up=[mlp.gate_proj.matrix, mlp.up_proj.matrix],
        down=mlp.down_proj.matrix,
        gelu=gelu,
        rotation=rotation,
        attention=attention,
    )


def _packed_norm(norm: Norm | None) -> PackedNorm | None:
    return None if norm is None else PackedNorm(norm.weight.numpy(), norm.epsilon)
