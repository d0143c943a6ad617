"""Tool calls over HTTP, through the official clients and an agent framework."""

import json
from typing import Literal

import anthropic
import jsonschema
import pytest
from chat_models import template, tokenizer_for
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter
from serving import Server, save_tiny_model

ASK = "Is the lamp on? Look in the hall."
ROOM = {"type": "object", "properties": {"room": {"enum": ["hall", "attic"]}}, "required": ["room"]}
LOOK = {"name": "look", "description": "Look at the lamp in a room.", "parameters": ROOM}
CHAT_TOOL = {"type": "function", "function": LOOK}
RESPONSES_TOOL = {"type": "function", **LOOK}
MESSAGES_TOOL = {"name": "look", "description": LOOK["description"], "input_schema": ROOM}
USER = {"role": "user", "content": ASK}
LONG = {"type": "object", "properties": {"v": {"type": "array", "minItems": 90}}, "required": ["v"]}

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def kimi(tmp_path_factory):
    tokenizer = tokenizer_for(template("kimi_thinking"))
    folder = save_tiny_model(tmp_path_factory.mktemp("kimi"), tokenizer)
    flags = ["--tool-call-parser", "kimi_k2", "--reasoning-parser", "kimi_k2", "--threads", "1"]
    with Server(folder, *flags) as server:
        yield server


def complete(server, stream, **request):
    request = {"model": "default", "temperature": 0, **request}
    if not stream:
        return server.openai.chat.completions.create(**request).choices[0]
    with server.openai.chat.completions.stream(**request) as events:
        return events.get_final_completion().choices[0]


def respond(server, stream, **request):
    """The response. Every event must fit the official client's own types."""
    request = {"model": "default", "temperature": 0, **request}
    if not stream:
        raw = server.openai.responses.with_raw_response.create(**request)
        return Response.model_validate(json.loads(raw.text))
    with server.openai.responses.stream(**request) as events:
        seen = list(events)
    adapter = TypeAdapter(ResponseStreamEvent)
    for event in seen:
        adapter.validate_python(event.model_dump(by_alias=True, warnings=False))
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    response = seen[-1].response
    for at, item in enumerate(response.output):
        deltas = [e.delta for e in seen if e.type.endswith(".delta") and e.output_index == at]
        body = item.content[0] if item.type in ("message", "reasoning") else item
        field = {"function_call": "arguments", "custom_tool_call": "input"}.get(item.type, "text")
        assert "".join(deltas) == getattr(body, field)
    return response


def claude(server):
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)


def message(server, stream, **request):
    request = {"model": "default", "extra_body": {"temperature": 0}, **request}
    if not stream:
        return claude(server).messages.create(**request)
    with claude(server).messages.stream(**request) as events:
        return events.get_final_message()


@both_ways
def test_kimi_returns_reasoning_and_a_valid_call(kimi, stream):
    choice = complete(
        kimi,
        stream,
        messages=[USER],
        tools=[{"type": "function", "function": {**LOOK, "strict": True}}],
        tool_choice="required",
        parallel_tool_calls=False,
        extra_body={"thinking_token_budget": 12},
    )
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.id) == ("tool_calls", "functions.look:0")
    jsonschema.validate(json.loads(call.function.arguments), ROOM)
    assert choice.message.reasoning_content and not choice.message.content
    assert choice.message.reasoning == choice.message.reasoning_content


@both_ways
def test_reasoning_goes_out_and_comes_back_in_responses(kimi, stream):
    options = {"tools": [RESPONSES_TOOL], "tool_choice": {"type": "function", "name": "look"}}
    options["extra_body"] = {"thinking_budget": 12}
    first = respond(kimi, stream, input=ASK, **options)
    thought, call = first.output
    assert (thought.type, call.type) == ("reasoning", "function_call")
    assert first.usage.output_tokens_details.reasoning_tokens > 0
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "on"}
    items = [each.model_dump(exclude_none=True) for each in first.output]
    second = respond(kimi, stream, input=[USER, *items, result], **options)
    without = respond(kimi, stream, input=[USER, items[1], result], **options)
    assert second.output[-1].call_id == "functions.look:1"
    assert second.usage.input_tokens > without.usage.input_tokens


