"""Compiles every module whose first line is a `# cython:` directive, and the CPU kernels."""

import os
import re
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

SOURCE = Path("src")
JOBS = os.cpu_count() or 1
TARGET = sysconfig.get_platform()  # in a cross build, _PYTHON_HOST_PLATFORM sets it

ENGINE_FLAGS = [] if TARGET.startswith("win") else ["-O2", "-ftree-vectorize", "-g0"]
if TARGET.startswith("linux"):
    ENGINE_FLAGS.append("-fno-plt")  # calls into Python skip a stub
SANITIZE = bool(os.environ.get("HANDRAIL_SANITIZE"))  # set by scripts/sanitize
if SANITIZE:
    ENGINE_FLAGS = ["-O0", "-g1", "-fsanitize=address", "-DCYTHON_USE_FREELISTS=0"]

KERNELS = SOURCE / "handrail" / "runtime" / "runners" / "cpu" / "kernels"
KERNEL_FILES = (
    "vectors formats tiles rounding integers products packing quantising attention layers"
)
KERNEL_DIRECTIVES = "language_level=3, cdivision=True, boundscheck=False, wraparound=False"
KERNEL_FLAGS = "-O3 -g0 -fopenmp -ffp-contract=fast -fno-math-errno -fno-trapping-math -fno-wrapv"
# GCC must unroll the tiles' loops of fixed length and no others, and keep the order of their steps.
# Its guesses at branches go wrong in so much inlined code, and make it spill the wrong registers.
GCC_FLAGS = (
    " --param=max-completely-peeled-insns=6000 -fno-peel-loops -fno-aggressive-loop-optimizations"
    " -fno-tree-reassoc -fno-tree-sink -fno-tree-ter"
    " -fno-inline -fno-ipa-cp-clone -fno-guess-branch-probability"
)
if "clang" not in os.environ.get("CC", sysconfig.get_config_var("CC") or ""):
    KERNEL_FLAGS += GCC_FLAGS
AVX2 = "-mavx2 -mfma -mf16c"
AVX512 = f"{AVX2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512"
# For each instruction set: compiler flags, floats in a vector, and rows in a tile. A "dot" build
# also has an instruction for the dot product of bytes.
KERNEL_BUILDS = {
    "linux-x86_64": {
        "avx2": (AVX2, 8, 5),
        "dot_avx2": (f"{AVX2} -mavxvnni", 8, 5),
        "avx512": (AVX512, 16, 8),
        "dot_avx512": (f"{AVX512} -mavx512vnni", 16, 8),
    },
    "linux-aarch64": {"neon": ("", 4, 8), "dot_neon": ("-march=armv8.2-a+dotprod", 4, 8)},
}


def engine_modules() -> list[Extension]:
    """These must compile: there is no interpreted fallback."""
    paths = [path for path in SOURCE.rglob("*.py") if path.read_bytes().startswith(b"# cython:")]
    extensions = [
        Extension(
            ".".join(path.relative_to(SOURCE).with_suffix("").parts),
            [path.as_posix()],
            extra_compile_args=ENGINE_FLAGS,
        )
        for path in sorted(paths, key=lambda path: -path.stat().st_size)  # longest jobs first
    ]
    return cythonize(
        extensions,
        build_dir="build/cython",
        include_path=[str(SOURCE)],
        nthreads=JOBS if sys.platform == "linux" else 0,
        cache=os.environ.get("CYTHON_CACHE_DIR", False),
    )


def joined_kernels() -> Path:
    """The kernels' files as one, less their imports of each other, so that calls can be inlined."""
    text = f"# cython: {KERNEL_DIRECTIVES}, auto_pickle=False\n"
    text += "".join((KERNELS / f"{name}.py").read_text("utf-8") for name in KERNEL_FILES.split())
    text = re.sub(r"^from handrail\.\S+ import (\([^)]*\)|.*)", "", text, flags=re.MULTILINE)
    path = Path("build", "cython", "kernels.py")
    if not path.exists() or path.read_text("utf-8") != text:  # or it would always be compiled anew
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return path


def kernel_modules() -> list[Extension]:
    """One build for each instruction set. Without OpenMP they are left out, and torch serves."""
    modules = []
    builds = KERNEL_BUILDS.get(TARGET, {})
    for name, (flags, lanes, rows) in builds.items():
        (module,) = cythonize(
            Extension(
                f"handrail.runtime.runners.cpu.kernels_{name}", [joined_kernels().as_posix()]
            ),
            build_dir=f"build/cython/{name}",
            include_path=[str(SOURCE)],
        )
        # Set only now, since cythonize merges the settings of all the builds of one source.
        module.define_macros = [
            ("LANES", str(lanes)),
            ("TILE_ROWS", str(rows)),
            ("HAS_DOT", str(int(name.startswith("dot")))),
            ("CYTHON_INLINE", "inline __attribute__((always_inline))"),  # specialises the tiles
        ]
        module.extra_compile_args = f"{flags} {KERNEL_FLAGS}".split()
        module.extra_link_args = ["-fopenmp"]
        module.depends = ["setup.py"]
        module.optional = True
        modules.append(module)
    return modules


class BuildPy(build_py):
    """Also puts the start-up hook, for hosts that have no plug-ins, at the root of the wheel."""

    def run(self) -> None:
        super().run()
        self.mkpath(self.build_lib)
        self.copy_file(str(SOURCE / "handrail-hosts.pth"), self.build_lib)


setup(
    ext_modules=([] if SANITIZE else kernel_modules()) + engine_modules(),  # longest jobs first
    cmdclass={"build_py": BuildPy},
    options={"build_ext": {"parallel": JOBS}},
)
