"""Packs a model's matrices for the CPU kernels one at a time, so that no other copy is ever whole.

The result is transformers' own class, in float32, with packed layers in place of torch's. The
kernels' layer loop is made from it, and checked against it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.initialization import no_init_weights
from transformers.pytorch_utils import Conv1D

from handrail.runtime.models import gguf_files, gguf_weights, lora
from handrail.runtime.models.source import ModelSource
from handrail.runtime.models.weights import (
    StoredTensor,
    is_harmless,
    load_model,
    quantisation,
    stored_tensors,
)
from handrail.runtime.runners.cpu.formats import FORMATS, Format, Weight, float_rows, halved
from handrail.runtime.runners.cpu.matrices import (
    PackedEmbedding,
    PackedLinear,
    PackedMatrix,
    Packer,
)

Reader = Callable[[], Weight]

_PLAIN_TYPES = ("F32", "F16", "BF16")
_SCALE_SUFFIXES = ("_scale_inv", "_scale")  # of an FP8 matrix's name
# What int4 keeps wider, by the last word of the layer's name: these lose most for their size.
_WIDER = {"lm_head": "Q8_0", "embed_tokens": "Q8_0", "v_proj": "Q8_0", "down_proj": "Q5_1"}
_ROUTERS = ("gate", "router")  # tiny, and the least error in one picks other experts


def streamed_model(source: ModelSource, config: Any, packer: Packer, quantize: str | None) -> Any:
    """Only for the families of the kernels, all of whose matrices are linears or the embedding."""
    with no_init_weights():  # its memory is never touched, so costs nothing
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation="eager"
        )
    if not (readers := _readers_on_disk(source, model)):
        # transformers knows other names for weights, and `load_model` says what is amiss.
        model = load_model(source, config, "float32", torch.device("cpu"))
        held = {weight: weight.detach for weight in model.parameters()}
        readers = {name: held[x] for name, x in model.named_parameters(remove_duplicate=False)}
    for name, parameter in model.named_parameters():
        if parameter.ndim < 2:
            parameter.data = float_rows(readers[name]()).clone()
    packed: dict[Reader, PackedMatrix] = {}  # tied weights have one reader
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            if (read := readers[f"{name}.weight"]) not in packed:
                packed[read] = packer.pack(read(), _quantised_format(name, quantize))
            layer = PackedLinear if isinstance(module, torch.nn.Linear) else PackedEmbedding
            model.set_submodule(name, layer(packer, packed[read], module))
    return model.eval()


def quantise_linears(model: Any, packer: Packer, quantize: str) -> None:
    """For any other architecture: packs the text decoder's linear layers, and widens the rest."""
    chosen = {*model.get_decoder().modules(), model.get_output_embeddings()}
    names = [name for name, module in model.named_modules() if module in chosen]
    del chosen  # so that each matrix is freed once it is packed
    for name in names:
        module = model.get_submodule(name)
        if type(module) in (torch.nn.Linear, Conv1D) and name.rpartition(".")[2] not in _ROUTERS:
            weight = module.weight.detach()
            weight = weight.T if isinstance(module, Conv1D) else weight
            matrix = packer.pack(weight, _quantised_format(name, quantize))
            model.set_submodule(name, PackedLinear(packer, matrix, module))
    if not any(isinstance(module, PackedLinear) for module in model.modules()):
        raise ValueError("it has no linear layers that quantize can pack")
    model.float()


def _quantised_format(layer: str, quantize: str | None) -> Format | None:
    if quantize == "int4":
        return FORMATS[_WIDER.get(layer.rpartition(".")[2], "Q4_1")]
    return FORMATS["Q8_0"] if quantize else None


def _readers_on_disk(source: ModelSource, model: Any) -> dict[str, Reader]:
    """A reader for each of the model's weights, or nothing unless they match one for one."""
    if source.gguf is None:
        found = _checkpoint_weights(stored_tensors(source), quantisation(model.config))
    else:
        found = gguf_weights.stored_weights(source.gguf, model)
    if model.config.tie_word_embeddings:
        tied = model._tied_weights_keys.items()
        found = {name: found[twin] for name, twin in tied if twin in found} | found
    shapes = {name: tuple(weight.shape) for name, weight in model.state_dict().items()}
    if shapes != {name: shape for name, (shape, _) in found.items()}:
        return {}
    if source.gguf is not None:
        gguf_files.finish_loading(model, source.gguf)
    readers = {name: read for name, (_, read) in found.items()}
    for name, change in (lora.changes(model, source.adapter) if source.adapter else {}).items():
        readers[name] = partial(_adapted, readers[name], change)
    return readers


def _checkpoint_weights(
    stored: dict[str, StoredTensor], settings: dict[str, Any]
) -> dict[str, tuple[tuple[int, ...], Reader]]:
    """Each weight's shape and reader, or nothing if some are neither plain nor FP8 with scales."""
    found: dict[str, tuple[tuple[int, ...], Reader]] = {}
    used = set()
    for name, tensor in stored.items():
        scales = [stored[name + suffix] for suffix in _SCALE_SUFFIXES if name + suffix in stored]
        if settings and tensor.dtype == "F8_E4M3" and scales and scales[0].dtype in _PLAIN_TYPES:
            block = settings.get("weight_block_size")
            found[name] = tensor.shape, partial(_scaled, tensor, scales[0], block)
            used.add(scales[0].name)
        elif tensor.dtype not in _PLAIN_TYPES:
            return {}
        elif not is_harmless(name):
            found[name] = tensor.shape, tensor.read
    return {name: entry for name, entry in found.items() if name not in used}


def _scaled(weight: StoredTensor, scales: StoredTensor, block: list[int] | None) -> torch.Tensor:
    """An FP8 matrix, with one scale, or one for each row or each block."""
    factors = scales.read().float()
    factors = factors if factors.ndim == 2 else factors.reshape(-1, 1)
    for axis, size in enumerate(weight.shape):
        if (count := factors.shape[axis]) not in (1, size):
            if not block or count != -(-size // block[axis]):
                raise ValueError(f"{scales.name} has a shape that does not fit its weight")
            factors = factors.repeat_interleave(block[axis], axis).narrow(axis, 0, size)
    return halved(weight.read().float().mul_(factors))


def _adapted(read: Reader, change: lora.Change) -> torch.Tensor:
    """A changed matrix takes no more room than a plain one of its checkpoint."""
    base = read()
    changed = change(float_rows(base))
    is_wide = isinstance(base, torch.Tensor) and (base.itemsize > 2 or base.ndim < 2)
    return changed if is_wide else halved(changed)
