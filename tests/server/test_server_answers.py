"""`fields`, `extract` and `/v1/decisions` over HTTP, on a tiny random model."""

import json

import pytest
from asking import FLAG, MESSAGES, ask, post, refusal, schema_format, streamed, tool


def test_fields_come_with_a_choice_or_its_last_chunk(tiny):
    request = {"response_format": schema_format(FLAG), "fields": True}
    (choice,) = ask(tiny, **request)["choices"]
    (field,) = choice["fields"]
    assert list(field) == ["pointer", "value", "probability", "span", "alternatives"]
    assert {"on": field["value"]} == json.loads(choice["message"]["content"])
    assert {each["value"] for each in field["alternatives"]} == {True, False}
    *earlier, last = (chunk["choices"][0] for chunk in streamed(tiny, **request))
    assert [each["pointer"] for each in last["fields"]] == ["/on"]
    assert not any("fields" in piece for piece in earlier)


def test_the_fields_of_a_call_point_into_its_arguments(tiny):
    request = {"tools": [tool("a"), tool("b")], "tool_choice": "required", "max_tokens": 80}
    (choice,) = ask(tiny, **request, fields=True)["choices"]
    (call,) = choice["message"]["tool_calls"]
    on = json.loads(call["function"]["arguments"])["on"]
    assert [(f["call"], f["pointer"], f["value"]) for f in choice["fields"]] == [(0, "/on", on)]


def test_free_text_has_no_fields(tiny):
    assert refusal(post(tiny, fields=True))["param"] == "fields"


def test_extract_gives_quotations_whole_or_streamed(tiny):
    schema = {"type": "object", "properties": {"what": {"type": "string"}}, "required": ["what"]}
    request = {"response_format": schema_format(schema), "extract": True, "fields": True}
    (choice,) = ask(tiny, **request)["choices"]
    content = choice["message"]["content"]
    assert (
        json.loads(content)["what"] == MESSAGES[0]["content"][slice(*choice["fields"][0]["span"])]
    )
    deltas = (chunk["choices"][0]["delta"] for chunk in streamed(tiny, **request))
    assert "".join(delta.get("content", "") for delta in deltas) == content


@pytest.mark.parametrize("more", [{}, {"regex": "a"}, {"json_schema": FLAG, "tools": [tool("a")]}])
def test_extract_takes_a_schema_alone(tiny, more):
    assert refusal(post(tiny, extract=True, **more))["param"] == "extract"


def test_decisions_through_the_official_client(tiny):
    choices = [{"value": "true"}, {"value": True}, {"value": "no", "description": "Neither"}]
    levels = [{"label": "calm"}, {"label": "cross"}, {"label": "furious"}]
    parts = [{"type": "input_text", "text": "Hi"}, {"type": "input_json", "data": {"a": 1}}]
    decision = tiny.openai.decisions.create(
        model=tiny.model,
        input=[{"role": "developer", "content": "Be fair"}, {"role": "user", "content": parts}],
        questions=[
            {"type": "predicate", "name": "spam", "instructions": "Is it spam?"},
            {"type": "choice", "instructions": parts, "choices": choices},
            {"type": "score", "instructions": "How angry?", "levels": levels},
        ],
    )
    predicate, choice, score = type(decision).model_validate(decision.to_dict()).answers
    assert predicate.name == "spam" and 0 <= predicate.probability <= 1
    assert [each.value for each in choice.probabilities] == ["true", True, "no"]
    best = max(choice.probabilities, key=lambda each: each.probability)
    assert (choice.choice, choice.confidence) == (best.value, best.probability)
    assert sum(each.probability for each in score.probabilities) == pytest.approx(1)
    assert score.score == pytest.approx(sum(p.value * p.probability for p in score.probabilities))


def test_a_decision_names_the_field_at_fault(tiny):
    question = {"type": "choice", "instructions": "?", "choices": [{"value": "a"}] * 2}
    response = post(tiny, "/v1/decisions", input="x", questions=[question])
    assert refusal(response)["param"] == "questions[0].choices"
    question = {"type": "predicate", "instructions": "?"}
    response = post(tiny, "/v1/decisions", input="x " * 9000, questions=[question])
    assert refusal(response)["param"] == "input"
