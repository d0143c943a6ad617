"""What a front end needs to know about a model, read without its weights."""

import contextlib
from dataclasses import dataclass
from typing import Any

from handrail.runtime.messages import ModelError
from handrail.vocabulary import Vocabulary
from handrail.vocabulary.huggingface import read_huggingface

_CONTEXT_IF_UNSTATED = 2048


@dataclass(frozen=True)
class ModelInfo:
    name: str
    tokenizer: Any
    vocabulary: Vocabulary
    context_length: int


def load_model_info(
    model: str, trust_remote_code: bool = False, max_context: int | None = None
) -> ModelInfo:
    """Reads the tokenizer and the configuration of a hub id or a folder."""
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    try:
        config = AutoConfig.from_pretrained(model, trust_remote_code=trust_remote_code)
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot load {model} as a folder or a hub id: {error}") from error
    config = config.get_text_config()

    declared = getattr(config, "eos_token_id", None)
    with contextlib.suppress(OSError):  # the generation config is optional
        declared = GenerationConfig.from_pretrained(model).eos_token_id
    declared = [declared] if isinstance(declared, int) else declared or []
    reading = read_huggingface(tokenizer)
    known = max(len(reading.tokens), config.vocab_size)
    stop_ids = [token_id for token_id in declared if 0 <= token_id < known]
    if reading.eos_token_id is not None or not stop_ids:
        stop_ids = [*reading.stop_token_ids(), *stop_ids]
    vocabulary = Vocabulary.from_reading(reading, config.vocab_size, stop_ids)

    context_length = _context_length(config)
    if max_context is not None and max_context > context_length:
        raise ModelError(f"max_context is {max_context}, but {model} reads {context_length} tokens")
    return ModelInfo(model, tokenizer, vocabulary, max_context or context_length)


def _context_length(config: Any) -> int:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length, transformers re-encodes the positions of every sequence in the batch.
        return int(rope["original_max_position_embeddings"])
    return int(getattr(config, "max_position_embeddings", _CONTEXT_IF_UNSTATED))
