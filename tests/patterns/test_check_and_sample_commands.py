import io
import json
import subprocess
import sys

import pytest

from handrail.cli import COMMANDS, main

SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": ["no", "2020-01-01"]}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}
YAML = """\
type: object
properties:
  a: {enum: [no, 2020-01-01]}
  b:
    type: integer
required: [a, b]
"""
TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "hi"}}
LEGACY_TAG = {"structures": [{"begin": "<f>", "schema": None, "end": "</f>"}], "triggers": ["<f"]}
FILES = [
    ("a.json", json.dumps(SCHEMA, indent=2), "json_schema", '{"a": "no",\n"b": 1}', '{"a": "no"}'),
    ("a.YAML", YAML, "json_schema", '{"a": "2020-01-01", "b": 1}', '{"a": false, "b": 1}'),
    ("a.yml", YAML, "json_schema", '{"a": "no", "b": 1}', "{}"),
    ("a.json", json.dumps(TAG), "structural_tag", "hi", "ho"),
    ("a", json.dumps(LEGACY_TAG), "structural_tag", "so <f>1</f>", "<f>?"),
    ("a.json", '["yes", "no"]', "choice", "no", "n"),
    ("a.regex", "é[0-9]+\n \n\n", "regex", "é12", "é1x"),
    ("a.gbnf", 'root ::= "a" rest\nrest ::= "\\nb"\n', "ebnf", "a\nb", "a"),
    ("a.lark", 'start: "a" REST\nREST: /b+/\n', "lark", "abb", "b"),
]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, data in files.items():
            (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        status = main(arguments)
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(("name", "source", "kind", "good", "bad"), FILES)
def test_every_kind_of_file(run, saved, name, source, kind, good, bad):
    files = {name: saved(source), "good": saved(good + "\n")}
    assert run("check", name, "--text-file", "good", **files) == (
        0,
        f"{name}: ok ({kind})\ngood: matches\n",
    )
    status, printed = run("check", name, "--text", bad, good)
    assert status == 1 and "text 1: line 1, column" in printed and "text 2: matches" in printed

    status, printed = run("sample", name, "-n", "3", "--seed", "1", "--quote")
    samples = [json.loads(line) for line in printed.split("\n")[:-1]]
    assert status == 0 and len(samples) == 3
    assert run("check", name, *(f"--text={text}" for text in samples))[0] == 0


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("a.json", '{"properties": {"a": {"pattern": "("}}}', "/properties/a/pattern"),
        ("a.json", '{\n"type": }', "line 2"),
        ("a.regex", "\n", "empty"),
        ("a.regex", "a+ \n", "ends with a space"),
        ("a.yaml", "a: [1\nb: 2", "line 2"),
        ("a.yaml", "&a {not: *a}", "no JSON form"),
        ("a.regex", "a(b", "position 1"),
        ("a.ebnf", 'root ::= "a"\nb ::= (', "line 2"),
        ("a.txt", "a+", "--kind"),
        ("a.json", "{}".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_refusal_says_where(run, name, source, message):
    status, printed = run("check", name, **{name: source})
    assert status == 1 and printed.startswith(f"handrail check: {name}: ") and message in printed


def test_notes_and_hints(run):
    assert "colour" in run("check", "a", a='{"type": "string", "format": "colour"}')[1]
    schema = json.dumps(SCHEMA)
    assert "with --any-order\n" in run("check", "a", "--text", '{"b":1,"a":"no"}', a=schema)[1]
    assert "with --extra-keys\n" in run("check", "a", "--text", '{"a":"no","b":1,"c":1}')[1]
    assert run("check", "a", "--any-order", "--text", '{"b":1,"a":"no"}')[0] == 0
    assert "::=" in run("check", "a", "--ebnf")[1]


def test_standard_input_and_a_missing_file(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"ab{2}\n")))
    assert run("sample", "-", "--kind", "regex", "-n", "1") == (0, "abb\n")
    status, printed = run("check", "absent.json")
    assert status == 1 and "absent.json" in printed


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "ruamel.yaml", None)
    assert "`yaml` extra" in run("check", "a.yaml", **{"a.yaml": "{}"})[1]


def test_a_tokenizer_brings_its_special_tokens(run):
    pytest.importorskip("transformers")
    tokenizer = ("--tokenizer", "HuggingFaceTB/SmolLM2-135M-Instruct")
    files = {"a.lark": 'start: <|im_start|> "user"'}
    assert run("check", "a.lark", **files)[0] == 1
    assert run("sample", "a.lark", "-n", "1", *tokenizer)[1].startswith("<|im_start|>user\n")


def test_help_needs_no_torch():
    pytest.importorskip("fastapi", reason="most commands need the `serve` extra")
    script = """
import contextlib, sys
from handrail.cli import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert all(f"usage: handrail {command}" in result.stdout for command in COMMANDS)


def test_a_terminal_that_is_not_utf8(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert run("sample", "a.regex", "-n", "1", **{"a.regex": "é"})[0] == 0
    assert sys.stdout.buffer.getvalue() == b"\\xe9\n"
