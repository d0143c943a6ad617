"""What holds for the package as a whole."""

import ast
import importlib
import importlib.machinery
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts): path
    for path in sorted((ROOT / "src" / "handrail").rglob("*.py"))
}
COMPILED = [name for name, path in SOURCES.items() if path.read_bytes().startswith(b"# cython:")]
LAYERS = ["errors", "limits", "vocabulary", "grammar", "matching", "sampling", "chat", "runtime"]
LAYERS += ["pipeline", "server", "llm", "hosts", "cli"]


@pytest.mark.parametrize("name", COMPILED)
def test_hot_modules_are_compiled(name):
    loader = importlib.import_module(name).__spec__.loader
    assert isinstance(loader, importlib.machinery.ExtensionFileLoader)


def test_the_library_and_its_tools_import_no_model_code():
    script = """
import sys
import handrail, handrail.chat, handrail.sampling, handrail.cli.check, handrail.cli.sample
print(*{"torch", "transformers", "fastapi", "cython", "Cython"} & sys.modules.keys())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout.strip(), result.stderr) == ("", "")


def test_imports_point_one_way():
    upward = []
    for name, path in SOURCES.items():
        layer = name.split(".")[1]
        for node in ast.walk(ast.parse(path.read_bytes())) if layer in LAYERS else ():
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("handrail."):
                used = node.module.split(".")[1]
                if used in LAYERS[LAYERS.index(layer) + 1 :]:
                    upward.append((name, node.module))
    assert upward == []


def test_every_requirement_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [
        project["project"]["dependencies"],
        *project["project"]["optional-dependencies"].values(),
        *project["dependency-groups"].values(),
    ]
    lines = (ROOT / "constraints.txt").read_text().splitlines()

    def names(requirements):
        return {canonicalize_name(Requirement(x).name) for x in requirements if isinstance(x, str)}

    assert set().union(*map(names, groups)) <= names(x for x in lines if not x.startswith("#"))
