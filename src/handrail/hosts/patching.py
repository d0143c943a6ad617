"""Changes a host from outside, where it offers no hook."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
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


def after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Calls `hook` with the module once it has run. If `hook` raises, so does the import."""
    if name in sys.modules:
        hook(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, hook))


class _Watcher:
    def __init__(self, name: str, hook: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._hook = hook
        self._searching = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None:
            wrap(spec.loader, "exec_module", self._run)
        return spec

    def _run(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        if module.__name__ == self._name:  # a loader may serve other modules too
            self._hook(module)
