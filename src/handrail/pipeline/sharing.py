"""Which part of a prompt may come from the KV cache of somebody else's.

A hit shows, in `cached_tokens` and in time. If a prefix could be reused at any length, a client
could read another's prompt by guessing one token at a time. So a prefix is reused only up to a
control token that ends or begins a message. The points lie where the other prompt has that token
too, so however a client forges its own, a hit confirms nothing less than a whole message.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass

from handrail.chat import Chat
from handrail.errors import RequestError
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
        added = info.tokenizer.added_tokens_decoder
        with suppress(RequestError):  # The model may have no template.
            turn = chat.prepare([{"role": role, "content": "a"} for role in _ROLES])
            # Some tokenizers add runs of whitespace, which a message's own text holds too.
            self._ids.update(i for i in turn.prompt_ids if i in added and added[i].content.strip())

    def reuse_points(self, prompt: list[int], sharing: Sharing) -> tuple[int, ...] | None:
        if sharing.trusted:
            return None
        return tuple(length for length, token in enumerate(prompt, 1) if token in self._ids)
