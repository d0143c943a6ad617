"""Real architectures, tiny and random, over HTTP through the official clients."""

import base64
import json

import anthropic
import openai
import pytest
from architectures import save_architecture
from chat_models import template, tokenizer_for
from serving import Server
from test_runtime_images import encoded, picture, save_gemma3

FLAGS = ("--threads", "1", "--kv-cache-bytes", "40000000")


def test_kimi_k2_answers_a_tag_with_a_null_schema_and_calls_a_tool(tmp_path):
    tokenizer = tokenizer_for(template("kimi_instruct"))
    save_architecture(tmp_path, "deepseek_v3", tokenizer, max_position_embeddings=2048)
    config = tmp_path / "config.json"
    remote = '"kimi_k2", "auto_map": {"AutoConfig": "configuration_deepseek.DeepseekV3Config"}'
    config.write_text(config.read_text().replace('"deepseek_v3"', remote))
    room = {"type": "object", "properties": {"room": {"enum": ["hall"]}}, "required": ["room"]}
    content = {"type": "json_schema", "json_schema": None}
    tag = {"type": "tag", "begin": "<a>", "content": content, "end": "</a>"}
    request = {"model": "default", "messages": [{"role": "user", "content": "Hi"}], "seed": 0}
    with Server(tmp_path, *FLAGS) as server:
        create = server.openai.chat.completions.create
        tagged = create(
            **request,
            response_format={"type": "structural_tag", "format": tag},
            max_tokens=40,
            extra_body={"finish_within_limit": True},
        )
        called = create(
            **request,
            tools=[{"type": "function", "function": {"name": "look", "parameters": room}}],
            tool_choice="required",
            parallel_tool_calls=False,
        )
    text = tagged.choices[0].message.content
    assert (text[:3], text[-4:]) == ("<a>", "</a>")
    json.loads(text[3:-4])
    (call,) = called.choices[0].message.tool_calls
    assert (call.id, json.loads(call.function.arguments)) == ("functions.look:0", {"room": "hall"})


def test_each_protocol_takes_an_image_and_none_opens_a_file(tmp_path):
    save_gemma3(tmp_path)[1].save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')
    (file := tmp_path / "a.png").write_bytes(encoded(picture(0)))
    data = base64.b64encode(file.read_bytes()).decode()
    url = f"data:image/png;base64,{data}"
    source = {"type": "base64", "media_type": "image/png", "data": data}

    def asking(image, kind="text"):
        return [{"role": "user", "content": [image, {"type": kind, "text": "What?"}]}]

    # No temperature is sent: the model's own top_k makes the three replies alike.
    request = {"model": "default", "extra_body": {"regex": "[a-z]{12}"}}
    with Server(tmp_path, *FLAGS) as server:
        chat = server.openai.chat.completions.create
        first = chat(messages=asking({"type": "image_url", "image_url": {"url": url}}), **request)
        second = server.openai.responses.create(
            input=asking({"type": "input_image", "image_url": url}, "input_text"), **request
        )
        third = anthropic.Anthropic(base_url=server.url, api_key="none").messages.create(
            messages=asking({"type": "image", "source": source}), max_tokens=20, **request
        )
        for name in (str(file), file.as_uri(), f"{server.url}/health"):
            with pytest.raises(openai.BadRequestError, match="nothing is fetched"):
                chat(messages=asking({"type": "image", "image": name}), **request)
    assert first.choices[0].message.content == second.output_text == third.content[0].text
    assert first.usage.prompt_tokens == second.usage.input_tokens > 16
