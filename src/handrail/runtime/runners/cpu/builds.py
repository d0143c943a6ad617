"""Finds the build of the kernels that suits this CPU."""

import importlib
import importlib.util
from types import ModuleType

import torch

_WIDTHS = {"AVX512": "avx512", "AVX2": "avx2"}


def load_kernels() -> ModuleType | None:
    """The fastest build, if there is one. ATEN_CPU_CAPABILITY=avx2 picks the narrower vectors."""
    name = _WIDTHS.get(torch.backends.cpu.get_cpu_capability(), "neon")
    kernels = _load(name)
    return _load(f"dot_{name}") or kernels if kernels and kernels.has_dot_instruction() else kernels


def _load(build: str) -> ModuleType | None:
    name = f"handrail.runtime.runners.cpu.kernels_{build}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None
