"""Merges a LoRA adapter, as PEFT saves one, into a model's weights."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

_FACTOR = re.compile(
    r"(?P<module>.+)\.lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)(\.weight)?"
)
# Settings under which an adapter is more than a change to each weight, or changes the base too.
_UNMERGEABLE = ("alora_invocation_tokens", "layer_replication", "use_qalora", "target_parameters")


@torch.no_grad()
def merge(model: Any, folder: Path) -> None:
    """Raises unless every tensor of the adapter finds its place."""
    settings = json.loads((folder / "adapter_config.json").read_text("utf-8-sig"))
    if (kind := settings.get("peft_type", "LORA")) != "LORA":
        raise ValueError(f"it is a {kind} adapter, and only LoRA is supported")
    for name in _UNMERGEABLE:
        if settings.get(name):
            raise ValueError(f"an adapter with {name} is not supported")
    factors: dict[str, dict[str, torch.Tensor]] = {}
    for key, tensor in _read(folder).items():
        name = key.removeprefix("base_model.model.")
        if found := _FACTOR.fullmatch(name):
            factors.setdefault(found["module"], {})[found["part"]] = tensor.float()
        else:  # a module that was trained whole, or an embedding that was saved with its adapter
            module, _, attribute = name.replace(".base_layer.", ".").rpartition(".")
            _assign(model, module, attribute, tensor)
    for module, parts in factors.items():
        _assign(model, module, "weight", _merged(_module(model, module), module, parts, settings))


def _read(folder: Path) -> dict[str, torch.Tensor]:
    pickled = folder / "adapter_model.bin"
    file = folder / "adapter_model.safetensors"
    if pickled.exists() and not file.exists():
        return dict(torch.load(pickled, map_location="cpu", weights_only=True))
    return load_file(file)


def _module(model: Any, name: str) -> Any:
    try:
        return model.get_submodule(name)
    except AttributeError:
        raise ValueError(f"the adapter changes {name}, which its base model lacks") from None


def _assign(model: Any, name: str, attribute: str, tensor: torch.Tensor) -> None:
    """Makes a new parameter, so that a weight that was tied to the old one stays as it was."""
    module = _module(model, name)
    old = getattr(module, attribute, None)
    if not isinstance(old, torch.Tensor) or old.shape != tensor.shape:
        raise ValueError(f"the adapter's {name}.{attribute} does not fit its base model")
    setattr(module, attribute, torch.nn.Parameter(tensor.to(old), requires_grad=False))


def _merged(
    module: Any, name: str, parts: dict[str, torch.Tensor], settings: dict[str, Any]
) -> torch.Tensor:
    if not (type(module) in (torch.nn.Linear, Conv1D) or isinstance(module, torch.nn.Embedding)):
        raise ValueError(f"an adapter cannot be merged into {name}, a {type(module).__name__}")
    down, up = (parts.get(side, parts.get(f"embedding_{side}")) for side in "AB")
    if down is None or up is None:
        raise ValueError(f"the adapter has only one of the two factors for {name}")
    is_transposed = not isinstance(module, torch.nn.Linear)
    weight = (module.weight.T if is_transposed else module.weight).float().cpu()
    if (len(up), down.shape[1]) != weight.shape or up.shape[1] != len(down):
        raise ValueError(f"the adapter's {name} does not fit its base model")
    patterns = settings.get("alpha_pattern") or {}
    special = (alpha for key, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", name))
    alpha, rank = next(special, settings["lora_alpha"]), len(down)
    merged = torch.addmm(
        weight, up, down, alpha=alpha / (rank**0.5 if settings.get("use_rslora") else rank)
    )
    if (magnitudes := parts.get("magnitude_vector")) is not None:  # DoRA
        merged *= (magnitudes.flatten() / merged.norm(dim=1))[:, None]
    return merged.T.contiguous() if is_transposed else merged