@both_ways
def test_thinking_blocks_come_before_the_schema_s_text(kimi, stream):
    reply = message(
        kimi,
        stream,
        max_tokens=99,
        messages=[USER],
        thinking={"type": "enabled", "budget_tokens": 12},
        output_config={"format": {"type": "json_schema", "schema": ROOM}},
    )
    assert [block.type for block in reply.content] == ["thinking", "text"]
    assert reply.content[0].thinking and reply.stop_reason == "end_turn"
    jsonschema.validate(json.loads(reply.content[1].text), ROOM)


@both_ways
def test_reasoning_is_steered_to_a_whole_call_in_each_protocol(kimi, stream):
    extra = {"finish_within_limit": True, "temperature": 0}
    options = {"tool_choice": "required", "extra_body": extra}
    body = {"messages": [USER], "tools": [CHAT_TOOL], "max_tokens": 70, "tool_choice": "required"}
    [choice] = kimi.http.post("/v1/chat/completions", json=body | extra).json()["choices"]
    assert choice["steered"] and choice["message"]["reasoning"]
    arguments = choice["message"]["tool_calls"][0]["function"]["arguments"]
    jsonschema.validate(json.loads(arguments), ROOM)

    response = respond(
        kimi, stream, input=ASK, tools=[RESPONSES_TOOL], max_output_tokens=70, **options
    )
    assert response.steered and response.status == "incomplete"
    assert response.output[-1].status == "completed"
    jsonschema.validate(json.loads(response.output[-1].arguments), ROOM)

    body |= {"tools": [MESSAGES_TOOL], "tool_choice": {"type": "any"}, "stream": stream}
    text = kimi.http.post("/v1/messages", json=body | extra).text
    assert '"type":"tool_use"' in text and '"steered":true' in text


@both_ways
def test_a_tool_loop_in_chat_completions(smol, stream):
    options = {
        "tools": [{"type": "function", "function": {**LOOK, "strict": True}}],
        "max_tokens": 60,
    }
    first = complete(smol, stream, messages=[USER], tool_choice="required", **options)
    assert first.finish_reason == "tool_calls"
    (call,) = first.message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), ROOM)
    result = {"role": "tool", "tool_call_id": call.id, "content": "The lamp is on."}
    second = complete(smol, stream, messages=[USER, first.message, result], **options)
    assert second.finish_reason == "stop" and "on" in second.message.content


@both_ways
def test_a_tool_loop_in_responses(smol, stream):
    options = {"tools": [RESPONSES_TOOL], "max_output_tokens": 60}
    first = respond(smol, stream, input=ASK, tool_choice="required", **options)
    (call,) = first.output
    jsonschema.validate(json.loads(call.arguments), ROOM)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "The lamp is on."}
    second = respond(smol, stream, input=[USER, call, result], **options)
    assert second.status == "completed" and "on" in second.output_text


@both_ways
def test_a_tool_loop_in_messages(smol, stream):
    options = {"tools": [MESSAGES_TOOL], "max_tokens": 60}
    first = message(smol, stream, messages=[USER], tool_choice={"type": "any"}, **options)
    (call,) = first.content
    assert first.stop_reason == "tool_use"
    jsonschema.validate(call.input, ROOM)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "The lamp is on."}
    history = [USER, {"role": "assistant", "content": first.content}]
    second = message(
        smol, stream, messages=[*history, {"role": "user", "content": [result]}], **options
    )
    assert second.stop_reason == "end_turn" and "on" in second.content[0].text


def test_an_agent_framework_s_loop(smol):
    from pydantic_ai import Agent, ToolOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    class Lamp(BaseModel):
        on: bool

    looked = []

    provider = OpenAIProvider(base_url=f"{smol.url}/v1", api_key="none")
    agent = Agent(
        OpenAIChatModel("default", provider=provider),
        output_type=ToolOutput(Lamp, name="answer"),
        model_settings={"temperature": 0, "max_tokens": 80, "parallel_tool_calls": False},
    )

    # So small a model needs leading: once it has looked, it must answer.
    @agent.tool_plain(prepare=lambda context, tool: None if looked else tool)
    def look(room: Literal["hall", "attic"]) -> str:
        """Look at the lamp in a room."""
        looked.append(room)
        return "The lamp is on."

    assert isinstance(agent.run_sync(ASK).output, Lamp) and len(looked) == 1


