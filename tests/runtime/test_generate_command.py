"""What `handrail generate` writes, and where."""

import io
import json
import os
import subprocess
import sys
from decimal import Decimal
from itertools import islice
from pathlib import Path

import pytest
from tiny_models import tiny_fixture as tiny_fixture

from handrail.cli import main
from handrail.cli.results import Task, open_results
from handrail.errors import HandrailError
from handrail.llm import LLM

INPUT, OUTPUT = Path("in.jsonl"), Path("out.jsonl")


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


def test_a_schema_may_refer_to_another_file_which_its_answers_depend_on(generate, capsys):
    Path("part.json").write_text('{"const": 7}')
    assert generate('{"$ref": "part.json"}', "-o", str(OUTPUT)) == 0
    assert json.loads(OUTPUT.read_text())["output"] == 7
    Path("part.json").write_text('{"const": 8}')
    assert generate('{"$ref": "part.json"}', "-o", str(OUTPUT)) == 1
    assert "for another input, model or setting" in capsys.readouterr().err


def test_an_array_is_not_read_as_lines(generate, tmp_path, capsys):
    (tmp_path / "in.jsonl").write_text(json.dumps(["a", "b"], indent=2))
    assert generate("{}") == 1
    assert "is a JSON array" in capsys.readouterr().err


def test_the_output_does_not_overwrite_the_constraint(generate, tmp_path, capsys):
    assert generate("{}", "-o", "./s.json") == 1
    assert "overwrite --constraint" in capsys.readouterr().err
    assert (tmp_path / "s.json").read_text() == "{}"


@pytest.fixture
def batch(tiny, tmp_path, monkeypatch):
    """Runs the command from in.jsonl to out.jsonl, and notes the jobs that reach the model."""
    monkeypatch.chdir(tmp_path)
    complete = LLM.complete

    def watched(self, jobs):
        replies = complete(self, (run.jobs.append(job) or job for job in jobs))
        yield from islice(replies, run.interrupt_after)
        if run.interrupt_after is not None:
            raise KeyboardInterrupt

    def run(*arguments, lines=None):
        if lines is not None:
            spelt = (line if isinstance(line, str) else json.dumps(line) for line in lines)
            INPUT.write_text("\n".join(spelt) + "\n")
        run.jobs = []
        return main([*run.command, *map(str, arguments)])

    run.command = ["generate", "-m", str(tiny[0]), "--kv-cache-bytes", "4000000"]
    run.command += ["-i", str(INPUT), "-o", str(OUTPUT), "--max-tokens", "6"]
    run.interrupt_after = None
    monkeypatch.setattr(LLM, "complete", watched)
    return run


def prompts(count):
    return [{"id": number, "prompt": f"Hi {number}"} for number in range(count)]


def written(key="line"):
    return [json.loads(line).get(key) for line in OUTPUT.read_text().splitlines()]


SLOW = {"prompt": "slow", "max_tokens": 200, "ignore_eos": True}


def test_an_interrupted_run_keeps_its_work_and_resumes(batch, capsysbinary):
    assert batch("-o", "whole.jsonl", lines=[SLOW, *prompts(5)]) == 0
    batch.interrupt_after = 5
    assert batch("-o", "-") == batch() == 130
    assert written() == [2, 3, 4, 5, 6]
    assert capsysbinary.readouterr().out == OUTPUT.read_bytes()
    batch.interrupt_after = None
    assert (batch(), len(batch.jobs)) == (0, 1)
    assert OUTPUT.read_bytes() == Path("whole.jsonl").read_bytes()
    assert (batch(), batch.jobs) == (0, [])
    assert sorted(os.listdir()) == ["in.jsonl", "out.jsonl", "whole.jsonl"]


@pytest.mark.parametrize("tail", [b"", b"\0" * 9])
@pytest.mark.parametrize(("lost", "redone"), [(1, 0), (2, 1), (30, 1), (-3, 3)])
def test_a_torn_last_line_is_done_again(batch, lost, redone, tail):
    batch(lines=prompts(3))
    whole = OUTPUT.read_bytes()
    OUTPUT.write_bytes(whole[:-lost] + tail)
    assert (batch(), len(batch.jobs), OUTPUT.read_bytes()) == (0, redone, whole)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_FSIZE")
def test_a_full_disk_leaves_whole_lines(batch, capsys):
    import resource

    batch("-o", "whole.jsonl", lines=prompts(9))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        assert batch() == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "the same command resumes" in capsys.readouterr().err
    assert 0 < (saved := len(written())) < 9
    assert (batch(), len(batch.jobs)) == (0, 9 - saved)
    assert OUTPUT.read_bytes() == Path("whole.jsonl").read_bytes()


def test_results_outlive_a_kill(tmp_path):
    script = """
import os, sys
from handrail.cli.results import Task, open_results
tasks = [Task(line, None, (str(line),)) for line in (1, 2, 3)]
with open_results(sys.argv[1], tasks) as results:
    results.add(tasks[2], {"output": "c"})
    results.add(tasks[1], {"output": "b"})
    os._exit(9)
"""
    path = str(tmp_path / "out.jsonl")
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    tasks = [Task(line, None, (str(line),)) for line in (1, 2, 3)]
    with open_results(path, tasks) as results:
        assert results.pending == tasks[:1]
        with pytest.raises(HandrailError, match="another run"), open_results(path, tasks):
            pass
        results.add(tasks[0], {"output": "a"})
    assert [json.loads(line)["output"] for line in Path(path).read_text().splitlines()] == [*"abc"]


