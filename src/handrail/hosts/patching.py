"""Changes a host from outside, where it offers no hook."""

import functools
from collections.abc import Callable
from typing import Any

from handrail.hosts.settings import HostError


def replace(owner: Any, name: str, value: Any) -> None:
    """Like `setattr`, but a name that the host has dropped is an error, not a silent no-op."""
    if not hasattr(owner, name):
        raise HostError(f"Handrail cannot attach to this version: {owner!r} has no {name}")
    setattr(owner, name, value)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Routes calls of `owner.name` to `wrapper(original, ...)`. Doing so twice changes nothing."""
    original = getattr(owner, name, None)
    if getattr(original, "handrail_wrapper", None) is wrapper:
        return

    @functools.wraps(original)  # type: ignore[arg-type]
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    wrapped.handrail_wrapper = wrapper  # type: ignore[attr-defined]
    replace(owner, name, wrapped)
