"""What holds for the package as a whole."""

import ast
import importlib
import importlib.machinery
import re
import subprocess
import sys
import tomllib
from functools import cache
from graphlib import TopologicalSorter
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
CIMPORT = re.compile(r"^from (\S+) cimport \W*(\w*)", re.MULTILINE)
# From the bottom up. A module imports only from its own layer and from those before it.
LAYERS = "_compiled errors limits native vocabulary grammar parsing masks matching constraints"
LAYERS += " sampling chat runtime pipeline answers server llm __init__ hosts cli __main__"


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


def imports_of(name):
    """The modules that one imports or cimports, at any depth, in its source or its `.pxd`."""
    path, targets = SOURCES[name], []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            targets += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{name} has a relative import"
            targets += [f"{node.module}.{alias.name}" for alias in node.names]
    if path.with_suffix(".pxd").exists():
        for module, first in CIMPORT.findall(path.with_suffix(".pxd").read_text("utf-8")):
            targets.append(f"{module}.{first}")
    found = set()
    for target in targets:
        target = target.removeprefix("cython.cimports.")
        parent = target.rpartition(".")[0]
        choices = [target, f"{target}.__init__", parent, f"{parent}.__init__"]
        found.update([choice for choice in choices if choice in SOURCES][:1])
    return found - {name}


@cache
def import_graph():
    return {name: imports_of(name) for name in SOURCES}


def test_imports_point_only_down():
    def layer(name):
        return LAYERS.split().index(name.split(".")[1])

    graph = import_graph()
    assert [
        (name, used) for name in graph for used in graph[name] if layer(used) > layer(name)
    ] == []


def test_imports_form_no_circle():
    TopologicalSorter(import_graph()).prepare()  # its CycleError lists the modules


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
