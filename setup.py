"""Compiles every module whose first line is a `# cython:` directive."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCE = Path("src")
JOBS = os.cpu_count() or 1

extensions = [
    Extension(
        ".".join(path.relative_to(SOURCE).with_suffix("").parts),
        [path.as_posix()],
        extra_compile_args=[] if os.name == "nt" else ["-O2", "-ftree-vectorize", "-g0"],
    )
    for path in sorted(SOURCE.rglob("*.py"))
    if path.read_bytes().startswith(b"# cython:")
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=[str(SOURCE)],
        cache=os.environ.get("CYTHON_CACHE_DIR", False),
    ),
    options={"build_ext": {"parallel": JOBS}},
)
