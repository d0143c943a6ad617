"""What each endpoint does with the fields of every other: enforce, refuse, or warn."""

import json

import pytest
from asking import CHAT, MESSAGES, TEXT, refusal, schema_format

RESPONSES, CLAUDE = "/v1/responses", "/v1/messages"
OLLAMA, GENERATE = "/api/chat", "/api/generate"
BODIES = {
    CHAT: {"messages": MESSAGES, "max_tokens": 16},
    TEXT: {"prompt": "Say:", "max_tokens": 16},
    RESPONSES: {"input": MESSAGES, "max_output_tokens": 16},
    CLAUDE: {"messages": MESSAGES, "max_tokens": 16},
    OLLAMA: {"messages": MESSAGES, "options": {"num_predict": 16}, "stream": False},
    GENERATE: {"prompt": "Say:", "options": {"num_predict": 16}, "stream": False},
}
SEVEN = {"type": "integer", "const": 7}
FLAT = {"type": "json_schema", "schema": SEVEN}
TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "7"}}

every_endpoint = pytest.mark.parametrize("path", BODIES)


def send(server, path, **fields):
    return server.http.post(path, json=BODIES[path] | fields)


def text_of(path, response):
    assert response.status_code == 200, response.text
    reply = response.json()
    return {
        CHAT: lambda: reply["choices"][0]["message"]["content"],
        TEXT: lambda: reply["choices"][0]["text"],
        RESPONSES: lambda: reply["output"][0]["content"][0]["text"],
        CLAUDE: lambda: reply["content"][0]["text"],
        OLLAMA: lambda: reply["message"]["content"],
        GENERATE: lambda: reply["response"],
    }[path]()


def refused(response):
    """The field that the error names. In Ollama's shape, an error is only its message."""
    error = refusal(response)
    return error.split(": ")[0] if isinstance(error, str) else error["param"]


def warnings_of(server, path, stream, **fields):
    """The first list of warnings anywhere in the reply, or None."""
    response = send(server, path, stream=stream, **fields)
    assert response.status_code == 200, response.text
    found = []
    for line in response.text.splitlines():
        if (data := line.removeprefix("data: ")).startswith("{"):
            json.loads(data, object_hook=lambda each: found.append(each.get("warnings")) or each)
    return next((each for each in found if each is not None), None)


@every_endpoint
def test_every_spelling_is_enforced(tiny, path):
    for fields in [
        {"response_format": schema_format(SEVEN)},
        {"response_format": FLAT},
        {"response_format": {"type": "json_object", "value": SEVEN}},
        {"response_format": {"type": "json", "value": SEVEN}},
        {"response_format": {"type": "json_object", "json_schema": {"schema": SEVEN}}},
        {"response_format": TAG},
        {"text": {"format": FLAT}},
        {"output_format": FLAT},
        {"output_config": {"format": FLAT}},
        {"output_config": {"format": FLAT}, "output_format": FLAT},
        {"format": SEVEN},
        {"json_schema": SEVEN},
        {"regex": "7"},
        {"guided_choice": ["7"]},
        {"structured_outputs": {"json": SEVEN}},
        {"nvext": {"guided_json": SEVEN}},
        {"extra_body": {"guided_regex": "7"}},
        {"extra_body": {"extra_body": {"nvext": {"guided_grammar": 'root ::= "7"'}}}},
    ]:
        assert text_of(path, send(tiny, path, **fields)) == "7", fields
    assert text_of(path, send(tiny, path, format="json")).startswith("{")


