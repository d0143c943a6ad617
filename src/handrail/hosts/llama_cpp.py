"""Constrains llama-cpp-python."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np

from handrail import Grammar, Vocabulary, apply_bitmask
from handrail.hosts.guard import logger
from handrail.hosts.prefixes import PrefixMasks
from handrail.hosts.settings import HostError, require_version
from handrail.vocabulary.reading import is_marker

# `Llama.detokenize` garbles any token that is longer, so such tokens are never allowed.
_LONGEST_TOKEN = 32


def read_vocabulary(model: llama_cpp.Llama) -> Vocabulary:
    """The model's vocabulary. Its stop tokens are all those that end generation in llama.cpp."""
    require_version("llama-cpp-python", llama_cpp.__version__, "0.3", "0.3")
    if model.draft_model is not None:
        raise HostError(
            "Handrail cannot constrain a model with a draft_model: llama-cpp-python does not "
            "tell a logits processor which draft token it is at"
        )
    vocab = llama_cpp.llama_model_get_vocab(model.model)
    control = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
    buffer = ctypes.create_string_buffer(_LONGEST_TOKEN)
    template = model.metadata.get("tokenizer.chat_template", "")
    tokens, specials, stops = [], {}, []
    for token_id in range(model.n_vocab()):
        length = llama_cpp.llama_token_to_piece(vocab, token_id, buffer, len(buffer), 0, False)
        tokens.append(buffer.raw[: max(length, 0)])
        attributes = llama_cpp.llama_vocab_get_attr(vocab, token_id)
        if attributes & (control | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED):
            name = llama_cpp.llama_vocab_get_text(vocab, token_id).decode()
            if attributes & control or is_marker(name, template):
                specials[name] = token_id
        if llama_cpp.llama_vocab_is_eog(vocab, token_id):
            stops.append(token_id)
    return Vocabulary(tokens, special_tokens=specials, stop_token_ids=stops)


class LogitsProcessor:
    """Pass it as `logits_processor=[...]`, inside `with processor:`.

    llama-cpp-python swallows what a processor raises, and samples on unconstrained. So a fault
    forces a stop token instead, and is raised when the `with` block ends.
    """

    def __init__(self, grammar: Grammar) -> None:
        self._masks = PrefixMasks(grammar, llama_cpp.Llama.generate)
        self.fault: Exception | None = None

    def __enter__(self) -> "LogitsProcessor":
        self._masks.reset()
        self.fault = None
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self.fault is not None and error is None:
            raise self.fault

    def __call__(self, input_ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        try:
            bitmask = self._masks.bitmask(input_ids[None])
            apply_bitmask(scores, bitmask)
            if np.isneginf(scores.max()):  # the grammar outranks earlier processors
                scores[:] = 0.0
                apply_bitmask(scores, bitmask)
        except Exception as error:
            logger.error("the grammar cannot go on, so the output is cut short: %s", error)
            self.fault = error
            scores[:] = -np.inf
            scores[self._masks.stop_token_ids[0]] = 0.0
        return scores
