"""`handrail extract` and `handrail classify`: what they read, what they write, and resuming."""

import csv
import json
from pathlib import Path

import pytest
from test_runtime_images import picture, save_gemma3

from handrail.cli import gold, main
from handrail.cli.documents import read_documents
from handrail.cli.tables import cell
from handrail.errors import HandrailError

TEXTS = ["=cmd, «é»", "two\nlines"]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}


@pytest.fixture
def command(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text('id,text\n@a,"=1+1"\n1.10,<script>x\n')
    Path("s.json").write_text(json.dumps(SCHEMA))
    model = ["-m", tiny_model, "--max-context=256", "--kv-cache-bytes=4000000", "--threads=1"]
    return lambda line: main([*line.split(), *model])


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "saved",
    [
        'id,text\n1,"=cmd, «é»"\n2,"two\nlines"\n',
        '\ufeffsep=;\r\nid;Text \r\n1;=cmd, «é»\r\n;\r\n2;"two\r\nlines"\r\n',
        'Text\t\n\t\nid\ttext\t\n1\t=cmd, «é»\n2\t"two\nlines"',
        'text\n=cmd, «é»\n"two\nlines"\n',
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, saved):
    (tmp_path / "a.csv").write_bytes(saved.encode())
    documents = read_documents(str(tmp_path / "a.csv"), None, "text", "utf-8")
    assert [(each.text, each.error) for each in documents] == [(text, None) for text in TEXTS]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"id,body\n1,a\n", "no column named 'text'"),
        (b'id,text\n1,"a\n2,b\n', "row 2 is not CSV"),
        ("text\né".encode("cp1252"), "--encoding"),
        ("text\na".encode("utf-16-le"), "--encoding"),
        (b"text\n", "holds no texts"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, data, message):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(HandrailError, match=message):
        read_documents(str(tmp_path / "a.csv"), None, "text", "utf-8")


def test_a_folder_names_each_text_by_its_path(tmp_path):
    (tmp_path / "d").mkdir()
    for name, data in {"d/b.txt": b"B", "a.md": b"A", ".x": b"", "c.txt": b"\xff"}.items():
        (tmp_path / name).write_bytes(data)
    documents = read_documents(str(tmp_path), None, "text", "utf-8")
    found = [(json.loads(each.id), each.text, bool(each.error)) for each in documents]
    assert found == [("a.md", "A", False), ("c.txt", "", True), ("d/b.txt", "B", False)]


def test_no_cell_can_run():
    values = ["=A1", " +1", "-x", "@y", "a;=b", -1.5, "a-b"]
    assert list(map(cell, values)) == ["'=A1", "' +1", "'-x", "'@y", "a;'=b", "-1.5", "a-b"]


def test_extract_resumes_a_torn_csv_and_writes_its_review(command, capsys):
    line = "extract in.csv -s s.json -o out.csv --review r.html"
    assert command(line) == 0
    whole = Path("out.csv").read_bytes()
    assert [row["id"] for row in rows_of("out.csv")] == ["'@a", "1.10"]
    assert not any(c.startswith(tuple("=+-@")) for row in rows_of("out.csv") for c in row.values())
    page = Path("r.html").read_text()
    assert "<script" not in page and page.count("<article>") == 2 and "<mark" in page
    first = rows_of("out.csv")[0]
    Path("out.csv").write_bytes(whole[:-20])
    assert command(line) == 0
    assert "already answers 1 of 2" in capsys.readouterr().err
    assert rows_of("out.csv")[0] == first and len(rows_of("out.csv")) == 2
    edited = whole.replace(b"'@a,", b"mine,")
    Path("out.csv").write_bytes(edited)
    assert command(line) == 1
    assert Path("out.csv").read_bytes() == edited


def test_a_validator_of_a_class_fails_its_lines_alone(command, monkeypatch):
    Path("own_models.py").write_text(
        "import pydantic\nclass Note(pydantic.BaseModel):\n    a: str\n"
        "    def model_post_init(self, _):\n        assert self.a != 'b'\n"
    )
    monkeypatch.syspath_prepend(".")
    Path("in.jsonl").write_text('"b"\n{"id": 1.10, "text": "c"}\n{"body": "d"}\n')
    assert command("extract in.jsonl -s own_models:Note -o out.jsonl") == 1
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line).get("output") for line in lines] == [None, {"a": "c"}, None]
    assert '"id": 1.10' in lines[1]


def test_classify_is_scored_against_gold(command, capsys):
    line = "classify in.csv -l bug=Crashes -l billing -o out.csv"
    assert command(line) == 0
    label = rows_of("out.csv")[1]["label"]
    Path("gold.csv").write_text(f"id;Label\n1.10;{label}\n@a;neither\n")
    assert command(f"{line} --gold gold.csv") == 0
    assert "score 0.500" in capsys.readouterr().out


def test_a_review_overwrites_no_other_file(command):
    Path("mine.html").write_text("<p>Mine")
    for name in ("in.csv", "mine.html"):
        assert command(f"extract in.csv -s s.json --review {name}") == 1
    assert Path("mine.html").read_text() == "<p>Mine"


def test_the_report_finds_the_probability_to_trust():
    right = {1: {"n": "1.50", "who": ["Bo", "Al"]}, 2: {"n": None, "who": ["Cy"]}}
    first = [("n", "", 1.5, 0.9), ("who", "/0", "al", 0.8), ("who", "/1", "Bo", 0.7)]
    text = gold.report(right, {1: first, 2: [("n", "", 3, 0.6), ("who", "/0", "Cy", 0.5)]})
    assert "score 0.889" in text and "1 of 2 texts" in text
    assert "0.7 or more" in text and "3 of 5 values" in text


def test_a_folder_of_images_goes_to_a_review_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_gemma3("model")[1].save_pretrained("model")
    (tmp_path / "scans").mkdir()
    picture(1).save("scans/a.jpg")
    (tmp_path / "s.json").write_text('{"enum": ["paid", "due"]}')
    line = "extract scans -s s.json -o out.jsonl --review r.html -m model --kv-cache-bytes=4000000"
    assert main(line.split()) == 0
    assert json.loads((tmp_path / "out.jsonl").read_text())["output"] in ("paid", "due")
    assert '<img alt="a.jpg" src="data:image/jpeg;base64,' in (tmp_path / "r.html").read_text()