@every_endpoint
def test_a_constraint_that_is_not_read_is_refused(tiny, path):
    for fields, param in [
        ({"response_schema": SEVEN}, "response_schema"),
        ({"responseFormat": FLAT}, "responseFormat"),
        ({"output_schema": SEVEN}, "output_schema"),
        ({"json_mode": True}, "json_mode"),
        ({"grammar_string": "a"}, "grammar_string"),
        ({"choices": ["a"]}, "choices"),
        ({"guided_decoding": {"regex": "a"}}, "guided_decoding"),
        ({"generationConfig": {"responseSchema": SEVEN}}, "generationConfig.responseSchema"),
        ({"sampling_params": {"top_k": 1, "regex": "a"}}, "sampling_params.regex"),
        ({"nvext": {"structural_tag": TAG}}, "nvext.structural_tag"),
        ({"text": {"schema": SEVEN}}, "text.schema"),
        ({"structured_outputs": {"shape": "a"}}, "structured_outputs.shape"),
        ({"response_format": {"type": "text", "schema": SEVEN}}, "response_format.schema"),
        ({"response_format": {"type": "json_object", "required": ["a"]}}, "response_format.req"),
        ({"response_format": {"type": "json_object", "json_schema": SEVEN}}, "response_format"),
        ({"response_format": FLAT | {"value": {}}}, "response_format"),
        ({"response_format": {"type": "grammar", "grammar": "a"}}, "response_format"),
        ({"format": "yaml"}, "format"),
        ({"text": {"format": FLAT}, "regex": "8"}, "regex"),
        ({"regex": "7", "extra_body": {"regex": "8"}}, "extra_body.regex"),
    ]:
        assert refused(send(tiny, path, **fields)).startswith(param), fields


@every_endpoint
def test_history_that_is_not_read_is_refused(tiny, path):
    others = {"messages": MESSAGES, "input": "a", "prompt": "a"}.items()
    for name, value in [
        ("thread", {"type": "continue", "previous_message_id": "msg_1"}),
        ("conversation", "conv_1"),
        ("chat_history", MESSAGES),
        ("parentMessageId", "1"),
        ("session_params", {"id": "1"}),
        ("system_prompt", "Be brief."),
        ("context", [1, 2]),
        *(each for each in others if each[0] not in BODIES[path]),
    ]:
        assert refused(send(tiny, path, **{name: value})) == name


@pytest.mark.parametrize("path", [CHAT, RESPONSES, CLAUDE, OLLAMA])
def test_a_part_of_a_message_that_is_not_read_is_refused(tiny, path):
    field = "input" if path == RESPONSES else "messages"
    for name, value in [("audio", {"id": "a"}), ("function_call", {"name": "a"})]:
        response = send(tiny, path, **{field: [MESSAGES[0] | {name: value}]})
        assert refused(response) == f"{field}[0].{name}"


def test_a_tool_s_schema_under_another_name_is_refused(tiny):
    tools = [{"type": "function", "function": {"name": "a", "input_schema": SEVEN}}]
    assert refused(send(tiny, CHAT, tools=tools)) == "tools[0].function.input_schema"


@every_endpoint
@pytest.mark.parametrize("stream", [False, True])
def test_what_only_tunes_is_named_in_the_warnings_with_the_grammar_s_notes(tiny, path, stream):
    inert = {"user": "u", "metadata": {"thread_id": "1"}, "echo": False, "thread": None}
    assert warnings_of(tiny, path, stream, **inert) is None
    shoe = {"type": "string", "format": "shoe"}
    tuning = {"typical_p": 0.5, "do_sample": False, "text": {"verbosity": "low"}}
    *ignored, note = warnings_of(tiny, path, stream, json_schema=shoe, **tuning)
    assert [each.split()[0] for each in ignored] == ["typical_p", "do_sample", "text.verbosity"]
    assert "shoe" in note


def test_warnings_are_bounded(tiny):
    warnings = warnings_of(tiny, CHAT, False, **{f"{at}{'k' * 999}": 1 for at in range(500)})
    assert len(json.dumps(warnings)) < 10_000 and warnings[-1] == "and 468 more"


@pytest.mark.parametrize("path", [CHAT, RESPONSES, CLAUDE, OLLAMA])
def test_a_sloppy_tool_gets_its_plain_reading_in_every_protocol(tiny, path):
    sloppy = {"type": "OBJECT", "properties": {"n": {"type": "int"}}}
    tool = {
        RESPONSES: {"type": "function", "name": "f", "parameters": sloppy},
        CLAUDE: {"name": "f", "input_schema": sloppy},
    }.get(path, {"type": "function", "function": {"name": "f", "parameters": sloppy}})
    warning = """tool 'f': "int" is read as "integer" (at /properties/n/type)"""
    assert warning in warnings_of(tiny, path, False, tools=[tool])
