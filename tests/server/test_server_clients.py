"""What clients send on their defaults, and the types that they read replies with."""

import base64
import io
import json

import anthropic
import pytest
from asking import CHAT, FLAG, MESSAGES, TEXT, ask, post, refusal, tool
from openai.types import Completion, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.shared import ErrorObject
from PIL import Image
from pydantic import TypeAdapter

from handrail import JsonOptions
from handrail.server.protocols.ollama import GenerateBody, OllamaChatBody, OllamaMessage
from handrail.server.settings import Defaults

RESPONSES, CLAUDE = "/v1/responses", "/v1/messages"
PIN = {"type": "grammar", "syntax": "regex", "definition": "[0-9]{4}"}
LAMP = {"type": "function", "name": "lamp", "parameters": FLAG}
NESTED_PIN = {"type": "grammar", "grammar": PIN}
SEARCH = {"type": "web_search"}
CLAUDE_LAMP = {"name": "lamp", "input_schema": FLAG}
TYPES = {
    CHAT: (ChatCompletion, ChatCompletionChunk),
    RESPONSES: (Response, ResponseStreamEvent),
    CLAUDE: (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
}


def strictly(kind, text):
    return TypeAdapter(kind).validate_json(text, strict=True)


def events(server, path, **fields):
    response = post(server, path, stream=True, **fields)
    assert response.status_code == 200, response.text
    return [line[6:] for line in response.text.splitlines() if line.startswith("data: {")]


def named(reply):
    return [warning.split(" was ")[0] for warning in reply.get("warnings", [])]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"n": 2, "logprobs": True, "top_logprobs": 1, "typical_p": 0.5}),
        (CHAT, {"tools": [tool("lamp")], "tool_choice": "required"}),
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "pin", "format": PIN}}]}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "schema": FLAG}}}),
        (RESPONSES, {"text": {"format": {"type": "regex_schema", "regex_schema": "a"}}}),
        (RESPONSES, {"top_logprobs": 1, "reasoning": {"effort": "low", "summary": "auto"}}),
        (RESPONSES, {"tools": [LAMP, SEARCH]}),
        (RESPONSES, {"tools": [{"type": "custom", "name": "pin", "format": PIN}]}),
        (RESPONSES, {"metadata": {"a": {"b": 1}}, "reasoning": {"effort": "ultra"}}),
        (RESPONSES, {"tools": [LAMP], "tool_choice": tool("lamp")}),
        (RESPONSES, {"tools": [{"type": "namespace", "name": "n", "tools": [LAMP, SEARCH]}]}),
        (RESPONSES, {"tools": [{"type": "custom", "name": "a", "format": NESTED_PIN}]}),
        (CLAUDE, {"typical_p": 0.5}),
        (CLAUDE, {"tools": [CLAUDE_LAMP], "tool_choice": {"type": "any"}}),
    ],
)
def test_every_reply_and_event_fits_the_sdk_s_types(tiny, path, fields):
    asked = {"input" if path == RESPONSES else "messages": MESSAGES, "max_tokens": 60}
    fields = asked | ({"tool_choice": "required"} if "tools" in fields else {}) | fields
    whole, event = TYPES[path]
    strictly(whole, post(tiny, path, **fields).text)
    assert [strictly(event, text) for text in events(tiny, path, **fields)]


def test_completions_models_and_errors_fit_too(tiny):
    strictly(Completion, post(tiny, TEXT, prompt="a", logprobs=1).text)
    [model] = tiny.http.get("/v1/models").json()["data"]
    for kind in (Model, anthropic.types.ModelInfo):
        assert strictly(kind, json.dumps(model)).id == tiny.model
    strictly(ErrorObject, json.dumps(refusal(post(tiny, n=0))))
    claude = anthropic.Anthropic(base_url=tiny.url, api_key="none")
    assert [each.id for each in claude.models.list()] == [tiny.model]
    with pytest.raises(anthropic.BadRequestError) as caught:
        claude.messages.create(model="default", messages=[], max_tokens=1)
    strictly(anthropic.types.ErrorResponse, caught.value.response.text)
    assert caught.value.request_id == caught.value.response.headers["x-request-id"]
    strictly(anthropic.types.ErrorResponse, tiny.http.get("/v1/models/a/b").text)


