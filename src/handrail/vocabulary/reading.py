"""What is read from a tokenizer, and how its control and stop tokens are told from text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.errors import VocabularyError

# Delimiters that ordinary text does not use: <|im_sep|>, <|tool_call>, ◁think▷, ｜DSML｜.
_CONTROL_DELIMITERS = re.compile(r"</?[|｜].*>|<.*[|｜]>|◁.+▷|｜.+｜")
# Brackets that markup and placeholders use too: <tool_call> and [/INST], but also <td> and [URL].
_BRACKETED = re.compile(r"</?(\S.*)>|\[/?([A-Za-z][\w.-]+)\]")
# Words that, in such brackets, name a part of a conversation or a reserved slot.
_CONTROL_WORDS = re.compile(
    r"think|thought|reason|reflect|scratch|answer|response|final|tool|function|invoke|parameter"
    r"|arg_|system|assistant|observation|channel|unused|reserved|special|extra_id|placeholder"
    r"|multimodal|(start|begin|end)_of_|^(fim|gh|jupyter|issue|commit)_|^(file|repo)_?(sep|name)"
    r"|(?<![a-z])(args|calls?|inst|sys|user|turn|image|[gs]?mask|pad|unk|[be]o[spt])"
    r"(?![a-z])",
    re.IGNORECASE,
)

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


def is_marker(text: str, chat_template: str = "") -> bool:
    """Whether an added token that is not flagged as special is a control token all the same.

    Such tokens are text, as Gemma's `<td>` is. But many models leave `<think>` and `<tool_call>`
    unflagged only so that decoding keeps them, and a reply's parser would act on one that stood
    inside a JSON string. They are known by their delimiters, their name or the chat template.
    """
    if _CONTROL_DELIMITERS.fullmatch(text):
        return True
    if (brackets := _BRACKETED.fullmatch(text)) is None:
        return False
    name = brackets[1] or brackets[2]
    in_template = any(f"{text[0]}{slash}{name}{text[-1]}" in chat_template for slash in ("", "/"))
    return in_template or _CONTROL_WORDS.search(name) is not None


@dataclass
class TokenTable:
    """What was read from a tokenizer, before it is checked and becomes a `Vocabulary`."""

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


def read_tiktoken(encoding: Any) -> TokenTable:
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
    return TokenTable(tokens, specials, encoding.encode_ordinary)
