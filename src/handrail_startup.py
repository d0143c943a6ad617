"""Attaches Handrail to a host as it starts, or stops the start if that fails.

Python only prints what a `.pth` file raises, and vLLM only logs a plug-in that it cannot load;
either way the host would then serve with XGrammar. So this module stands outside the package and
imports nothing that can fail. It imports Handrail from inside the host, where an error is fatal.
"""

import importlib.util
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def watch() -> None:
    """Run by `handrail-hosts.pth` in each Python process that has a switch, so in workers too."""
    if _is_on("HANDRAIL_LMDEPLOY"):
        after_import("lmdeploy", lambda _: import_module("handrail.hosts.plugins").lmdeploy())
    if _is_on("HANDRAIL_VLLM"):
        after_import("vllm.plugins", _always_load)


def vllm() -> None:
    """The `vllm.general_plugins` entry point."""
    if _is_on("HANDRAIL_VLLM"):
        import_module("handrail.hosts.plugins").vllm()


def after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Calls `hook` with the module once it has run. If `hook` raises, so does the import."""
    if name in sys.modules:
        hook(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, hook))


def _is_on(switch: str) -> bool:
    return os.environ.get(switch, "").lower() not in ("", "0", "false", "no", "off")


def _always_load(plugins: Any) -> None:
    """Adds us to vLLM's general plug-ins, since `VLLM_PLUGINS` may list only others."""
    load = plugins.load_plugins_by_group

    def load_with_ours(group: str) -> dict[str, Callable[[], Any]]:
        return load(group) | ({"handrail": vllm} if group == "vllm.general_plugins" else {})

    plugins.load_plugins_by_group = load_with_ours


class _Watcher:
    """An import finder that leaves the finding to the others, and adds a hook to their loader."""

    def __init__(self, name: str, hook: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._hook = hook
        self._searching = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._run(execute, module)
        return spec

    def _run(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        if module.__name__ == self._name:  # a loader may serve other modules too
            self._hook(module)