@pytest.mark.parametrize(("schema", "keys"), [([], []), (json.dumps(FLAG), ["on"])])
def test_a_tool_s_schema_may_be_text_or_php_s_empty_object(tiny, schema, keys):
    chat = ask(tiny, tools=[tool("lamp", schema)], tool_choice="required", max_tokens=60)
    [call] = chat["choices"][0]["message"]["tool_calls"]
    assert list(json.loads(call["function"]["arguments"])) == keys
    calling = {"tools": [LAMP | {"parameters": schema}], "tool_choice": "required"}
    [call] = strictly(Response, post(tiny, RESPONSES, input="a", **calling).text).output
    assert list(json.loads(call.arguments)) == keys
    calling = {"tools": [CLAUDE_LAMP | {"input_schema": schema}], "tool_choice": {"type": "any"}}
    [call] = ask(tiny, CLAUDE, messages=MESSAGES, max_tokens=60, **calling)["content"]
    assert list(call["input"]) == keys


def test_chat_takes_what_gateways_pass_on_from_other_protocols(tiny):
    thinking = {"type": "enabled", "budget_tokens": 1024, "keep": "all"}
    reply = ask(tiny, tools=[SEARCH, tool("lamp")], thinking=thinking)
    assert named(reply) == ["thinking.keep", "tools[0]"]
    misspelt = tool("lamp") | {"type": "funktion"}
    assert refusal(post(tiny, tools=[SEARCH, misspelt]))["param"] == "tools[1].type"


def test_the_stream_helper_gathers_a_custom_call_that_can_be_sent_back(tiny):
    tools = [{"type": "custom", "custom": {"name": "pin", "format": PIN}}]
    request = {"model": "default", "tools": tools, "tool_choice": "required"}
    with tiny.openai.chat.completions.stream(messages=MESSAGES, **request) as stream:
        message = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls
    assert call.custom["input"].isdigit()
    history = [*MESSAGES, message, {"role": "tool", "tool_call_id": call.id, "content": "Set."}]
    assert tiny.openai.chat.completions.create(messages=history, **request).choices


def test_a_call_that_was_cut_off_can_be_sent_back(tiny):
    call = {"id": "1", "type": "function", "function": {"name": "lamp", "arguments": '{"on": tr'}}
    history = [*MESSAGES, {"role": "assistant", "tool_calls": [call]}, *MESSAGES]
    assert ask(tiny, messages=history, tools=[tool("lamp")])["choices"]


def test_a_limit_above_the_context_ends_with_anthropic_s_own_reason(serve, tiny_model):
    server = serve(tiny_model, "--threads=1", "--max-context=64")
    reply = ask(server, CLAUDE, messages=MESSAGES, max_tokens=64_000, ignore_eos=True)
    assert reply["stop_reason"] == "model_context_window_exceeded"
    assert reply["usage"]["input_tokens"] + reply["usage"]["output_tokens"] == 64


