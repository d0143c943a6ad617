"""What `handrail generate` writes, and where."""

import io
import json
import sys
from decimal import Decimal

import pytest
from tiny_models import tiny_fixture as tiny_fixture

from handrail.cli import main


@pytest.fixture
def generate(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text('"Hi"\n')

    def run(schema, *arguments):
        (tmp_path / "s.json").write_text(schema)
        model = ["-m", str(tiny[0]), "--kv-cache-bytes", "4000000"]
        return main(["generate", *model, "-i", "in.jsonl", "-c", "s.json", *arguments])

    return run


def test_a_number_keeps_its_digits(generate, capsys):
    number = "0.1234567890123456789012"
    assert generate(f'{{"const": [{number}]}}', "-o", "-") == 0
    assert json.loads(capsys.readouterr().out, parse_float=Decimal)["output"] == [Decimal(number)]


def test_lines_are_utf8_in_any_locale(generate, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert generate('{"const": "\\u00e9"}') == 0
    assert json.loads(sys.stdout.buffer.getvalue())["output"] == "é"


def test_an_array_is_not_read_as_lines(generate, tmp_path, capsys):
    (tmp_path / "in.jsonl").write_text(json.dumps(["a", "b"], indent=2))
    assert generate("{}") == 1
    assert "is a JSON array" in capsys.readouterr().err


def test_the_output_does_not_overwrite_the_constraint(generate, tmp_path, capsys):
    assert generate("{}", "-o", "./s.json") == 1
    assert "overwrite --constraint" in capsys.readouterr().err
    assert (tmp_path / "s.json").read_text() == "{}"
