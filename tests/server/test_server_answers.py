"""`fields`, `extract` and `/v1/decisions` over HTTP, on a tiny random model."""

import json

from asking import FLAG, ask, post, refusal, schema_format, streamed, tool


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
