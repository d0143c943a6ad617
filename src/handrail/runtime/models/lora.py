"""Merges a LoRA adapter, as PEFT saves one, into a model's weights."""

import json
import re
from collections.abc import Callable
from functools import partial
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


Change = Callable[[torch.Tensor], torch.Tensor]  # from a weight in float32 to its new value


@torch.no_grad()
def merge(model: Any, folder: Path) -> None:
    """Makes new parameters, so that a weight that was tied to an old one stays as it was."""
    for name, change in changes(model, folder).items():
        old, (module, _, attribute) = model.get_parameter(name), name.rpartition(".")
        new = torch.nn.Parameter(change(old.float().cpu()).to(old), requires_grad=False)
        setattr(model.get_submodule(module), attribute, new)


def changes(model: Any, folder: Path) -> dict[str, Change]:
    """By the name of each parameter. Raises unless every tensor of the adapter finds its place."""
    settings = json.loads((folder / "adapter_config.json").read_text("utf-8-sig"))
    if (kind := settings.get("peft_type", "LORA")) != "LORA":
        raise ValueError(f"it is a {kind} adapter, and only LoRA is supported")
    for name in _UNMERGEABLE:
        if settings.get(name):
            raise ValueError(f"an adapter with {name} is not supported")
    factors: dict[str, dict[str, torch.Tensor]] = {}
    whole: dict[str, torch.Tensor] = {}
    for key, tensor in _read(folder).items():
        name = key.removeprefix("base_model.model.")
        if found := _FACTOR.fullmatch(name):
            factors.setdefault(found["module"], {})[found["part"]] = tensor.float()
        else:  # a module that was trained whole, or an embedding that was saved with its adapter
            name = name.replace(".base_layer.", ".")
            module, _, attribute = name.rpartition(".")
            old = getattr(_module(model, module), attribute, None)
            if not isinstance(old, torch.Tensor) or old.shape != tensor.shape:
                raise ValueError(f"the adapter's {name} does not fit its base model")
            whole[name] = tensor
    updates = {
        f"{module}.weight": _update(_module(model, module), module, parts, settings)
        for module, parts in factors.items()
    }

    def change(name: str, weight: torch.Tensor) -> torch.Tensor:
        weight = whole.get(name, weight).float()
        return updates[name](weight) if name in updates else weight

    return {name: partial(change, name) for name in [*whole, *updates]}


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


def _update(
    module: Any, name: str, parts: dict[str, torch.Tensor], settings: dict[str, Any]
) -> Change:
    if not (type(module) in (torch.nn.Linear, Conv1D) or isinstance(module, torch.nn.Embedding)):
        raise ValueError(f"an adapter cannot be merged into {name}, a {type(module).__name__}")
    down, up = (parts.get(side, parts.get(f"embedding_{side}")) for side in "AB")
    if down is None or up is None:
        raise ValueError(f"the adapter has only one of the two factors for {name}")
    is_transposed = not isinstance(module, torch.nn.Linear)
    shape = (module.weight.T if is_transposed else module.weight).shape
    if (len(up), down.shape[1]) != shape or up.shape[1] != len(down):
        raise ValueError(f"the adapter's {name} does not fit its base model")
    patterns = settings.get("alpha_pattern") or {}
    special = (alpha for key, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", name))
    alpha, rank = next(special, settings["lora_alpha"]), len(down)
    scale = alpha / (rank**0.5 if settings.get("use_rslora") else rank)

    def update(weight: torch.Tensor) -> torch.Tensor:
        merged = torch.addmm(weight.T if is_transposed else weight, up, down, alpha=scale)
        if (magnitudes := parts.get("magnitude_vector")) is not None:  # DoRA
            merged *= (magnitudes.flatten() / merged.norm(dim=1))[:, None]
        return merged.T.contiguous() if is_transposed else merged

    return update
