"""GGUF files. transformers reads them, and this adds the settings that it passes over."""

import copy
import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from handrail.runtime.models.gguf_reader import open_gguf, shared_with_transformers

# Pre-tokenizers that split numbers into digits before GPT-2's own rule.
_SPLIT_DIGITS = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"}
_SAMPLING_KEYS = {
    "temp": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}
# A GGUF file names one stop token, and llama.cpp knows the others by their text.
_STOP_TOKENS = (
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>"),
    *("<end_of_turn>", "<|endoftext|>"),
)
_BLOCK = re.compile(r"blk\.(\d+)\.")


class TensorPlace(NamedTuple):
    kind: Any  # a `gguf.GGMLQuantizationType`
    shape: tuple[int, ...]
    offset: int
    size: int  # in bytes


class Header(NamedTuple):
    values: dict[str, Any]  # less the long lists, and with the architecture's name left off
    rope_factors: dict[str, np.ndarray]
    tensors: dict[str, TensorPlace]  # all the others
    stop_ids: list[int]


def read_header(file: Path) -> Header:
    return _header_of(open_gguf(file))


@lru_cache(maxsize=1)
def _header_of(reader: Any) -> Header:
    if reader.byte_order != "I":
        raise ValueError("it was written for a machine with the other byte order")
    prefix = reader.fields["general.architecture"].contents() + "."
    fields = {key.removeprefix(prefix): field for key, field in reader.fields.items()}
    values = {key: field.contents() for key, field in fields.items() if len(field.data) == 1}
    if values.get("split.count", 1) > 1:
        raise ValueError("it is one of several parts; join them with `llama-gguf-split --merge`")
    if "tokenizer.ggml.tokens" not in fields:
        raise ValueError("it has no tokenizer, so is not a whole language model")
    tokens = fields["tokenizer.ggml.tokens"].contents()
    stop_ids = [values.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot", "eom")]
    stop_ids += [tokens.index(text) for text in _STOP_TOKENS if text in tokens]
    if values["general.architecture"] == "phi3" and "<|end|>" in tokens:
        stop_ids.append(tokens.index("<|end|>"))
    places = {
        t.name: TensorPlace(t.tensor_type, (*t.shape.tolist()[::-1],), t.data_offset, t.n_bytes)
        for t in reader.tensors
    }
    return Header(
        values,
        {t.name: np.array(t.data) for t in reader.tensors if t.name.startswith("rope_")},
        {name: place for name, place in places.items() if not name.startswith("rope_")},
        [token_id for token_id in stop_ids if token_id is not None],
    )


@lru_cache(maxsize=1)
def _config_of(file: Path, _reader: Any) -> Any:
    from transformers import AutoConfig

    with shared_with_transformers():
        return AutoConfig.from_pretrained(file.parent, gguf_file=file.name)


def read_config(file: Path) -> Any:
    header = read_header(file)
    values = header.values
    config = copy.deepcopy(_config_of(file, open_gguf(file)))
    if "attention.key_length" in values and hasattr(config, "head_dim"):
        config.head_dim = values["attention.key_length"]
    if hasattr(config, "attention_bias"):
        config.attention_bias = "blk.0.attn_q.bias" in header.tensors or config.attention_bias
    if hasattr(config, "query_pre_attn_scalar"):
        # The file does not hold this. Only Gemma's 27B models depart from the head's size.
        is_27b = (config.model_type, config.num_hidden_layers) in (
            ("gemma2", 46),
            ("gemma3_text", 62),
        )
        share = config.hidden_size // config.num_attention_heads
        config.query_pre_attn_scalar = share if is_27b else config.head_dim
    if rope := getattr(config, "rope_parameters", None):
        rope = rope.get("full_attention", rope)
        if rope.get("rope_type", "default") == "default":
            rope.update(_rope_scaling(header))
    return config


def _rope_scaling(header: Header) -> dict[str, Any]:
    values, factors = header.values, header.rope_factors
    original = values.get("rope.scaling.original_context_length", values["context_length"])
    if "rope_factors_long.weight" in factors:
        return {
            "rope_type": "longrope",
            "long_factor": factors["rope_factors_long.weight"].tolist(),
            "short_factor": factors["rope_factors_short.weight"].tolist(),
            "original_max_position_embeddings": original,
        }
    kind, factor = values.get("rope.scaling.type", "linear"), values.get("rope.scaling.factor")
    if kind == "none" or factor in (None, 0, 1):
        return {}
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        return {"rope_type": kind, "factor": factor, "original_max_position_embeddings": original}
    raise ValueError(f"its rope scaling, {kind}, is not supported")


def read_tokenizer(file: Path) -> Any:
    from tokenizers import pre_tokenizers
    from transformers import AutoTokenizer

    with shared_with_transformers():
        tokenizer = AutoTokenizer.from_pretrained(file.parent, gguf_file=file.name)
    if read_header(file).values.get("tokenizer.ggml.pre") in _SPLIT_DIGITS:
        steps = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


def generation_settings(file: Path) -> dict[str, Any]:
    """What a checkpoint's generation_config.json would hold."""
    header = read_header(file)
    settings = {"eos_token_id": header.stop_ids}
    for key, name in _SAMPLING_KEYS.items():
        if (value := header.values.get(f"general.sampling.{key}")) is not None:
            settings[name] = round(value, 6)
    return settings


def finish_loading(model: Any, file: Path) -> None:
    """Applies Llama 3's rope scaling, and checks that no other tensor was passed over."""
    import torch

    header = read_header(file)
    if (factors := header.rope_factors.get("rope_freqs.weight")) is not None:
        for name, frequencies in model.named_buffers():
            if name.endswith("inv_freq") and frequencies.shape == factors.shape:
                frequencies.div_(torch.from_numpy(factors))
    layers = model.config.get_text_config().num_hidden_layers
    stored = sum(  # blocks past the last layer predict further tokens, and are not used
        math.prod(place.shape)
        for name, place in header.tensors.items()
        if not (block := _BLOCK.match(name)) or int(block[1]) < layers
    )
    if unread := max(0, stored - sum(weight.numel() for weight in model.state_dict().values())):
        raise ValueError(f"{type(model).__name__} has no place for {unread} of its weights")