@both_ways
@pytest.mark.parametrize(
    ("syntax", "definition"),
    [("regex", '"[ab]\\n[ab]'), ("lark", 'start: "\\"" /[ab]/ "\\n" /[ab]/')],
)
def test_a_custom_tool_s_input_fits_its_grammar(tiny, stream, syntax, definition):
    form = {"type": "grammar", "syntax": syntax, "definition": definition}
    options = {
        "tools": [{"type": "custom", "name": "run", "format": form}],
        "tool_choice": "required",
    }
    (call,) = respond(tiny, stream, input=ASK, **options).output
    assert call.input in {f'"{a}\n{b}' for a in "ab" for b in "ab"}
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "done"}
    assert respond(tiny, stream, input=[USER, call, result], **options).status == "completed"


@both_ways
def test_text_format_and_instructions_in_responses(tiny, stream):
    form = {"format": {"type": "json_schema", "name": "room", "schema": ROOM}}
    items = [{"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]}, USER]
    response = respond(tiny, stream, input=items, instructions="Be kind.", text=form)
    jsonschema.validate(json.loads(response.output_text), ROOM)
    assert response.instructions == "Be kind." and response.text.format.name == "room"


@both_ways
def test_a_cut_call_is_reported_as_cut(tiny, stream):
    tool = {**RESPONSES_TOOL, "parameters": LONG}
    response = respond(
        tiny, stream, input=ASK, tools=[tool], tool_choice="required", max_output_tokens=70
    )
    assert (response.status, response.output[-1].status) == ("incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"
    options = {"tools": [{**MESSAGES_TOOL, "input_schema": LONG}], "tool_choice": {"type": "any"}}
    reply = message(tiny, stream, max_tokens=70, messages=[USER], **options)
    assert (reply.stop_reason, reply.content[-1].type) == ("max_tokens", "tool_use")


@both_ways
def test_stop_sequences_prefill_and_counts_in_messages(tiny, stream):
    request = {"system": "Be brief.", "messages": [USER, {"role": "assistant", "content": "It is"}]}
    whole = message(tiny, stream, max_tokens=8, **request)
    text, usage = whole.content[0].text, whole.usage
    assert (whole.stop_reason, usage.output_tokens) == ("max_tokens", 8)
    counted = claude(tiny).messages.count_tokens(model="default", **request)
    assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens
    stop = text[-4:]
    cut = message(tiny, stream, max_tokens=8, stop_sequences=[stop], **request)
    assert (cut.stop_reason, cut.stop_sequence) == ("stop_sequence", stop)
    assert cut.content[0].text == text[: text.index(stop)]


GONE = {"type": "object", "properties": {"a": {"$ref": "#/gone"}}}
PICTURE = [{"role": "user", "content": [{"type": "image", "source": {}}]}]


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"input": []}, "input"),
        ("responses", {"input": PICTURE}, "input[0].content[0].type"),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "input[0].id"),
        (
            "responses",
            {"input": [{"type": "function_call", "arguments": "{no"}]},
            "input[0].arguments",
        ),
        (
            "responses",
            {"tools": [{**RESPONSES_TOOL, "parameters": GONE}], "tool_choice": "required"},
            "tools[0].parameters",
        ),
        (
            "responses",
            {"tools": [{"type": "web_search"}], "tool_choice": "required"},
            "tool_choice",
        ),
        ("responses", {"tool_choice": {"type": "function", "name": "look"}}, "tool_choice"),
        ("responses", {"text": {"format": {"type": "json_schema", "schema": GONE}}}, "text.format"),
        ("responses", {"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ("responses", {"max_output_tokens": 0}, "max_output_tokens"),
        ("messages", {"max_tokens": None}, "max_tokens"),
        ("messages", {"messages": PICTURE}, "messages[0].content[0].source.type"),
        ("messages", {"system": 7}, "system"),
        ("messages", {"container": "a"}, "container"),
        (
            "messages",
            {"tools": [{"name": "a", "input_schema": GONE}], "tool_choice": {"type": "any"}},
            "tools[0].input_schema",
        ),
        ("messages", {"tools": [{"name": "bash"}]}, "tools[0].input_schema"),
        ("messages", {"tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ("messages", {"stop_sequences": ["a"] * 999}, "stop_sequences"),
        ("messages/count_tokens", {"messages": []}, "messages"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tiny, path, fields, param):
    request = {"input": ASK} if path == "responses" else {"messages": [USER], "max_tokens": 4}
    reply = tiny.http.post(f"/v1/{path}", json={**request, **fields})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert ("type" in reply.json()) == (path != "responses")
