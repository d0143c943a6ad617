"""Replies in OpenAI's shapes, whole and streamed."""

import json
import math
from typing import Literal

import jsonschema
import openai
import pytest
from asking import CHAT, MESSAGES, TEXT, answer, ask, post, streamed, tool
from pydantic import BaseModel, Field


class Person(BaseModel):
    name: str = Field(max_length=24)
    age: int = Field(ge=0, le=120)
    city: Literal["Porto", "Osaka", "Leeds"]


def test_the_openai_client_parses_a_real_models_reply(smol):
    messages = [{"role": "user", "content": "As JSON: Ada is 36 years old and lives in Porto."}]
    reply = smol.openai.chat.completions.parse(
        model=smol.model, messages=messages, response_format=Person, temperature=0
    )
    assert reply.choices[0].message.parsed == Person(name="Ada", age=36, city="Porto")


def test_the_openai_clients_stream_helper_rebuilds_objects_and_calls(tiny):
    common = {"model": tiny.model, "messages": MESSAGES, "seed": 1}
    with tiny.openai.chat.completions.stream(response_format=Person, **common) as stream:
        assert isinstance(stream.get_final_completion().choices[0].message.parsed, Person)
    tools = [openai.pydantic_function_tool(Person)]
    with tiny.openai.chat.completions.stream(
        tools=tools, tool_choice="required", parallel_tool_calls=False, **common
    ) as stream:
        [choice] = stream.get_final_completion().choices
    assert choice.finish_reason == "tool_calls"
    assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Person)


def test_models(tiny):
    [model] = tiny.openai.models.list().data
    assert (model.id, model.max_model_len) == (tiny.model, 8192)
    assert tiny.openai.models.retrieve("default").id == tiny.model
    with pytest.raises(openai.NotFoundError):
        tiny.openai.models.retrieve("another")
    reply = tiny.openai.chat.completions.create(model="another", messages=MESSAGES, max_tokens=1)
    assert reply.model == tiny.model and reply.warnings[0].startswith("model was ignored")


def test_a_stream_adds_up_to_the_whole_reply(tiny):
    fields = {"n": 3, "temperature": 1, "seed": 5, "logprobs": True, "top_logprobs": 2}
    whole = ask(tiny, return_token_ids=True, **fields)
    *parts, last = streamed(tiny, stream_options={"include_usage": True}, **fields)
    assert last["choices"] == []
    assert last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    assert whole["usage"]["completion_tokens"] == sum(len(c["token_ids"]) for c in whole["choices"])
    assert whole["usage"]["prompt_tokens"] == len(whole["choices"][0]["prompt_token_ids"])
    assert len({choice["message"]["content"] for choice in whole["choices"]}) == 3
    for index, choice in enumerate(whole["choices"]):
        own = [part["choices"][0] for part in parts if part["choices"][0]["index"] == index]
        assert own[0]["delta"]["role"] == "assistant"
        assert "".join(c["delta"].get("content", "") for c in own) == choice["message"]["content"]
        assert [c["finish_reason"] for c in own] == [None] * (len(own) - 1) + ["length"]
        tokens = [entry["bytes"] for c in own for entry in c["logprobs"]["content"]]
        assert tokens == [entry["bytes"] for entry in choice["logprobs"]["content"]]


def test_usage_counts_cached_tokens_and_can_be_continuous(tiny):
    messages = [{"role": "user", "content": "A long and shared beginning. " * 20}]
    ask(tiny, messages=messages)
    parts = streamed(tiny, messages=messages, stream_options={"continuous_usage_stats": True})
    usage = parts[-1]["usage"]
    assert all("usage" in part for part in parts)
    assert 0 < usage["prompt_tokens_details"]["cached_tokens"] <= usage["prompt_tokens"]


def test_prompts_times_n_come_back_in_order(tiny):
    reply = ask(tiny, TEXT, prompt=["one", "two"], n=2, echo=True, temperature=0)
    assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
    assert [choice["text"][:3] for choice in reply["choices"]] == ["one", "one", "two", "two"]
    assert reply["usage"]["completion_tokens"] == 4 * 16


def test_token_ids_and_text_are_the_same_prompt(tiny):
    fields = {"temperature": 0, "echo": True, "return_token_ids": True}
    [by_text] = ask(tiny, TEXT, prompt="The sky is", **fields)["choices"]
    assert ask(tiny, TEXT, prompt=by_text["prompt_token_ids"], **fields)["choices"] == [by_text]


