"""The bytes of every token id."""

import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from handrail.errors import VocabularyError
from handrail.vocabulary.huggingface import read_huggingface
from handrail.vocabulary.reading import TokenTable, read_tiktoken
from handrail.vocabulary.spelling import split_longest_first, unspellable_ranges

# Sixteen times the largest vocabulary in use: a larger number is a mistake, not a model.
MAX_SIZE = 1 << 22
MAX_TOKEN_BYTES = 4096  # compiled code recurses once for each byte of a token


class Vocabulary:
    """What each token id means. Immutable, and safe to share between threads.

    `tokens[i]` holds the bytes of id `i`; an empty or `None` entry is never allowed as text.
    `special_tokens` names the control tokens, which only a grammar that names them allows.
    `size` is the width of the model's output layer. Ids from `len(tokens)` up to it are padding;
    if it is smaller, masks still cover every token, so that stop and special ids stay in range.
    `encode` is the tokenizer's own split of ordinary text.
    """

    def __init__(
        self,
        tokens: Sequence[bytes | None],
        *,
        special_tokens: Mapping[str, int] | None = None,
        stop_token_ids: Iterable[int] | int,
        size: int | None = None,
        encode: Callable[[str], Sequence[int]] | None = None,
    ) -> None:
        """Check the tokens, pad them to `size`, and blank the text of the special ones."""
        self.tokens: list[bytes] = [b"" if token is None else token for token in tokens]
        if len(self.tokens) > MAX_SIZE:
            raise VocabularyError(f"a vocabulary has at most {MAX_SIZE} tokens")
        if not set(map(type, self.tokens)) <= {bytes}:
            index = next(i for i, token in enumerate(self.tokens) if type(token) is not bytes)
            kind = type(self.tokens[index]).__name__
            raise VocabularyError(f"token {index} must be bytes or None, not {kind}")
        self.special_tokens: dict[str, int] = {
            name: _integer(token_id, f"the id of special token {name!r}", 0, MAX_SIZE - 1)
            for name, token_id in (special_tokens or {}).items()
        }
        self.special_names: dict[int, str] = {}
        for name, token_id in self.special_tokens.items():
            self.special_names.setdefault(token_id, name)

        known = max(len(self.tokens), max(self.special_names, default=-1) + 1)
        self.model_size = known if size is None else _integer(size, "the size", 1, MAX_SIZE)
        self.size = max(known, self.model_size)
        self.tokens += [b""] * (self.size - len(self.tokens))
        for token_id in self.special_names:
            self.tokens[token_id] = b""
        self._longest_token = max(map(len, self.tokens), default=0)
        if not self._longest_token:
            raise VocabularyError("the vocabulary has no ordinary token")
        if self._longest_token > MAX_TOKEN_BYTES:
            index = self.tokens.index(max(self.tokens, key=len))
            raise VocabularyError(f"token {index} is longer than {MAX_TOKEN_BYTES} bytes")
        self.stop_token_ids = self.checked_stop_ids(stop_token_ids)
        self._encode = encode

    @classmethod
    def from_huggingface(
        cls,
        tokenizer: Any,
        vocab_size: int | None = None,
        stop_token_ids: Iterable[int] | int | None = None,
    ) -> "Vocabulary":
        """Reads a `transformers` tokenizer or a `tokenizers.Tokenizer`.

        `vocab_size` is the model's. Without `stop_token_ids`, they are the tokenizer's EOS and
        the end-of-turn tokens of its chat template.
        """
        return cls.from_reading(read_huggingface(tokenizer), vocab_size, stop_token_ids)

    @classmethod
    def from_tiktoken(
        cls,
        encoding: Any,
        stop_token_ids: Iterable[int] | int | None = None,
        vocab_size: int | None = None,
    ) -> "Vocabulary":
        """Reads a `tiktoken.Encoding`. Without `stop_token_ids`, they are found by name."""
        return cls.from_reading(read_tiktoken(encoding), vocab_size, stop_token_ids)

    @classmethod
    def from_reading(
        cls, reading: TokenTable, size: int | None, stop_token_ids: Iterable[int] | int | None
    ) -> "Vocabulary":
        if stop_token_ids is None:
            stop_token_ids = reading.stop_token_ids()
        return cls(
            reading.tokens,
            special_tokens=reading.special_tokens,
            stop_token_ids=stop_token_ids,
            size=size,
            encode=reading.encode,
        )

    def checked_stop_ids(self, ids: Iterable[int] | int) -> tuple[int, ...]:
        """`ids` without repeats. There must be at least one, and each must be in range."""
        listed = ids if isinstance(ids, Iterable) else [ids]
        checked = [_integer(token_id, "a stop token id", 0, self.size - 1) for token_id in listed]
        if not checked:
            raise VocabularyError("stop_token_ids is empty, so no output could ever end")
        return tuple(dict.fromkeys(checked))

    def encode(self, text: str) -> list[int]:
        """Ordinary tokens that spell exactly `text`, split as the tokenizer would split it.

        Nothing is added or normalised, and the name of a special token is text like any other.
        """
        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            raise VocabularyError(f"the text has a lone surrogate at {error.start}") from None
        if self._encode is not None:
            ids = list(self._encode(text))
            if self._spells(ids, data):
                return ids
        return split_longest_first(data, self._ids_by_bytes, self._longest_token)

    def decode(self, ids: Iterable[int], specials: bool = False) -> bytes:
        """The bytes of `ids`. Special tokens give their names if `specials`, else nothing."""
        pieces = []
        for token_id in ids:
            if not 0 <= token_id < self.size:
                raise VocabularyError(f"token id {token_id} is not in 0 to {self.size - 1}")
            name = self.special_names.get(int(token_id)) if specials else None
            pieces.append(self.tokens[token_id] if name is None else name.encode())
        return b"".join(pieces)

    def token_id(self, text: str) -> int | None:
        """The special token with this name, or else the ordinary token with exactly this text."""
        if text in self.special_tokens:
            return self.special_tokens[text]
        return self._ids_by_bytes.get(text.encode(errors="surrogatepass"))

    def is_padding(self, token_id: int) -> bool:
        """Whether the id is neither text nor a special token."""
        return not self.tokens[token_id] and token_id not in self.special_names

    def other_token(self, excluded: Container[int]) -> int | None:
        """A token outside `excluded` that neither stops nor pads: ASCII text, if there is any."""
        found = None
        for token_id, text in enumerate(self.tokens):
            if not (
                token_id in excluded or token_id in self.stop_token_ids or self.is_padding(token_id)
            ):
                if text and text.isascii():
                    return token_id
                found = token_id if found is None else found
        return found

    @property
    def unspellable(self) -> tuple[tuple[int, int], ...]:
        """Inclusive ranges of the code points that no sequence of tokens spells on their own."""
        # Not `cached_property`: in Python 3.11 it takes a lock that a forked child may find held.
        fields = self.__dict__
        if "unspellable" not in fields:
            fields["unspellable"] = unspellable_ranges(self.tokens[: self.model_size])
        return fields["unspellable"]

    def _spells(self, ids: list[int], data: bytes) -> bool:
        """Tokenizers drop unknown bytes, and know nothing of a model narrower than they are."""
        if max(ids, default=0) >= self.model_size:
            return False
        pieces = [self.tokens[token_id] for token_id in ids]
        return all(pieces) and b"".join(pieces) == data

    @property
    def _ids_by_bytes(self) -> dict[bytes, int]:
        if "_ids_by_bytes" not in vars(self):
            # The later of two equal tokens wins: byte-fallback tokens come before the learnt ones.
            ids = dict(zip(self.tokens, range(self.model_size), strict=False))
            ids.pop(b"", None)
            vars(self)["_ids_by_bytes"] = ids
        return vars(self)["_ids_by_bytes"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ids_by_bytes"}

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return (
            f"Vocabulary(size={self.size}, special_tokens={len(self.special_tokens)}, "
            f"stop_token_ids={self.stop_token_ids})"
        )


def _integer(value: Any, what: str, low: int, high: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
        raise VocabularyError(f"{what} must be an integer from {low} to {high}, not {value!r}")
    return operator.index(value)