@pytest.mark.parametrize("contents", ["notes", "notes\n", '{"a": 1}\n', '{"line": 1}\n'])
def test_another_file_is_never_replaced_unasked(batch, capsys, contents):
    OUTPUT.write_text(contents)
    assert batch(lines=prompts(1)) == 1
    assert main([*batch.command[:5], "Hi", "-o", str(OUTPUT)]) == 1
    assert capsys.readouterr().err.count("--overwrite") == 2
    assert batch("--overwrite", "--regex", "(") == batch("--overwrite", "-m", "./absent") == 1
    assert OUTPUT.read_text() == contents
    assert (batch("--overwrite"), written()) == (0, [1])
    assert (batch("--overwrite"), batch.jobs) == (0, [])


def test_answers_to_another_command_are_neither_reused_nor_lost(batch):
    batch(lines=prompts(2))
    before = OUTPUT.read_bytes()
    for change in (["--system", "x"], ["--regex", "a"], ["--max-tokens", 7], ["--seed", 1]):
        assert batch(*change) == 1
    assert batch(lines=[{"id": 0, "prompt": "other"}, prompts(2)[1]]) == 1
    assert batch(lines=prompts(1)) == 1
    assert OUTPUT.read_bytes() == before


def test_answers_follow_their_lines_and_failures_are_tried_again(batch):
    long = {"id": "long", "prompt": "Hi", "regex": "[a-z]{40}"}
    short = [line | {"regex": "[ab]"} for line in prompts(2)]
    assert batch(lines=["bad", short[0], long, short[1], short[1]]) == 1
    assert batch("--max-tokens", 60, lines=[short[1], short[0], long, short[1]]) == 0
    assert (len(batch.jobs), written(), written("id")) == (1, [1, 2, 3, 4], [1, 0, "long", 1])


def test_an_output_without_fingerprints_is_resumed(batch):
    old = '{"line": 1, "id": 1.1, "output": {"a": 1.50}, "finish_reason": "stop"}\n'
    OUTPUT.write_text(old + '{"line": 2, "error": "the reply was cut short", "text": "{"}\n')
    assert batch(lines=['{"id": 2, "prompt": "a"}', '"b"']) == 1
    assert (batch(lines=['{"id": 1.10, "prompt": "a"}', '"b"', '"c"']), len(batch.jobs)) == (0, 2)
    assert OUTPUT.read_text().startswith(old) and written("error") == [None] * 3


@pytest.mark.parametrize("alias", ["hard link", "symlink", "stdin", "stdout"])
def test_the_input_is_never_the_output(batch, capsys, monkeypatch, alias):
    INPUT.write_text('"Hi"\n')
    with open(INPUT, "r+") as file, monkeypatch.context() as patch:
        if alias.startswith("std"):
            patch.setattr(sys, alias, file)
            arguments = ["-i", "-", "-o", INPUT] if alias == "stdin" else ["-o", "-"]
        else:
            (os.link if alias == "hard link" else os.symlink)(INPUT, OUTPUT)
            arguments = []
        assert batch(*arguments, "--overwrite") == 1
    assert "overwrite --input" in capsys.readouterr().err
    assert INPUT.read_text() == '"Hi"\n'


def test_a_linked_output_stays_a_link_and_keeps_its_mode(batch):
    Path("real.jsonl").touch(0o600)
    OUTPUT.symlink_to("real.jsonl")
    assert (batch(lines=[SLOW, *prompts(2)]), written()) == (0, [1, 2, 3])
    assert OUTPUT.is_symlink() and OUTPUT.stat().st_mode & 0o777 == 0o600


def test_ids_come_back_as_they_were_written(batch):
    ids = ["1.10", "1e3", "-0", "1E400", "9" * 5000, '"\\u00e9"', "null", '{"a" :[1.0]}', '"007"']
    assert batch(lines=[f'{{ "prompt" : "a}}" , "id" : {text} }}' for text in ids]) == 0
    for text, line in zip(ids, OUTPUT.read_text().splitlines(), strict=True):
        assert f'"id": {text}, "output"' in line
    assert (batch(), batch.jobs) == (0, [])


def test_a_line_has_settings_of_its_own(batch):
    schema = {"name": "s", "schema": {"const": 1}}
    lines = [
        {"prompt": "a", "label": float("nan"), "text": "mine", "max_tokens": None, "temprature": 1},
        {"prompt": "a", "system": "Own.", "max_tokens": 30.0, "seed": 5, "temperature": 0.5},
        '{"prompt": "a", "max_tokens": 40, "json_schema": {"const": 0.1234567890123456789012}}',
        {"prompt": "a", "response_format": {"type": "json_schema", "json_schema": schema}},
        {"messages": [{"role": "user", "content": "a"}], "choice": ["no"]},
    ]
    assert batch("--system", "All.", "--regex", "y", lines=lines) == 0
    assert written("output") == ["y", "y", pytest.approx(0.123456789), 1, "no"]
    assert "0.1234567890123456789012" in OUTPUT.read_text()
    assert 'did you mean "temperature"' in written("warnings")[0][0]
    first, second = batch.jobs[:2]
    assert [job.source.messages[0]["content"] for job in (first, second)] == ["All.", "Own."]
    assert (first.params.max_tokens, first.params.temperature) == (6, 0)
    assert (second.params.max_tokens, second.params.seed, second.params.temperature) == (30, 5, 0.5)


def test_a_setting_that_cannot_be_honoured_fails_its_line(batch):
    settings = [
        *({"n": 2}, {"logprobs": True}, {"max_tokens": "5"}, {"maxTokens": 5}, {"system": 1}),
        *({"schema": {}}, {"json_schema": 3}, {"regex": "("}, {"model": "other"}, {"best_of": 2}),
        {"id": float("nan")},
    ]
    assert batch(lines=[{"prompt": "a"} | setting for setting in settings]) == 1
    assert [error.partition(":")[0] for error in written("error")] == [min(x) for x in settings]
