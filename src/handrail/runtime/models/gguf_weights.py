"""Reads a GGUF file's tensors as they are stored, under transformers' names and conventions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

from handrail.runtime.models.gguf_files import TensorPlace, read_header
from handrail.runtime.runners.cpu.formats import DENSE_FORMATS, Blocks, Weight, float_rows

_ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
_DENSE_TYPES = {format.number: dtype for dtype, format in DENSE_FORMATS.items()}


def stored_weights(
    file: Path, model: Any
) -> dict[str, tuple[tuple[int, ...], Callable[[], Weight]]]:
    """Each tensor's shape and reader. One that `model` has no place for keeps the file's name."""
    header, config = read_header(file), model.config
    architecture = header.values["general.architecture"]
    names = gguf.get_tensor_name_map(_ARCHITECTURES[architecture], config.num_hidden_layers)
    ours = {names.get_name(x, try_suffixes=[".weight", ".bias"]): x for x in model.state_dict()}
    heads = {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}

    def read(name: str, place: TensorPlace) -> Weight:
        layer = name.split(".")[-2]
        weight = _read(file, place, heads.get(layer) if architecture == "llama" else None)
        # Gemma's norms add 1 to their weights, and the file holds the sums.
        is_shifted = architecture.startswith("gemma") and layer.endswith("norm")
        return float_rows(weight) - 1 if is_shifted else weight

    return {
        ours.get(name, name): (place.shape, partial(read, name, place))
        for name, place in header.tensors.items()
    }


def _read(file: Path, place: TensorPlace, paired_heads: int | None) -> Weight:
    """A mapping of its own, so that its memory is given back as soon as it is dropped.

    In `paired_heads`, the rows that rotate together are neighbours, and not half a head apart.
    """
    rows = np.memmap(file, np.uint8, "c", place.offset, place.size).reshape(place.shape[0], -1)
    if paired_heads:
        rows = rows.reshape(paired_heads, -1, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
    if place.kind in _DENSE_TYPES:
        return torch.from_numpy(rows).view(_DENSE_TYPES[place.kind]).reshape(place.shape)
    return Blocks(place.kind, rows)
