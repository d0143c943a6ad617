"""Stands in for SGLang's kernels, which it imports but never calls for a Llama model on a CPU."""

import sys
from importlib.machinery import ModuleSpec


def __getattr__(name):
    if name.startswith("__") or name == "scalar_type":
        raise AttributeError(name)

    def kernel(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel's {name} is not available in these tests")

    return kernel


class _Submodules:
    def find_spec(self, name, path, target=None):
        # SGLang has its own fallback for scalar_type, and uses it at import time.
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(_Submodules())