def test_echo_scores_a_prompt_as_transformers_does(tiny):
    import torch
    from transformers import AutoModelForCausalLM

    prompt = "The café is blue"
    fields = {"max_tokens": 0, "echo": True, "logprobs": 1, "return_token_ids": True}
    [choice] = ask(tiny, TEXT, prompt=prompt, **fields)["choices"]
    ids, table = choice["prompt_token_ids"], choice["logprobs"]
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(tiny.model)(torch.tensor([ids])).logits
    expected = logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()
    assert choice["text"] == prompt
    assert table["token_logprobs"][0] is None
    assert table["token_logprobs"][1:] == pytest.approx(expected, abs=1e-3)
    assert all(map(prompt.startswith, table["tokens"], table["text_offset"]))


def test_streamed_text_completions_echo_once(tiny):
    fields = {"prompt": "The sky", "echo": True, "logprobs": 0, "temperature": 0}
    [whole] = ask(tiny, TEXT, **fields)["choices"]
    parts = [part["choices"][0] for part in streamed(tiny, TEXT, **fields)]
    assert "".join(part["text"] for part in parts) == whole["text"]
    offsets = [offset for part in parts for offset in part["logprobs"]["text_offset"]]
    assert offsets == whole["logprobs"]["text_offset"]


def test_a_long_scored_prompt_streams_as_it_comes_whole(tiny):
    fields = {"prompt": [*range(100, 400)], "echo": True, "logprobs": 1, "max_tokens": 0}
    [whole] = ask(tiny, TEXT, **fields)["choices"]
    [part] = streamed(tiny, TEXT, **fields)
    assert len(whole["logprobs"]["tokens"]) == 300
    assert part["choices"] == [whole]


def test_stop_strings_are_trimmed_or_kept(tiny):
    text = ask(tiny)["choices"][0]["message"]["content"]
    stop = text[20:24]
    [choice] = ask(tiny, stop=stop)["choices"]
    assert (choice["message"]["content"], choice["stop_reason"]) == (text.split(stop)[0], stop)
    for switch in ("no_stop_trim", "include_stop_str_in_output"):
        assert answer(tiny, stop=[stop], **{switch: True}) == text.split(stop)[0] + stop


def test_half_characters_make_valid_json_with_finite_logprobs(tiny):
    fields = {"max_tokens": 300, "logit_bias": {"179": 100}, "logprobs": True, "top_logprobs": 2}
    entries = ask(tiny, **fields)["choices"][0]["logprobs"]["content"]
    assert len(entries) == 300
    assert all(entry["bytes"][0] >= 0xC0 and math.isfinite(entry["logprob"]) for entry in entries)


def test_a_call_that_is_cut_off_reports_length(tiny):
    long = {"properties": {"v": {"type": "array", "minItems": 40}}, "required": ["v"]}
    parts = streamed(tiny, tools=[tool("log", long)], tool_choice="required", max_tokens=30)
    assert parts[-1]["choices"][0]["finish_reason"] == "length"


def test_null_fields_and_inert_ones_are_accepted(tiny):
    nulls = dict.fromkeys(["tools", "stop", "n", "response_format", "stream", "best_of", "audio"])
    inert = {"user": "u", "store": False, "length_penalty": 1.0, "modalities": ["text"], "ebnf": ""}
    assert ask(tiny, **nulls, **inert)["choices"] == ask(tiny)["choices"]


def test_a_body_with_a_bom_and_crlf_is_the_same_body(tiny):
    body = json.dumps({"messages": MESSAGES, "temperature": 0, "max_tokens": 24}, indent=1)
    reply = tiny.http.post(CHAT, content=body.replace("\n", "\r\n").encode("utf-8-sig"))
    assert reply.json()["choices"] == ask(tiny)["choices"]


def test_replies_fit_the_openapi_document(tiny):
    document = tiny.http.get("/openapi.json").json()
    extras = {"return_token_ids": True, "explain_tokens": True, "finish_within_limit": True}
    for path, status, fields in [
        (CHAT, "200", {"logprobs": True, "regex": "a+", **extras}),
        (CHAT, "200", {"tools": [tool("lamp")], "tool_choice": "required", "max_tokens": 60}),
        (TEXT, "200", {"prompt": "a", "logprobs": 1, "echo": True}),
        (TEXT, "4XX", {"prompt": []}),
    ]:
        described = document["paths"][path]["post"]["responses"][status]["content"]
        schema = described["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.validate(post(tiny, path, **fields).json(), schema)
