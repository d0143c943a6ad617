"""Each spelling of a constraint, the options, and the three faults that the project began with."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from asking import FLAG, MESSAGES, TEXT, answer, ask, post, refusal, schema_format, streamed, tool

FLAG_TEXT = r'\{\s*"on":\s*(true|false)\s*\}'
TAG = {
    "type": "structural_tag",
    "format": {
        "type": "tag",
        "begin": "<a>",
        "content": {"type": "json_schema", "json_schema": FLAG},
        "end": "</a>",
    },
}
NULL_SCHEMA_TAG = {
    "type": "structural_tag",
    "structures": [{"begin": "<call=demo>", "schema": None, "end": ""}],
    "triggers": ["<call="],
}
EBNF, LARK = '# colours\nroot ::= "red" | "blue"', 'start: "red" | "blue"'


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": schema_format(FLAG)}, FLAG_TEXT),
        ({"response_format": {"type": "json_object", "schema": FLAG}}, FLAG_TEXT),
        ({"response_format": {"type": "regex_schema", "regex_schema": "red|blue"}}, "red|blue"),
        ({"response_format": TAG}, f"<a>{FLAG_TEXT}</a>"),
        ({"response_format": {"type": "text"}, "regex": "red|blue"}, "red|blue"),
        ({"structural_tag": json.dumps(TAG)}, f"<a>{FLAG_TEXT}</a>"),
        ({"json_schema": json.dumps(FLAG)}, FLAG_TEXT),
        ({"json_schema": '{"const": 0.10000000000000000000001}'}, r"0\.100000000000000000000010*"),
        ({"choice": ["red", "blue"]}, "red|blue"),
        ({"ebnf": EBNF}, "red|blue"),
        ({"ebnf": LARK}, "red|blue"),
        ({"lark": LARK}, "red|blue"),
        ({"grammar": EBNF}, "red|blue"),
        ({"guided_json": FLAG}, FLAG_TEXT),
        ({"guided_regex": "red|blue"}, "red|blue"),
        ({"guided_choice": ["red"]}, "red"),
        ({"guided_grammar": LARK}, "red|blue"),
        ({"structured_outputs": {"json": FLAG, "regex": None}}, FLAG_TEXT),
        ({"structured_outputs": {"regex": "red|blue"}}, "red|blue"),
        ({"structured_outputs": {"choice": ["red"]}}, "red"),
        ({"structured_outputs": {"grammar": 'start: "::="'}}, "::="),
        ({"structured_outputs": {"structural_tag": json.dumps(TAG)}}, f"<a>{FLAG_TEXT}</a>"),
    ],
)
def test_each_spelling_constrains_chat_and_text(tiny, fields, pattern):
    assert re.fullmatch(pattern, answer(tiny, max_tokens=40, **fields))
    [choice] = ask(tiny, TEXT, prompt="Say:", max_tokens=40, **fields)["choices"]
    assert re.fullmatch(pattern, choice["text"])


@pytest.mark.parametrize(
    "fields",
    [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}],
)
def test_object_mode_gives_an_object(tiny, fields):
    [choice] = ask(tiny, finish_within_limit=True, **fields)["choices"]
    assert isinstance(json.loads(choice["message"]["content"]), dict)


def test_whitespace_has_a_start_up_default_that_a_request_overrides(tiny, guarded):
    fields = {"json_schema": {"const": {"a": [True, None]}}}
    assert (
        answer(tiny, whitespace="spaced", **fields)
        == answer(guarded, whitespace="spaced", **fields)
        == '{"a": [true, null]}'
    )
    assert (
        answer(guarded, **fields)
        == answer(tiny, whitespace="compact", **fields)
        == '{"a":[true,null]}'
    )


def test_any_order_and_extra_keys_widen_what_is_allowed(tiny):
    schema = {"properties": {"a": {"const": True}, "b": {"const": None}}, "required": ["a", "b"]}
    schema |= {"type": "object"}
    comma, b = ask(tiny, TEXT, prompt=[",", "b"], max_tokens=0, return_token_ids=True)["choices"]
    bias = {str(choice["prompt_token_ids"][0]): 100 for choice in (comma, b)}

    def text(**options):
        reply = ask(tiny, json_schema=schema, logit_bias=bias, **options)
        return reply["choices"][0]["message"]["content"]

    assert text() == '{"a": true, "b": null}'
    assert text(any_order=True) == '{"b": null, "a": true}'
    assert text(extra_keys=True).startswith('{"a": true, "b": null, "')


def test_finish_within_limit_steers_and_says_so(tiny):
    story = {"type": "string", "minLength": 9}
    schema = {"type": "object", "properties": {"story": story}, "required": ["story"]}
    rambling = {"logit_bias": {"81": 100}, "finish_within_limit": True}
    [steered] = ask(tiny, json_schema=schema, **rambling)["choices"]
    jsonschema.validate(json.loads(steered["message"]["content"]), schema)
    assert (steered["finish_reason"], steered["steered"]) == ("length", True)
    [roomy] = ask(tiny, json_schema=FLAG, finish_within_limit=True, max_tokens=99)["choices"]
    assert (roomy["finish_reason"], roomy["steered"]) == ("stop", False)


def test_a_limit_too_small_to_finish_is_refused_with_a_sufficient_one(tiny):
    fields = {"tools": [tool("lamp")], "tool_choice": "required", "finish_within_limit": True}
    error = refusal(post(tiny, max_completion_tokens=2, stream=True, **fields))
    assert error["param"] == "max_completion_tokens"
    sufficient = max(map(int, re.findall(r"\d+", error["message"])))
    [choice] = ask(tiny, max_tokens=sufficient, **fields)["choices"]
    [call] = choice["message"]["tool_calls"]
    jsonschema.validate(json.loads(call["function"]["arguments"]), FLAG)


@pytest.mark.parametrize(
    "switch", [{"skip_special_tokens": False}, {"no_stop_trim": True}, {"ignore_eos": True}]
)
def test_no_switch_puts_a_stop_token_after_constrained_text(tiny, switch):
    assert re.fullmatch(FLAG_TEXT, answer(tiny, json_schema=FLAG, **switch))
    both = {"skip_special_tokens": False, "no_stop_trim": True}
    assert re.fullmatch(FLAG_TEXT, answer(tiny, json_schema=FLAG, **switch | both))


def test_tokens_are_explained(tiny):
    parts = streamed(tiny, regex="Quite certainly the answer is [0-9]", explain_tokens=True)
    *text, digit, _stop = [token for part in parts for token in part["choices"][0]["tokens"]]
    assert b"".join(bytes(token["bytes"]) for token in text) == b"Quite certainly the answer is "
    assert text[0]["forced"]
    assert (digit["forced"], digit["allowed"]) == (False, 10)


def test_check_lists_notes_and_places_errors(tiny):
    [note] = ask(tiny, "/v1/check", json_schema={"type": "string", "format": "shoe"})["notes"]
    assert "shoe" in note
    error = refusal(post(tiny, "/v1/check", ebnf='root ::= "a"\nb ::= ('))
    assert error["param"] == "ebnf"
    assert error["where"].startswith("line 2")
    assert refusal(post(tiny, "/v1/check"))["param"] == "response_format"


@pytest.mark.parametrize("source", ['root = "a"', 'root: "start"', 'start = "a"'])
def test_an_ebnf_field_that_is_not_lark_gets_the_errors_of_ebnf(tiny, source):
    assert "::=" in refusal(post(tiny, ebnf=source))["message"]


def test_check_treats_tools_as_a_chat_does(tiny):
    tools = [tool("good"), tool("bad", {"properties": {"a": {"pattern": "("}}})]
    notes = ask(tiny, "/v1/check", tools=tools)["notes"]
    assert notes and notes == ask(tiny, tools=tools, max_tokens=1)["warnings"]
    required = {"tools": tools, "tool_choice": "required"}
    assert refusal(post(tiny, "/v1/check", **required)) == refusal(post(tiny, **required))


def test_a_tag_with_a_null_schema_is_served_unless_tags_are_strict(tiny, guarded):
    fields = {"response_format": NULL_SCHEMA_TAG, "tools": [tool("save")]}
    assert ask(tiny, **fields)["choices"][0]["finish_reason"] in ("stop", "length")
    assert refusal(post(guarded, **fields))["param"] == "response_format"


def test_a_missing_schema_in_a_tag_means_any_json(tiny):
    tag = {**TAG, "format": {**TAG["format"], "content": {"type": "json_schema"}}}
    [choice] = ask(tiny, response_format=tag, finish_within_limit=True)["choices"]
    inside = re.fullmatch("<a>(.*)</a>", choice["message"]["content"], re.DOTALL)
    assert isinstance(json.loads(inside[1]), dict | list | str | int | float | None)


@pytest.mark.parametrize("token_id", [-1, 49152, 49153, 2**70])
@pytest.mark.parametrize("min_tokens", [0, 2])
def test_every_token_id_outside_the_vocabulary_is_refused(tiny, token_id, min_tokens):
    for param, value in [
        ("stop_token_ids", [token_id]),
        ("logit_bias", {str(token_id): 1}),
        ("prompt", [[5], [5, token_id]]),
    ]:
        fields = {"prompt": "a", "min_tokens": min_tokens, "stream": True, param: value}
        assert refusal(post(tiny, TEXT, **fields))["param"] == param


def test_a_model_narrower_than_its_tokenizer_ends_while_others_go_on(guarded):
    lengths = [1, 30, 2, 60]

    def digits(count):
        return answer(guarded, regex=f"[0-9]{{{count}}}", max_tokens=99)

    with ThreadPoolExecutor(len(lengths)) as pool:
        assert [len(text) for text in pool.map(digits, lengths)] == lengths
    assert answer(guarded, logit_bias={"2": 100}) == ""
    assert refusal(post(guarded, TEXT, prompt=[49152]))["param"] == "prompt"


def test_under_auto_an_unusable_tool_leaves_the_prompt_with_a_warning(tiny):
    alone = ask(tiny, tools=[tool("a")])
    beside = ask(tiny, tools=[tool("b", {"required": ["x"], "maxProperties": 0}), tool("a")])
    assert beside["usage"]["prompt_tokens"] == alone["usage"]["prompt_tokens"]
    (warning,) = beside["warnings"]
    assert warning.startswith("tool 'b': left out")


def test_a_prefill_and_its_reply_fit_together_on_both_protocols(tiny):
    def said(text):
        return [*MESSAGES, {"role": "assistant", "content": text}]

    fields = {"response_format": schema_format(FLAG), "continue_final_message": True}
    rest = answer(tiny, messages=said('{"on": t'), **fields)
    assert json.loads('{"on": t' + rest) == {"on": True}
    assert "position 7" in refusal(post(tiny, messages=said('{"on": 1'), **fields))["message"]
    fields = {"max_tokens": 24, "output_format": {"type": "json_schema", "schema": FLAG}}
    (block,) = ask(tiny, "/v1/messages", messages=said('{"on": f'), **fields)["content"]
    assert json.loads('{"on": f' + block["text"]) == {"on": False}