def test_what_claude_code_sends(tiny):
    def body(stamp):
        system = [f"x-anthropic-billing-header: cch={stamp};", "You are a coding agent. " * 9]
        cached = {"cache_control": {"type": "ephemeral"}}
        thought = {"type": "redacted_thinking", "data": "c2VjcmV0"}
        return {
            "model": "claude-sonnet-4-6",
            "max_tokens": 32_000,
            "system": [{"type": "text", "text": text, **cached} for text in system],
            "messages": [
                *MESSAGES,
                {"role": "assistant", "content": [thought, {"type": "text", "text": "Red."}]},
                *MESSAGES,
            ],
            "tools": [CLAUDE_LAMP | cached, {"type": "web_search_20250305", "name": "web_search"}],
            "tool_choice": {"type": "any"},
            "thinking": {"type": "adaptive", "display": "omitted"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "output_config": {"effort": "high"},
            "metadata": {"user_id": "a"},
        }

    first, second = (ask(tiny, f"{CLAUDE}?beta=true", **body(stamp)) for stamp in "ab")
    assert first["stop_reason"] == "tool_use"
    assert named(first) == ["messages[1].content[0]", "tools[1]", "model", "max_tokens"]
    assert second["usage"]["input_tokens"] < 9


def test_what_codex_sends(tiny):
    space = {"type": "namespace", "name": "house", "description": "Lamps.", "tools": [LAMP]}
    body = {
        "model": "gpt-5.2-codex",
        "instructions": "You are a coding agent.",
        "input": [{"type": "message", "role": "developer", "content": "Be brief."}, *MESSAGES],
        "tools": [{"type": "web_search", "external_web_access": False}, space],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "019a",
        "text": {"verbosity": "low"},
        "client_metadata": {"thread_id": "019a"},
    }
    first = strictly(ResponseStreamEvent, events(tiny, RESPONSES, **body)[-1]).response.to_dict()
    [call] = first["output"]
    assert (call["namespace"], call["name"]) == ("house", "lamp")
    assert sorted(named(first)) == ["model", "reasoning.summary", "text.verbosity", "tools[0]"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "on"}
    body["input"] += [call, result]
    body["tool_choice"] = {"type": "function", "name": "lamp", "namespace": "house"}
    assert ask(tiny, RESPONSES, **body)["status"] == "completed"


def respond(server, **fields):
    return ask(server, RESPONSES, **{"temperature": 0, "max_output_tokens": 50} | fields)


def test_a_stored_response_stands_for_its_whole_conversation(tiny):
    calling = {"tools": [LAMP], "tool_choice": "required"}
    *_, last = events(tiny, RESPONSES, input=MESSAGES, instructions="Old rules.", **calling)
    first = json.loads(last)["response"]
    [call] = first["output"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "on"}
    second = respond(tiny, input=[result], previous_response_id=first["id"])
    [said] = second["output"]
    references = [{"type": "item_reference", "id": call["id"]}, result, {"id": said["id"]}]
    spelled_out, *others = (
        respond(tiny, input=[*MESSAGES, call, result, said, *MESSAGES]),
        respond(tiny, input=[*MESSAGES, *references, *MESSAGES]),
        respond(tiny, input=MESSAGES, previous_response_id=second["id"]),
    )
    for other in others:
        assert other["usage"]["input_tokens"] == spelled_out["usage"]["input_tokens"]
        assert other["output"][0]["content"] == spelled_out["output"][0]["content"]


def test_what_is_stored_can_be_fetched_deleted_and_evicted(guarded):
    def is_stored(response):
        reply = post(guarded, RESPONSES, input="a", regex="a", previous_response_id=response["id"])
        return reply.status_code == 200 or refusal(reply)["param"] != "previous_response_id"

    old, deleted, unstored = (respond(guarded, input="a", store=x) for x in (True, None, False))
    assert guarded.http.get(f"{RESPONSES}/{old['id']}").json() == old
    assert old["id"].removeprefix("resp_") not in guarded.log()
    guarded.openai.responses.delete(deleted["id"])
    assert [is_stored(each) for each in (old, deleted, unstored)] == [True, False, False]
    newer = [respond(guarded, input="word " * 1000, regex="a") for _ in range(4)]
    assert is_stored(newer[-1]) and not is_stored(old)


def test_references_cannot_outgrow_a_body(guarded):
    [item] = respond(guarded, input="a")["output"]
    error = refusal(post(guarded, RESPONSES, input=[{"id": item["id"]}] * 2000))
    assert "body-bytes" in error["message"]


def test_a_response_s_logprobs_spell_its_text(tiny):
    fields = {"input": "a", "regex": "[a-z]{12}", "top_logprobs": 2, "masked_logprobs": True}
    *_, last = events(tiny, RESPONSES, **fields)
    for response in (respond(tiny, **fields), json.loads(last)["response"]):
        [part] = response["output"][0]["content"]
        assert "".join(each["token"] for each in part["logprobs"]).startswith(part["text"])


def ollama(server, path, **fields):
    response = post(server, f"/api/{path}", model="default:latest", **fields)
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.text.splitlines()]


