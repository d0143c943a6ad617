"""Rules for the compiled modules that Cython itself does not enforce."""

import ast
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
DECLARED = re.compile(r"^c(?:p)?def (?!class|struct|extern)[^(\n]*?(\w+)\(", re.MULTILINE)
COMPILED = [path for path in sorted(SOURCE.rglob("*.pxd")) if path.with_suffix(".py").exists()]


@pytest.mark.parametrize("path", COMPILED, ids=lambda path: f"{path.parent.name}.{path.stem}")
def test_functions_of_other_compiled_modules_are_only_called(path):
    """As a value, a C-level function compiles, and is a NameError when run."""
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


UNSAFE = re.compile(
    r"boundscheck[=(]False|cython\.(pp?_\w+|pointer|address|NULL)\b|cimports\.libc"
    r"|cimports\.cpython\.(?!pythread)|\bdef .*\w\*|<\w+\*>|PyObject\*"
    # Indexing a pointer that an unsafe module declares.
    r"|\.(bitmap|data|slots|table)\[|edges\.starts|trie\.(nodes|labels|steps|spellings|ids|kinds)\b"
)


def is_unsafe(path):
    text = path.read_text("utf-8")
    return (
        path.suffix == ".pxd" or "import cython" in text or "# cython:" in text
    ) and UNSAFE.search(text) is not None


def test_unsafe_code_is_only_where_the_manual_says_and_states_its_invariants():
    package = SOURCE / "handrail"
    page = (SOURCE.parent / "docs/engine.md").read_text("utf-8").partition("## Unsafe code")[2]
    listed = re.findall(r"`([\w/]+)`", "".join(re.findall(r"^\|.*?\|", page, re.MULTILINE)))
    paths = [*package.rglob("*.py"), *package.rglob("*.pxd")]
    found = {p.relative_to(package).with_suffix("").as_posix() for p in paths if is_unsafe(p)}
    kernels = "runtime/runners/cpu/"
    assert {kernels if name.startswith(kernels) else name for name in found} == set(listed)
    for name in set(listed) - {kernels}:
        texts = [path.read_text("utf-8") for path in package.glob(f"{name}.p[yx]*")]
        assert "Invariant" in "".join(texts), name
