"""Assist on a scripted model, which wants to write given texts, and on a tiny random one."""

import json
import math
import random
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from tiny_models import engine_fixture as engine_fixture
from tiny_models import prompt_of, request, run, start
from tiny_models import tiny_fixture as tiny_fixture

from handrail import Constraint
from handrail.runtime.cache.pages import PAGE_SIZE
from handrail.runtime.runners.readout import read_out

STRING, NUMBER = {"type": "string"}, {"type": "number"}
MAYBE = {"type": ["string", "null"]}
DATE = {"type": "string", "format": "date"}


class Scripted:
    """A runner whose model writes one of `wishes`, each with its weight, after the last `>`.

    It reads its context from the pages, so a wrong fork or rewind gives a wrong reply. Once it is
    off every script, it goes on with the wish whose text has the longest match with its own end.
    """

    takes_drafts = True

    def __init__(self, engine):
        self.page_count, self.vocabulary = engine.runner.page_count, engine.info.vocabulary
        self.pages, self.wishes, self.tokens_read = {}, {}, 0

    def copy_page(self, source, target):
        self.pages[target] = dict(self.pages[source])

    def start(self, batch):
        self.contexts = []
        self.tokens_read += len(batch.tokens)
        for span in batch.spans:
            for at, token in enumerate(span.tokens, span.start):
                self.pages.setdefault(span.pages[at // PAGE_SIZE], {})[at % PAGE_SIZE] = token
            end = span.start + len(span.tokens)
            tokens = [self.pages[span.pages[at // PAGE_SIZE]][at % PAGE_SIZE] for at in range(end)]
            self.contexts += [tokens[: at + 1] for at in range(end - span.wanted, end)]

    def sample(self, queries):
        return list(map(read_out, map(self.logits, self.contexts), queries))

    def logits(self, context):
        text = self.vocabulary.decode(context).decode(errors="ignore").rpartition(">")[2]
        weights = np.full(self.vocabulary.size, 1e-7)
        for size in range(min(len(text), 80), -1, -1):
            ends = {wish: wish.find(text[len(text) - size :]) for wish in self.wishes}
            for wish, at in ends.items():
                if at >= 0:
                    rest = self.vocabulary.encode(wish[at + size :][:30])
                    weights[(rest or self.vocabulary.stop_token_ids)[0]] += self.wishes[wish]
            if max(ends.values()) >= 0:
                return np.log(weights).astype(np.float32)


@pytest.fixture(scope="module")
def scripted(tiny_model):
    engine = start(tiny_model, kv_cache_bytes=1 << 24)
    engine.runner = Scripted(engine)
    engine._scheduler._copy_page = engine.runner.copy_page
    return engine


def reply(engine, text, constraint, wishes, **params):
    if isinstance(constraint, dict):
        constraint = Constraint.json_schema(constraint, whitespace="adaptive")
    engine.runner.wishes = {wishes: 1} if isinstance(wishes, str) else wishes
    prompt = engine.info.vocabulary.encode(text + "\n>")
    asked = request("a", prompt, constraint, **{"max_tokens": 250} | params)
    (output,) = run(engine, replace(asked, user_text=text))
    assert output.error is None
    assert engine.info.vocabulary.decode(output.token_ids).decode() == output.text
    return output


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


@pytest.mark.parametrize(
    ("schema", "wanted", "right"),
    [
        (DATE, '"14 June 2024"', "2024-06-14"),
        (DATE, '"le 5 février 2025"', "2025-02-05"),
        ({"type": "string", "format": "date-time"}, '"3 May 2021, 4 pm"', "2021-05-03T16:00:00Z"),
        ({"type": "string", "pattern": r"^\d\d/\d\d$", "description": "mm/dd"}, '"4 May"', "05/04"),
        ({"type": "string", "format": "uri"}, '"example.org"', "https://example.org"),
        ({"type": "string", "pattern": "[A-Z]{2}"}, '"Peru"', "PERU"),
        (NUMBER, '"1.231,50 €"', 1231.5),
        ({"anyOf": [NUMBER, STRING]}, '"£1,250.00"', 1250),
        ({"anyOf": [NUMBER, STRING]}, '"007"', "007"),
        ({}, '"£1,250.00"', "£1,250.00"),
    ],
)
def test_a_value_is_converted_from_what_the_model_wanted(scripted, schema, wanted, right):
    wish = f'{{"a": {wanted}, "b": "x"}}'
    assert json.loads(reply(scripted, "x", record(a=schema, b=STRING), wish).text)["a"] == right


def test_without_assist_the_mask_alone_decides(scripted):
    output = reply(scripted, "x", record(a=DATE), '{"a": "14 June 2024"}', assist=False)
    assert json.loads(output.text)["a"].startswith("14")


def test_a_regex_gets_the_date_out_of_a_sentence(scripted):
    iso = Constraint.regex(r"\d{4}-\d\d-\d\d")
    assert reply(scripted, "x", iso, "It is 14 June 2024.").text == "2024-06-14"


def test_a_thousands_comma_does_not_end_a_number(scripted):
    wish = '{"a": 7,152, "b": "x"}'
    output = reply(scripted, "Due: $7,152", record(a=NUMBER, b=STRING), wish)
    assert json.loads(output.text)["a"] == 7152


@pytest.mark.parametrize("in_json", [False, True])
def test_the_first_token_does_not_decide_a_closed_value(scripted, in_json):
    options, wishes = (
        ["The Hague", "Paris", "Rome"],
        {"The capital": 0.6, "Paris": 0.39, "Rome": 0.01},
    )
    constraint = Constraint.choice(options)
    if in_json:
        constraint, wishes = {"enum": options}, {f'"{text}"': p for text, p in wishes.items()}
    for assist, answer in [(True, "Paris"), (False, "The Hague")]:
        assert reply(scripted, "x", constraint, wishes, assist=assist).text.strip('"') == answer


def guessing(value):
    """The model has four ideas for the last value, and thinks of null less than of any."""
    head = '{"who": "Ada Obi", "job": "baker", "city":'
    values = [f' "{value}"}}', ' "Oslo"}', ' "Lima"}', ' "Cork"}', " null}"]
    return {head + each: p for each, p in zip(values, [0.3, 0.23, 0.23, 0.23, 0.01], strict=True)}


@pytest.mark.parametrize(
    ("text", "city"),
    [
        ("Ada Obi is a baker.", None),
        ("Ada Obi is a baker in London.", "London"),
        ("Invent a person.", "London"),
    ],
)
def test_a_guess_gives_way_to_null_only_in_a_report(scripted, text, city):
    schema = record(who=STRING, job=STRING, city=MAYBE)
    assert json.loads(reply(scripted, text, schema, guessing("London")).text)["city"] == city


def test_a_guessed_optional_member_is_left_out(scripted):
    schema = record(["who", "job"], who=STRING, job=STRING, city=STRING)
    output = reply(scripted, "Ada Obi is a baker.", schema, guessing("London"))
    assert json.loads(output.text) == {"who": "Ada Obi", "job": "baker"}


@pytest.mark.parametrize(
    ("schema", "begin", "loop"),
    [
        (STRING, '"series', "_of_series"),
        ({"type": "array", "items": NUMBER}, "[1", ", 0"),
        ({"type": "array", "items": STRING}, '["a"', ', "again"'),
    ],
)
def test_a_loop_is_ended_unless_it_is_a_copy(scripted, schema, begin, loop):
    wish, schema = '{"a": ' + begin + loop * 400, record(a=schema)
    assert reply(scripted, "x", schema, wish, assist=False).finish_reason == "length"
    output = reply(scripted, "x", schema, wish)
    assert output.finish_reason == "stop"
    jsonschema.validate(json.loads(output.text), schema)
    assert reply(scripted, wish, schema, wish).finish_reason == "length"


def test_what_fits_is_left_alone_and_costs_no_more(scripted):
    schema = record(name=STRING, day=DATE, size={"enum": ["big", "small"]}, note=MAYBE, n=NUMBER)
    wish = '{"name": "Ada", "day": "2024-06-14", "size": "big", "note": "fine", "n": 12}'
    costs = []
    for assist in (True, False):
        before = scripted.runner.tokens_read, scripted.stats().steps
        assert reply(scripted, f"{assist:d}", schema, wish, assist=assist).text == wish
        costs.append((scripted.runner.tokens_read - before[0], scripted.stats().steps - before[1]))
    assert costs[0] == costs[1]


def test_a_stream_holds_back_one_value_at_most(scripted):
    story = " ".join(f"word{i}" for i in range(40))
    scripted.runner.wishes = {json.dumps({"a": "one", "b": "two", "c": story}): 1}
    schema = Constraint.json_schema(record(a=STRING, b=STRING, c=STRING))
    scripted.add(request("a", scripted.info.vocabulary.encode(">"), schema, max_tokens=250))
    pieces = []
    while not pieces or pieces[-1].finish_reason is None:
        scripted.wait()
        pieces += scripted.step()
    assert not any("one" in piece.text and "two" in piece.text for piece in pieces)
    assert len(pieces) > 60


@pytest.mark.parametrize(
    ("prompt", "wishes", "text"),
    [
        (">It is in Fran", {"It is in France.": 1}, "ce."),
        (">He is a", {"He is a cook.": 1, "He is also.": 3}, ""),
    ],
)
@pytest.mark.parametrize("constraint", [None, Constraint.regex("[a-z .]+")])
def test_a_prompt_that_breaks_off_inside_a_token_is_healed(
    scripted, prompt, wishes, text, constraint
):
    scripted.runner.wishes = wishes
    tokens = scripted.info.vocabulary.encode(prompt)
    scope = str((prompt, constraint))
    asked = replace(request("a", tokens, constraint, logprobs=1), heal=True, cache_scope=scope)
    (output,) = run(scripted, asked)
    assert output.cached_tokens == 0 and len(output.logprobs) == len(output.token_ids)
    assert output.text.startswith(text)
    read = scripted.runner.contexts[-1]
    assert (read[: len(tokens)] != tokens) == ("Fran" in prompt)
    assert math.isfinite(output.logprobs[0].logprob)


SCHEMAS = [
    record(day=DATE, kind={"enum": ["red", "red blue", "London", None, 3]}, n={"type": "boolean"}),
    record(["a"], a={"type": "integer", "minimum": 0, "maximum": 99}, b=MAYBE, c=DATE),
    {"type": "array", "items": {"type": ["string", "null"], "pattern": "[A-Z]{2}"}, "maxItems": 3},
    record(
        é={"type": "string", "format": "uri", "description": "null if none"},
        ü={"enum": ['"', "\\", ""]},
    ),
]


def random_requests(count):
    rng = random.Random(0)
    for seed in range(count):
        schema = rng.choice(SCHEMAS)
        params = {
            "seed": seed,
            "temperature": rng.choice([0, 1]),
            "max_tokens": rng.choice([70, 200]),
        }
        params |= {"finish_within_limit": rng.random() < 0.3, "logprobs": rng.choice([None, 1])}
        constraint = Constraint.json_schema(schema, whitespace=rng.choice(["adaptive", "compact"]))
        yield schema, request(str(seed), prompt_of(rng.randint(1, 40), seed), constraint, **params)


def test_revised_replies_are_valid_and_the_same_in_any_batch(tiny, engine):
    schemas, requests = zip(*random_requests(40), strict=True)
    outputs = run(engine, *requests)
    for schema, output in zip(schemas, outputs, strict=True):
        assert output.error is None
        if output.finish_reason == "stop" or output.steered:
            jsonschema.validate(json.loads(output.text), schema)
    assert sum(output.finish_reason == "stop" for output in outputs) > 12
    page_bytes = (1 << 22) // engine.runner.page_count
    cramped = start(tiny[0], kv_cache_bytes=9 * page_bytes, prefix_cache=False, max_running=3)
    again = run(cramped, *requests[:12])
    assert [each.token_ids for each in again] == [each.token_ids for each in outputs[:12]]


@pytest.mark.parametrize("rule", [{"ignore_eos": True}, {"min_tokens": 20}])
def test_a_revision_does_not_end_a_reply_that_must_go_on(engine, rule):
    pattern = Constraint.regex('[^"]+')
    requests = [
        request(str(n), prompt_of(20, n), pattern, temperature=0.7, seed=n, max_tokens=20, **rule)
        for n in range(24)
    ]
    assert [len(output.token_ids) for output in run(engine, *requests)] == [20] * 24
