"""The errors that a user can cause."""

from typing import Any


class HandrailError(Exception):
    """The base of every error that Handrail raises on purpose."""


class GrammarError(HandrailError, ValueError):
    """A constraint was refused. `where` is a JSON pointer, or a line and column.

    `param` is that of the `Named` part which holds the fault, if one does.
    """

    def __init__(self, reason: str, where: str = "", param: str | None = None) -> None:
        super().__init__(reason, where)
        self.param = param
        self.reason = reason
        self.where = where

    def __str__(self) -> str:
        return f"{self.reason} (at {self.where})" if self.where else self.reason


class WorkLimitError(GrammarError):
    """A constraint needs more work than a limit allows."""


class PrefixError(GrammarError):
    """Text that is already written leaves its constraint at the character `position`."""

    def __init__(self, reason: str, position: int) -> None:
        super().__init__(reason, f"position {position}")
        self.args, self.position = (reason, position), position


class MatcherError(HandrailError, RuntimeError):
    """A matcher cannot go on. Its state is unchanged, and no other matcher is affected."""


class VocabularyError(HandrailError, ValueError):
    """A tokenizer cannot be read, or a token id is not in the vocabulary."""


class RequestError(HandrailError, ValueError):
    """A request was refused. `param` names the field, and `status` is the HTTP status."""

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        super().__init__(message, param, status)
        self.message = message
        self.param = param
        self.status = status

    def __str__(self) -> str:
        return f"{self.param}: {self.message}" if self.param else self.message


class ContextLengthError(RequestError):
    """A prompt leaves no room for a reply in the model's context."""


def context_overflow(tokens: int, context_length: int, param: str) -> ContextLengthError:
    """`tokens` may be a lower bound. Clients know an overflow by these two phrases."""
    return ContextLengthError(
        f"prompt is too long: {tokens} tokens > {context_length - 1} maximum. This model's maximum "
        f"context length is {context_length} tokens, which leaves no room for a reply",
        param,
    )


class BudgetError(HandrailError, ValueError):
    """No output was found that fits a token budget. One of `sufficient` tokens is enough."""

    def __init__(self, budget: int, sufficient: int) -> None:
        super().__init__(budget, sufficient)
        self.budget = budget
        self.sufficient = sufficient

    def __str__(self) -> str:
        return f"{self.budget} tokens are too few for a valid output; {self.sufficient} are enough"


class OutputError(HandrailError, ValueError):
    """A reply, the `completion`, could not be turned into the type that was asked for."""

    def __init__(self, message: str, completion: Any) -> None:
        super().__init__(message, completion)
        self.completion = completion

    def __str__(self) -> str:
        return f"prompt {self.completion.index}: {self.args[0]}"
