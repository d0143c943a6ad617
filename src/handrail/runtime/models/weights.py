"""Loads a model's weights, and refuses a checkpoint that does not fill the model exactly.

transformers would put random numbers in place of what is missing, and drop what it does not know.
"""

import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors import SafetensorError, safe_open
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING
from transformers.utils import cached_file

from handrail.runtime.models import gguf_files, lora
from handrail.runtime.models.source import ModelSource

# What checkpoints carry that has no bearing on the next token: old masks, heads for training or
# for predicting further tokens, and scales for activations, which we do not quantise.
_HARMLESS = re.compile(
    r"(^|\.)(mtp|v_head)\.|\.(attn|attention)\.(masked_)?bias$|\.(input|k|v|kv)_scale$"
)
_LAYER = re.compile(r"(?:^|\.)layers\.(\d+)\.")
# Formats whose kernels need a GPU. On a CPU, transformers can turn them into plain weights.
UNPACKED_ON_CPU = ("fp8", "mxfp4")


class StoredTensor(NamedTuple):
    """Where a tensor lies on disk."""

    file: str
    name: str
    shape: tuple[int, ...]
    dtype: str

    def read(self) -> torch.Tensor:
        """A mapping of its own, so that its memory is given back as soon as it is dropped."""
        with safe_open(self.file, "pt") as tensors:
            return tensors.get_tensor(self.name)


def stored_tensors(source: ModelSource) -> dict[str, StoredTensor]:
    """The tensors in the checkpoint's safetensors files, which are fetched if need be."""

    def fetch(name: str, optional: bool = False) -> Any:
        return cached_file(
            source.location, name, _raise_exceptions_for_missing_entries=not optional
        )

    if source.gguf is not None:
        return {}
    files = []
    if single := fetch("model.safetensors", optional=True):
        files = [single]
    elif index := fetch("model.safetensors.index.json", optional=True):
        shards = json.loads(Path(index).read_text("utf-8-sig"))["weight_map"].values()
        files = [fetch(shard) for shard in sorted(set(shards))]
    found = {}
    for file in files:
        try:
            with safe_open(file, "pt") as tensors:
                for name in tensors.keys():  # noqa: SIM118 (it is no dict)
                    part = tensors.get_slice(name)
                    found[name] = StoredTensor(file, name, (*part.get_shape(),), part.get_dtype())
        except SafetensorError as error:
            raise ValueError(f"{Path(file).name} is cut short or damaged ({error})") from error
    return found


def quantisation(config: Any) -> dict[str, Any]:
    """The checkpoint's `quantization_config`, which is empty if it has none."""
    settings = getattr(config, "quantization_config", None)
    return settings or getattr(config.get_text_config(), "quantization_config", None) or {}


def load_model(source: ModelSource, config: Any, dtype: str, device: torch.device) -> Any:
    """transformers' own class with the checkpoint's weights, and any adapter merged into them."""
    _check_scales(stored_tensors(source), is_quantised=bool(quantisation(config)))
    options: dict[str, Any] = {"gguf_file": source.gguf.name} if source.gguf else {}
    if settings := quantisation(config):
        method = _quantisation_method(settings)
        if device.type == "cpu" and method in UNPACKED_ON_CPU:
            settings["dequantize"] = True
        if method == "fp8":  # one scale for a whole matrix goes by another name
            options["key_mapping"] = {r"\.weight_scale$": ".weight_scale_inv"}
        options["device_map"] = device
    model, report = _auto_class(config).from_pretrained(
        source.location,
        config=config,
        dtype=dtype,
        attn_implementation="eager",
        trust_remote_code=source.trust_remote_code,
        use_kernels=False,  # these would be code from the hub
        ignore_mismatched_sizes=True,  # so that the report names them
        output_loading_info=True,
        **options,
    )
    _check_report(report, config.get_text_config())
    if source.gguf is not None:
        gguf_files.finish_loading(model, source.gguf)
    if source.adapter is not None and not getattr(model, "_hf_peft_config_loaded", False):
        lora.merge(model, source.adapter)
    return model if settings else model.to(device)


def _auto_class(config: Any) -> Any:
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if config.is_encoder_decoder and not is_causal:
        raise ValueError(f"{config.model_type} has an encoder, and only decoders are supported")
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    if not (is_causal or "AutoModelForCausalLM" in (getattr(config, "auto_map", None) or ())):
        raise ValueError(f"{config.model_type} is not a model that generates text")
    return transformers.AutoModelForCausalLM


def _quantisation_method(settings: dict[str, Any]) -> str:
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    method = str(settings.get("quant_method"))
    if method not in AUTO_QUANTIZATION_CONFIG_MAPPING:
        raise ValueError(f"its quant_method, {method}, is not one that transformers can read")
    return method


def _check_scales(tensors: dict[str, StoredTensor], is_quantised: bool) -> None:
    """A quantised matrix without its scales would be cast to a wider type as it stands."""
    scaled = {name.rpartition(".")[0] for name in tensors if _is_weight_scale(name)}
    bare = [x for x in tensors.values() if x.name.rpartition(".")[0] not in scaled]
    if names := [x.name for x in bare if x.dtype.startswith("F8")]:
        raise ValueError(f"it has no scales for the FP8 weights {_some(names)}")
    integers = [x.name for x in bare if x.dtype in ("I8", "U8") and x.name.endswith(".weight")]
    if integers and not is_quantised:
        raise ValueError(f"it has no scales for the integer weights {_some(integers)}")


def is_harmless(name: str) -> bool:
    """Whether a tensor has no bearing on the next token."""
    return _HARMLESS.search(name) is not None


def _is_weight_scale(name: str) -> bool:
    return "scale" in name.rpartition(".")[2] and not is_harmless(name)


def _check_report(report: dict[str, Collection[Any]], config: Any) -> None:
    if unexpected := _not_harmless(report["unexpected_keys"], config):
        advice = ""
        if any(_is_weight_scale(name) or name.endswith(".qweight") for name in unexpected):
            advice = "; is its quantization_config missing or wrong?"
        elif report["missing_keys"]:
            advice = f", and lacks {_some(report['missing_keys'])}"
        raise ValueError(f"it has weights that the model does not, {_some(unexpected)}{advice}")
    if report["missing_keys"]:
        raise ValueError(f"it lacks the weights {_some(report['missing_keys'])}")
    if report["mismatched_keys"]:
        name, stored, wanted = min(report["mismatched_keys"])
        raise ValueError(f"{name} has the shape {[*stored]}, where its config implies {[*wanted]}")


def _not_harmless(names: Iterable[str], config: Any) -> list[str]:
    first = getattr(config, "num_hidden_layers", 0)
    predictors = range(first, first + (getattr(config, "num_nextn_predict_layers", 0) or 0))
    return [
        name
        for name in names
        if not is_harmless(name)
        and not ((layer := _LAYER.search(name)) and int(layer[1]) in predictors)
    ]


def _some(names: Collection[str]) -> str:
    return min(names) + (f" and {len(names) - 1} more" if len(names) > 1 else "")
