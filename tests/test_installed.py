"""What an install must hold besides Python modules. A build leaves these out without failing."""

import platform
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.resources import files

import pytest

KERNEL_BUILDS = {"x86_64": "avx2", "aarch64": "neon"}


@pytest.mark.parametrize(
    "name",
    [
        "py.typed",
        "cli/review.html",
        "server/playground/index.html",
        "server/playground/main.js",
        "server/playground/page.css",
    ],
)
def test_data_files_are_installed(name):
    assert (files("handrail") / name).is_file()


@pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() not in KERNEL_BUILDS, reason="has no kernels"
)
@pytest.mark.parametrize("prefix", ["", "dot_"])
def test_the_cpu_kernels_were_compiled(prefix):
    name = f"kernels_{prefix}{KERNEL_BUILDS[platform.machine()]}{EXTENSION_SUFFIXES[0]}"
    assert (files("handrail") / "runtime/runners/cpu" / name).is_file()
