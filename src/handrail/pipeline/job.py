"""The one internal request, onto which every wire protocol is mapped."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    model: str | None = None
    conversation: dict[str, Any] | None = None
    """The keyword arguments of `Chat.prepare`, but for `response` and `options`."""
    prompts: list[str | list[int]] | None = None
    """Raw prompts, in place of a conversation."""
    add_special_tokens: bool = True
    sampling: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of `SamplingParams`. None stands for the default."""
    response: tuple[str, Any] | None = None
    """The kind of constraint, named as `Constraint`'s method is, and its source."""
    options: dict[str, Any] = field(default_factory=dict)
    """`any_order`, `extra_keys` and `whitespace`. None stands for the server's default."""
    params: dict[str, str] = field(default_factory=dict)
    """What the protocol calls each field that an error may name."""
