"""A C-level function can only be called: as a value it compiles, and is a NameError when run."""

import ast
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
DECLARED = re.compile(r"^c(?:p)?def (?!class|struct|extern)[^(\n]*?(\w+)\(", re.MULTILINE)
COMPILED = [path for path in sorted(SOURCE.rglob("*.pxd")) if path.with_suffix(".py").exists()]


@pytest.mark.parametrize("path", COMPILED, ids=lambda path: f"{path.parent.name}.{path.stem}")
def test_functions_of_other_compiled_modules_are_only_called(path):
    tree = ast.parse(path.with_suffix(".py").read_text("utf-8"))
    imports = [
        line
        for block in tree.body
        if isinstance(block, ast.If) and ast.unparse(block.test) == "not cython.compiled"
        for line in block.body
        if isinstance(line, ast.ImportFrom)
    ]
    functions = set()
    for line in imports:
        declarations = SOURCE / (line.module.replace(".", "/") + ".pxd")
        if declarations.exists():
            names = {alias.name for alias in line.names}
            functions |= names & set(DECLARED.findall(declarations.read_text("utf-8")))
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    values = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
    misused = [node for node in values if node.id in functions and isinstance(node.ctx, ast.Load)]
    assert [(node.id, node.lineno) for node in misused] == []
