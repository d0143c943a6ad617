"""What a front end needs to know about a model, read without its weights."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.errors import RequestError
from handrail.runtime.messages import ModelError
from handrail.runtime.models import gguf_files
from handrail.runtime.models.source import ModelSource, loading, locate
from handrail.runtime.models.vision import Vision
from handrail.sampling import SamplingParams
from handrail.vocabulary import Vocabulary
from handrail.vocabulary.huggingface import read_huggingface

_CONTEXT_IF_UNSTATED = 2048
_CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions", "seq_length")
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
# Model types that transformers does not know by name, but whose class it has.
_SAME_CLASS = {"kimi_k2": "deepseek_v3"}


@dataclass(frozen=True)
class ModelInfo:
    """`sampling_defaults` holds the `SamplingParams` fields that the model's authors set."""

    name: str
    tokenizer: Any
    vocabulary: Vocabulary
    context_length: int
    sampling_defaults: Mapping[str, Any] = field(default_factory=dict)
    vision: Vision | None = None


def load_model_info(
    model: str, trust_remote_code: bool = False, max_context: int | None = None
) -> ModelInfo:
    """Reads the tokenizer and the configuration of whatever `locate` finds."""
    source = locate(model, trust_remote_code)
    with loading(model):
        whole = read_config(source)
        config, tokenizer = whole.get_text_config(), _read_tokenizer(source, whole)
        generation = _generation_settings(source)
        declared = generation.get("eos_token_id", getattr(config, "eos_token_id", None))
        vocabulary = _vocabulary(tokenizer, config.vocab_size, declared)
        context_length, vision = _context_length(config), Vision.of(source, whole)
    if max_context is not None and max_context > context_length:
        raise ModelError(f"max_context is {max_context}, but {model} reads {context_length} tokens")
    defaults = _sampling_defaults(generation)
    return ModelInfo(model, tokenizer, vocabulary, max_context or context_length, defaults, vision)


def read_config(source: ModelSource) -> Any:
    """transformers' configuration of the model."""
    from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig

    if source.gguf is not None:
        return gguf_files.read_config(source.gguf)
    settings, _ = PreTrainedConfig.get_config_dict(source.location)
    kind = settings.get("model_type")
    if kind not in CONFIG_MAPPING and kind in _SAME_CLASS:
        settings = {k: v for k, v in settings.items() if k not in ("model_type", "auto_map")}
        return AutoConfig.for_model(_SAME_CLASS[kind], **settings)
    if kind not in CONFIG_MAPPING and "auto_map" in settings and not source.trust_remote_code:
        raise ValueError("it needs code of its own, which runs only with --trust-remote-code")
    return AutoConfig.from_pretrained(source.location, trust_remote_code=source.trust_remote_code)


def _read_tokenizer(source: ModelSource, config: Any) -> Any:
    from transformers import AutoTokenizer

    if source.adapter is not None and (source.adapter / "tokenizer_config.json").exists():
        location = str(source.adapter)
    elif source.gguf is not None:
        return gguf_files.read_tokenizer(source.gguf)
    else:
        location = source.location
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            location, config=config, trust_remote_code=source.trust_remote_code
        )
    except Exception as error:
        raise ValueError(f"its tokenizer is missing or unreadable: {error}") from error
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ValueError("its tokenizer is missing")  # some classes then make an empty one
    return tokenizer


def _generation_settings(source: ModelSource) -> dict[str, Any]:
    from transformers import GenerationConfig

    if source.gguf is not None:
        return gguf_files.generation_settings(source.gguf)
    try:
        return dict(GenerationConfig.from_pretrained(source.location).to_diff_dict())
    except OSError as error:
        if "valid JSON" in str(error):
            raise
        return {}  # the file is optional


def _vocabulary(tokenizer: Any, model_size: int, declared: int | list[int] | None) -> Vocabulary:
    """Its stop tokens are the tokenizer's and those that the model has `declared`."""
    reading = read_huggingface(tokenizer)
    known = max(len(reading.tokens), model_size)
    listed = [declared] if isinstance(declared, int) else declared or []
    stop_ids = [token_id for token_id in listed if 0 <= token_id < known]
    if reading.eos_token_id is not None or not stop_ids:
        stop_ids = [*reading.stop_token_ids(), *stop_ids]
    return Vocabulary.from_reading(reading, model_size, stop_ids)


def _sampling_defaults(generation: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {}
    for name in _SAMPLING_KEYS:
        with contextlib.suppress(KeyError, RequestError):  # a bad one would fail every request
            defaults[name] = getattr(SamplingParams(**{name: generation[name]}), name)
    return defaults


def rope_settings(config: Any) -> list[Mapping[str, Any]]:
    """The rotary embedding's settings: one set, or one for each type of layer."""
    rope = getattr(config, "rope_parameters", None) or {}
    return [each for each in rope.values() if isinstance(each, Mapping)] or [rope]


def _context_length(config: Any) -> int:
    stated = (getattr(config, key, None) for key in _CONTEXT_KEYS)
    length = next((int(n) for n in stated if n and n > 0), _CONTEXT_IF_UNSTATED)
    for rope in rope_settings(config):
        # Users switch YaRN on by adding its factor, and leave the stated length as it was.
        if rope.get("rope_type") == "yarn" and rope.get("factor"):
            original = rope.get("original_max_position_embeddings") or length
            length = max(length, int(original * rope["factor"]))
    return length
