"""`fields` on a scripted model, whose probabilities are known, and on a tiny random one."""

import json
from dataclasses import replace

import pytest
from test_assist import DATE, MAYBE, NUMBER, STRING, record, reply
from test_assist import scripted as scripted
from tiny_models import engine_fixture as engine_fixture
from tiny_models import prompt_of, request, run
from tiny_models import tiny_fixture as tiny_fixture

from handrail import Constraint
from handrail.runtime.assist.mentions import Mentions
from handrail.runtime.fields import leaves


def fields_of(engine, text, constraint, wishes, **params):
    output = reply(engine, text, constraint, wishes, fields=True, **params)
    return {field.pointer: field for field in output.fields}


def test_an_open_value_has_the_models_probability_and_its_span(scripted):
    wishes = {'{"a/b": ["Oslo", "Lima"]}': 0.75, '{"a/b": ["Oslo", "Cork"]}': 0.25}
    schema = record(**{"a/b": {"type": "array", "items": STRING}})
    fields = fields_of(scripted, "Née à Lima, not Oslo", schema, wishes)
    assert list(fields) == ["/a~1b/0", "/a~1b/1"]
    assert [field.span for field in fields.values()] == [(16, 20), (6, 10)]
    assert [field.probability for field in fields.values()] == pytest.approx([1, 0.75], abs=0.03)


def test_a_closed_value_lists_its_options_scored_whole(scripted):
    wishes = {'{"a": "New York"}': 0.5, '{"a": "New"}': 0.3, '{"a": null}': 0.2}
    schema = record(a={"enum": ["New", "New York", "Rome", None]})
    field = fields_of(scripted, "x", schema, wishes, assist=False)["/a"]
    assert [each.value for each in field.alternatives] == ["New York", "New", None, "Rome"]
    shares = [each.probability for each in field.alternatives]
    assert shares == pytest.approx([0.5, 0.3, 0.2, 0], abs=0.02)
    assert field.probability == shares[0]


def test_a_converted_value_is_as_sure_as_what_the_model_wanted(scripted):
    text = "Paid 1.231,50 € on 14 June 2024"
    wish = '{"on": "14 June 2024", "paid": 1231.5, "by": null}'
    fields = fields_of(scripted, text, record(on=DATE, paid=NUMBER, by=MAYBE), wish)
    assert [f.span and text[slice(*f.span)] for f in fields.values()] == [
        "14 June 2024",
        "1.231,50",
        None,
    ]
    assert min(field.probability for field in fields.values()) > 0.9


def test_a_choice_is_one_field(scripted):
    wishes = {"yes": 0.9, "no": 0.1}
    (field,) = fields_of(scripted, "x", Constraint.choice(["no", "yes"]), wishes).values()
    assert field[:3] == ("", "yes", pytest.approx(0.9, abs=0.01))


def test_the_spans_of_a_short_text_are_not_options(scripted):
    schema = record(a=STRING | {"x-quote": True})
    constraint = Constraint.json_schema(schema, quote_source="to Oslo by air")
    field = fields_of(scripted, "to Oslo by air", constraint, '{"a": "Oslo"}')["/a"]
    assert (field.value, field.span, field.alternatives) == ("Oslo", (3, 7), ())


@pytest.mark.parametrize("seed", range(6))
def test_fields_cover_the_reply_and_do_not_change_it(engine, seed):
    item = record(n={"type": "integer"}, kind={"enum": [*"abcdefghijkl", None]}, on={"const": 1})
    schema = record(name=MAYBE | {"maxLength": 6}, items={"type": "array", "items": item})
    constraint = Constraint.json_schema(schema, whitespace="spaced")
    params = {"temperature": 1, "seed": seed, "max_tokens": 156, "finish_within_limit": True}
    plain = request("a", prompt_of(100, seed), constraint, **params)
    rated = replace(plain, id="b", params=replace(plain.params, fields=True))
    without, output = run(engine, plain, rated)
    assert (output.token_ids, without.fields) == (without.token_ids, [])
    assert [field[:2] for field in output.fields] == list(leaves(json.loads(output.text)))
    assert all(0 <= field.probability <= 1 for field in output.fields)


@pytest.mark.parametrize(
    ("text", "value", "said"),
    [
        ("Annabel and Anna", "Anna", (12, 16)),
        ("NEW\nYORK", "New York", (0, 8)),
        ("On 5 March 2024 buy 5", 5, (20, 21)),
        ("twenty-five", 25, (0, 11)),
        ("up 12%", 0.12, (3, 5)),
        ("at 4 pm", "16:00:00Z", (3, 7)),
        ("東京都に行く", "東京", (0, 2)),
        ("true", True, None),
        ("a b", " ", None),
    ],
)
def test_mentions(text, value, said):
    assert Mentions(text).take(value) == said
