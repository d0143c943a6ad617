"""Which part of a prompt may come from the KV cache of somebody else's.

A hit shows, in `cached_tokens` and in time. If a prefix could be reused at any length, a client
could read another's prompt by guessing one token at a time. So a prefix is reused only up to a
control token that ends or begins a message, and over the template's own text after it, such as a
role. The points lie where the other prompt has that token too, so however a client forges its own,
a hit confirms nothing less than a whole message.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from handrail.chat import Chat
from handrail.errors import RequestError
from handrail.runtime.cache.pages import common_prefix
from handrail.runtime.models.info import ModelInfo

_ROLES = ("system", "user", "assistant", "user")


@dataclass(frozen=True)
class Sharing:
    """Whom a job shares cached prefixes with."""

    scope: str | None = None
    """Nothing is shared between scopes."""
    trusted: bool = False
    """Whether all in the scope may know each other's prompts, and so share to the token."""

    @staticmethod
    def of(salt: str | None, key: str | None, trusted: bool) -> "Sharing":
        """A salt is a secret, so its holders trust each other. A key may be anybody's guess."""
        if not salt and not key:
            return Sharing(None, trusted)
        scope = hashlib.sha256(json.dumps([salt or None, key or None]).encode()).hexdigest()
        return Sharing(scope, trusted or bool(salt))


class MessageBoundaries:
    """The control tokens that a model's chat template writes round a plain message."""

    def __init__(self, info: ModelInfo, chat: Chat) -> None:
        self._ids = set(info.vocabulary.stop_token_ids)
        self._headers: set[tuple[int, ...]] = set()  # each a control token, and what follows it
        added = info.tokenizer.added_tokens_decoder
        with suppress(RequestError):  # The model may have no template.
            first, second = (
                chat.prepare([{"role": role, "content": text} for role in _ROLES]).prompt_ids
                for text in ("a", "9")
            )
            # Some tokenizers add runs of whitespace, which a message's own text holds too.
            self._ids.update(i for i in first if i in added and added[i].content.strip())
            for one, other in zip(self._parts(first), self._parts(second), strict=False):
                self._headers.add(tuple(one[: common_prefix(one, other)]))
        self._lengths = sorted({1, *map(len, self._headers)} - {0})

    def reuse_points(self, prompt: list[int], sharing: Sharing) -> tuple[int, ...] | None:
        if sharing.trusted:
            return None
        points = {
            at + length
            for at in self._places(prompt)
            for length in self._lengths
            if length == 1 or tuple(prompt[at : at + length]) in self._headers
        }
        return tuple(sorted(point for point in points if point <= len(prompt)))

    def _places(self, prompt: list[int]) -> list[int]:
        return [at for at, token in enumerate(prompt) if token in self._ids]

    def _parts(self, prompt: list[int]) -> list[list[int]]:
        """From each control token up to the next."""
        return [prompt[start:end] for start, end in pairwise([*self._places(prompt), len(prompt)])]
