"""The engine's settings, and their command-line flags."""

import argparse
from dataclasses import dataclass, field, fields
from typing import Any

from handrail.runtime.messages import ModelError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DTYPES = ("auto", "float32", "bfloat16", "float16")
QUANTIZATIONS = ("int8", "int4")


def _setting(default: Any, meaning: str, **argument: Any) -> Any:
    return field(default=default, metadata={"help": meaning, **argument})


def _count(default: int | None, meaning: str) -> Any:
    return _setting(default, meaning, type=int, metavar="N")


def _switch(default: bool, meaning: str) -> Any:
    return _setting(default, meaning, action=argparse.BooleanOptionalAction)


@dataclass(frozen=True)
class EngineConfig:
    model: str = DEFAULT_MODEL
    device: str = _setting("auto", "cpu, cuda or cuda:N; auto takes a GPU if there is one")
    dtype: str = _setting(
        "auto", "auto is float32 on a CPU and the checkpoint's type on a GPU", choices=DTYPES
    )
    quantize: str | None = _setting(
        None, "round the weights to 8 or 4 bits as they load, on a CPU", choices=QUANTIZATIONS
    )
    threads: int | None = _count(None, "CPU threads for the model (default: one for each core)")
    max_context: int | None = _count(None, "tokens in a prompt and reply (default: the model's)")
    kv_cache_bytes: int | None = _count(None, "size of the KV cache (default: from the device)")
    reserve_cache: bool = _switch(False, "take the KV cache's memory at start-up, not on first use")
    max_running: int | None = _count(None, "sequences in one batch (default: from the device)")
    max_batch_tokens: int | None = _count(None, "tokens in one pass (default: from the device)")
    prefix_cache: bool = _switch(True, "reuse the KV cache of a prompt's beginning")
    forced_tokens: bool = _switch(True, "append what the grammar forces without a step each")
    drafts: bool = _switch(True, "confirm guesses at the next tokens in the same pass")
    allowed_rows: bool = _switch(True, "compute only the logits that the grammar allows")
    kernels: bool = _switch(True, "run on Handrail's own kernels, and not on plain torch")
    trust_remote_code: bool = _switch(False, "run code that comes with the model")

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise ModelError(f"dtype must be one of {', '.join(DTYPES)}, not {self.dtype!r}")
        if self.quantize not in (None, *QUANTIZATIONS):
            raise ModelError(f"quantize must be int8, int4 or None, not {self.quantize!r}")
        for setting in fields(self):
            value = getattr(self, setting.name)
            if setting.metadata.get("type") is int and value is not None and value < 1:
                raise ModelError(f"{setting.name} must be at least 1, not {value}")


def add_engine_arguments(parser: argparse.ArgumentParser, long_lived: bool = True) -> None:
    """Adds a flag for each setting but `model`, which each command declares in its own way."""
    defaults = EngineConfig(reserve_cache=long_lived)
    group = parser.add_argument_group("model runtime")
    for setting in fields(EngineConfig):
        if options := dict(setting.metadata):
            if (default := getattr(defaults, setting.name)) is not None:
                options["help"] += f" (default: {default})"
            flag = "--" + setting.name.replace("_", "-")
            group.add_argument(flag, default=default, **options)


def engine_config(args: argparse.Namespace) -> EngineConfig:
    return EngineConfig(**{item.name: getattr(args, item.name) for item in fields(EngineConfig)})
