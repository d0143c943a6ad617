"""What is read from a tokenizer, and how its control and stop tokens are told from text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.errors import VocabularyError

# The shapes of <tool_call>, <|im_sep|>, [TOOL_CALLS], [/INST], ◁think▷ and ｜DSML｜.
_MARKER = re.compile(r"<\S.*>|\[/?[A-Za-z][\w.-]+\]|◁.+▷|｜.+｜")

_END_OF_TURN = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eom|>",
    "<|im_end|>",
    "<end_of_turn>",
    "<turn|>",
    "<|END_OF_TURN_TOKEN|>",
    "<|return|>",
    "<|call|>",
)
_END_OF_TEXT = (
    "<|endoftext|>",
    "<|end_of_text|>",
    "</s>",
    "<eos>",
    "<|eos|>",
    "[EOS]",
    "<｜end▁of▁sentence｜>",
)


def is_marker(text: str) -> bool:
    """Whether a token added after training is a control token, though not flagged as one."""
    return _MARKER.fullmatch(text) is not None


@dataclass
class Reading:
    tokens: list[bytes | None]
    special_tokens: dict[str, int]
    encode: Callable[[str], Sequence[int]] | None
    eos_token_id: int | None = None
    chat_template: str = ""

    def stop_token_ids(self) -> list[int]:
        """EOS and the chat template's end-of-turn tokens; with no EOS, every well-known name."""
        names = list(_END_OF_TURN)
        if "<|return|>" not in self.special_tokens:  # in Harmony, <|end|> only ends a channel
            names.append("<|end|>")
        if self.eos_token_id is None:
            ids, names = [], [*_END_OF_TEXT, *names]
        else:
            ids, names = [self.eos_token_id], [name for name in names if name in self.chat_template]
        ids += [self.special_tokens[name] for name in names if name in self.special_tokens]
        if not ids:
            raise VocabularyError("the tokenizer has no end-of-sequence token: pass stop_token_ids")
        return ids


def is_tiktoken(candidate: Any) -> bool:
    return hasattr(candidate, "decode_single_token_bytes")


def read_tiktoken(encoding: Any) -> Reading:
    if not is_tiktoken(encoding):
        raise VocabularyError(f"expected a tiktoken.Encoding, not {type(encoding).__name__}")
    tokens: list[bytes | None] = []
    while len(tokens) < encoding.n_vocab:
        try:
            tokens += map(encoding.decode_single_token_bytes, range(len(tokens), encoding.n_vocab))
        except KeyError:  # ranks may have gaps; those before this one were kept
            tokens.append(None)
    names = sorted(encoding.special_tokens_set)
    specials = {name: encoding.encode_single_token(name) for name in names}
    return Reading(tokens, specials, encoding.encode_ordinary)
