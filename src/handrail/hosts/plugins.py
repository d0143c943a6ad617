"""What each host calls as it starts. Nothing here acts until the host's switch is set."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from handrail.hosts.patching import wrap
from handrail.hosts.settings import NAME, require_version, setting
from handrail.hosts.stops import SURPLUS, without_surplus
from handrail_startup import after_import


def vllm() -> None:
    """Run as a general plug-in. The switch is `HANDRAIL_VLLM=1`."""
    if setting("vllm", bool, False):
        require_version("vLLM", import_module("vllm").__version__, "0.32", "0.36")
        import_module("handrail.hosts.vllm").install()


def sglang() -> None:
    """The `sglang.srt.plugins` entry point. The switch is `--grammar-backend handrail`."""
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.server_args import add_grammar_backend_choices

    def create(*arguments: Any) -> Any:
        # Checked here, since SGLang only logs what an entry point raises.
        require_version("SGLang", import_module("sglang").__version__, "1.0", "1.0")
        return import_module("handrail.hosts.sglang").create_backend(*arguments)

    register_grammar_backend(NAME, create)
    add_grammar_backend_choices([NAME])
    if module := sys.modules.get("sglang.srt.managers.detokenizer_manager"):
        wrap(module.DetokenizerManager, "trim_matched_stop", _trim_at_our_stop)


def _trim_at_our_stop(
    original: Callable[..., Any], manager: Any, output: Any, reason: Any, no_stop_trim: bool
) -> Any:
    """SGLang would trim at a stop string's first occurrence, which may lie inside a tool call."""
    if not (isinstance(output, str) and reason and SURPLUS in reason):
        return original(manager, output, reason, no_stop_trim)
    return without_surplus(output, reason.pop(SURPLUS))


def lmdeploy() -> None:
    """Run once LMDeploy is imported, in workers too. The switch is `HANDRAIL_LMDEPLOY=1`."""

    def attach(module_name: str, installer: str) -> None:
        def install(module: ModuleType) -> None:
            if setting("lmdeploy", bool, False):
                version = import_module("lmdeploy.version").__version__
                require_version("LMDeploy", version, "0.18", "0.18")
                getattr(import_module("handrail.hosts.lmdeploy"), installer)(module)

        after_import(module_name, install)

    attach("lmdeploy.serve.core.async_engine", "install_in_front_end")
    attach("lmdeploy.pytorch.engine.model_agent.agent", "install_in_worker")
