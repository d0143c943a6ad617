"""Runs the examples in the README and the manual, and follows their links.

A page's `python` blocks run from top to bottom in one namespace. In a `console` block, each
`handrail check` or `handrail sample` must print what stands under it, and `cat` makes the file that
it shows. A block after the line `<!-- not run -->` needs a GPU or a host, and is left out.
"""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

from handrail.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(
    r"^\$ ((?:cat|handrail check|handrail sample) .*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE
)
SERVER = "http://127.0.0.1:8000"


def blocks(page, language):
    """Each block, padded so that a traceback gives its line in the page."""
    text = PAGES[page]
    return [
        "\n" * text.count("\n", 0, match.start(3)) + match[3]
        for match in BLOCK.finditer(text)
        if match[2] == language and not match[1]
    ]


def commands(page):
    return [found for block in blocks(page, "console") for found in COMMAND.findall(block)]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A scratch folder to run in, which has the examples as a clone does."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, checkout, request, monkeypatch):
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks(page, "python"):
        if SERVER in block:
            block = block.replace(SERVER, request.getfixturevalue("smol").url)
        exec(compile(block, ROOT / page, "exec"), vars(module))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands_print_what_is_shown(page, checkout, capsys):
    for command, shown in commands(page):
        program, *arguments = shlex.split(command)
        if program == "cat":
            with open(arguments[0], "x", encoding="utf-8") as file:
                file.write(shown)
            continue
        main(arguments)
        printed = capsys.readouterr()
        assert (printed.out + printed.err).strip() == shown.strip(), command


def anchors(text):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", PAGES[page]))
    broken = []
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        path = (ROOT / page).parent / target if target else ROOT / page
        if not path.exists() or (anchor and anchor not in anchors(path.read_text("utf-8"))):
            broken.append(f"{target}#{anchor}")
    assert broken == []