def test_ollama_streams_by_default_what_it_answers_whole(tiny):
    options = {"num_predict": 9, "seed": 3, "temperature": 1, "num_ctx": 2048}
    [whole] = ollama(tiny, "chat", messages=MESSAGES, options=options, stream=False)
    parts = ollama(tiny, "generate", prompt=MESSAGES[0]["content"], options=options)
    assert "".join(part["response"] for part in parts) == whole["message"]["content"]
    assert [part["done"] for part in parts] == [False] * (len(parts) - 1) + [True]
    assert (whole["done_reason"], whole["eval_count"]) == ("length", 9)
    assert named(whole) == named(parts[-1]) == ["options.num_ctx"]
    [raw] = ollama(tiny, "generate", prompt="a", raw=True, options=options, stream=False)
    assert raw["prompt_eval_count"] == 1
    error = refusal(post(tiny, "/api/generate", prompt="a", options={"repeat_penalty": 0}))
    assert error.startswith("options.repeat_penalty: ")


def test_ollama_s_calls_have_objects_as_arguments(tiny):
    call = '<tool_call>\n{"name": "lamp", "arguments": {"on": true}}\n</tool_call>'
    tools = [tool("lamp", FLAG | {"properties": {"on": {"const": True}}})]
    *_, last = ollama(tiny, "chat", messages=MESSAGES, tools=tools, choice=[call])
    [made] = last["message"]["tool_calls"]
    assert made["function"] == {"name": "lamp", "arguments": {"on": True}}
    said = {"role": "assistant", "tool_calls": [{"function": made["function"]}]}
    history = [*MESSAGES, said, {"role": "tool", "tool_name": "lamp", "content": "Done."}]
    [reply] = ollama(tiny, "chat", messages=history, stream=False, options={"num_predict": 1})
    history[1:] = [
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": "Done."},
    ]
    assert reply["prompt_eval_count"] == ask(tiny, messages=history)["usage"]["prompt_tokens"]


def test_ollama_leaves_out_a_call_that_was_cut_off(tiny):
    call = '<tool_call>\n{"name": "log", "arguments": {"v": "' + "a b " * 40 + '"}}\n</tool_call>'
    tools = [tool("log", {"properties": {"v": {"const": "a b " * 40}}, "required": ["v"]})]
    fields = {"tools": tools, "choice": [call], "options": {"num_predict": 40}}
    *_, last = ollama(tiny, "chat", messages=MESSAGES, **fields)
    assert last["done_reason"] == "length" and "tool_calls" not in last["message"]


def test_ollama_s_images_are_read_as_chat_s_are():
    file = io.BytesIO()
    Image.new("RGB", (4, 4)).save(file, "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    for body in (
        GenerateBody(prompt="What?", images=[data]),
        OllamaChatBody(messages=[OllamaMessage(role="user", content="What?", images=[data])]),
    ):
        [message] = body.job(Defaults(JsonOptions())).source.messages
        image, text = message["content"]
        assert image["image_url"]["url"].endswith(data) and text["text"] == "What?"


def test_ollama_s_clients_can_ask_about_the_model(tiny):
    assert [each["model"] for each in tiny.http.get("/api/tags").json()["models"]] == [tiny.model]
    [shown] = ollama(tiny, "show")
    info = shown["model_info"]
    assert info[f"{info['general.architecture']}.context_length"] == 8192
    assert shown["capabilities"] == ["completion", "tools"]
    assert tiny.http.get("/api/version").json()["version"]
    assert ollama(tiny, "generate")[0]["done_reason"] == "load"
