"""Three real vocabularies, from the tokenizer files in Meta's `llama-models` package."""

from functools import cache
from importlib.resources import files

import tiktoken
from tiktoken.load import load_tiktoken_bpe

SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL_TOKENS = 256

# The first merges of a BPE vocabulary are a smaller BPE vocabulary.
VOCABULARIES = {"32k": ("llama3", 32_000), "128k": ("llama3", 128_000), "200k": ("llama4", 200_000)}


@cache
def encoding_of(name: str = "128k") -> tiktoken.Encoding:
    model, size = VOCABULARIES[name]
    ranks = load_tiktoken_bpe(str(files("llama_models") / model / "tokenizer.model"))
    return tiktoken.Encoding(
        name,
        pat_str=SPLIT_PATTERN,
        mergeable_ranks={token: rank for token, rank in ranks.items() if rank < size},
        special_tokens={f"<|special_{i}|>": i for i in range(size, size + SPECIAL_TOKENS)},
    )


def text_tokens(encoding: tiktoken.Encoding) -> list[bytes]:
    return encoding.decode_tokens_bytes(range(encoding.n_vocab - SPECIAL_TOKENS))


def stop_token(encoding: tiktoken.Encoding) -> int:
    return encoding.n_vocab - SPECIAL_TOKENS + 1
