"""Real clients against `handrail serve`: a structured reply and a tool loop, whole and streamed.

Each keeps its own defaults, but for a temperature of 0. Run with `integration/run clients`.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

# Before any client is imported: none may report usage, or fetch a price list.
os.environ |= {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}

HERE = Path(__file__).parent
FACT, QUESTION = "As JSON: Ada lives in Porto.", "What is the weather in Porto?"
SUNNY, TOO_LONG = "It is sunny.", "word " * 3000
City = Literal["Porto", "Osaka"]

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Home(BaseModel):
    city: City


PORTO = Home(city="Porto")
SCHEMA = Home.model_json_schema()
WEATHER = {"name": "weather", "description": "Get the weather in a city."}
CHAT_TOOL = {"type": "function", "function": WEATHER | {"parameters": SCHEMA}}


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """The default model, served from the checkout's own environment."""
    log = tmp_path_factory.mktemp("server") / "log"
    command = [HERE.parents[1] / ".venv/bin/python", "-m", "handrail", "serve", "--port=0"]
    command += ["--threads=1", "--max-context=1024", "--no-reserve-cache"]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as server:
        try:
            while not (found := re.search(r"serving .* at (\S+)", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield found[1]
        finally:
            server.terminate()


@pytest.fixture
def weather():
    """A tool that must have been called for Porto by the end of the test."""
    asked = []

    def weather(city: City) -> str:
        """Get the weather in a city."""
        asked.append(city)
        return SUNNY

    yield weather
    assert asked and set(asked) == {"Porto"}


@both_ways
def test_openai_chat(url, weather, stream):
    from openai import OpenAI, pydantic_function_tool

    chat = OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions

    def ask(**request):
        request |= {"model": "default", "temperature": 0}
        if not stream:
            return chat.parse(**request).choices[0].message
        with chat.stream(**request) as events:
            return events.get_final_completion().choices[0].message

    assert ask(messages=user(FACT), response_format=Home).parsed == PORTO
    tools = [pydantic_function_tool(Home, **WEATHER)]
    first = ask(messages=user(QUESTION), tools=tools, tool_choice="required")
    [call] = first.tool_calls
    result = weather(call.function.parsed_arguments.city)
    history = [*user(QUESTION), first, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert "sunny" in ask(messages=history, tools=tools).content


@both_ways
def test_anthropic(url, weather, stream):
    from anthropic import Anthropic

    messages = Anthropic(base_url=url, api_key="none").messages

    def ask(**request):
        request |= {"model": "default", "max_tokens": 4096, "extra_body": {"temperature": 0}}
        if not stream:
            return messages.parse(**request)
        with messages.stream(**request) as events:
            return events.get_final_message()

    assert ask(messages=user(FACT), output_format=Home).parsed_output == PORTO
    tools = [WEATHER | {"input_schema": SCHEMA}]
    first = ask(messages=user(QUESTION), tools=tools, tool_choice={"type": "any"})
    [call] = first.content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)}
    history = [*user(QUESTION), {"role": "assistant", "content": first.content}, *user([result])]
    assert "sunny" in ask(messages=history, tools=tools).content[0].text


@both_ways
def test_ollama(url, weather, stream):
    from ollama import Client

    client = Client(host=url)
    [model] = client.list().models
    assert "tools" in client.show(model.model).capabilities

    def ask(method, **request):
        reply = method(model.model, stream=stream, options={"temperature": 0}, **request)
        return list(reply) if stream else [reply]

    text = "".join(part.response for part in ask(client.generate, prompt=FACT, format=SCHEMA))
    assert Home.model_validate_json(text) == PORTO
    first = ask(client.chat, messages=user(QUESTION), tools=[CHAT_TOOL])[-1].message
    [call] = first.tool_calls
    result = {"role": "tool", "tool_name": "weather", "content": weather(**call.function.arguments)}
    parts = ask(client.chat, messages=[*user(QUESTION), first, result], tools=[CHAT_TOOL])
    assert "sunny" in "".join(part.message.content for part in parts)


def test_ollama_s_types_fit_strictly(url):
    """Its client coerces what it reads. The project's own tests do this for the other SDKs."""
    import httpx
    import ollama

    short = {"options": {"temperature": 0, "num_predict": 40}, "logprobs": True, "top_logprobs": 1}
    requests = [
        ("tags", ollama.ListResponse, None),
        ("ps", ollama.ProcessResponse, None),
        ("show", ollama.ShowResponse, {"model": "default"}),
        ("generate", ollama.GenerateResponse, short | {"prompt": FACT, "format": SCHEMA}),
        ("chat", ollama.ChatResponse, short | {"messages": user(QUESTION), "tools": [CHAT_TOOL]}),
    ]
    for path, kind, body in requests:
        method = "POST" if body else "GET"
        reply = httpx.request(method, f"{url}/api/{path}", json=body, timeout=None)
        lines = reply.raise_for_status().text.splitlines()
        assert [kind.model_validate_json(line, strict=True) for line in lines]


@both_ways
@pytest.mark.parametrize("chained", [False, True], ids=["resent", "previous_response_id"])
def test_openai_agents(url, weather, stream, chained):
    from agents import Agent, ModelSettings, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    async def run(prompt, tool_choice=None, **fields):
        settings = ModelSettings(temperature=0, verbosity="low", tool_choice=tool_choice)
        async with AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
            model = OpenAIResponsesModel("default", client)
            agent = Agent("agent", model=model, model_settings=settings, **fields)
            if not stream:
                return await Runner.run(agent, prompt, auto_previous_response_id=chained)
            result = Runner.run_streamed(agent, prompt, auto_previous_response_id=chained)
            assert [event async for event in result.stream_events()]
            return result

    assert asyncio.run(run(FACT, output_type=Home)).final_output == PORTO
    looped = asyncio.run(run(QUESTION, "required", tools=[function_tool(weather)]))
    assert "sunny" in looped.final_output


@both_ways
@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
def test_pydantic_ai(url, weather, stream, protocol):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run(prompt, **fields):
        if protocol == "messages":
            model = AnthropicModel("default", provider=AnthropicProvider(base_url=url, api_key="x"))
        else:
            kind = OpenAIChatModel if protocol == "chat" else OpenAIResponsesModel
            model = kind("default", provider=OpenAIProvider(base_url=f"{url}/v1", api_key="x"))
        # It drops the temperature for an Anthropic model that it does not know.
        agent = Agent(model, model_settings={"extra_body": {"min_p": 1}}, **fields)
        if not stream:
            return (await agent.run(prompt)).output
        async with agent.run_stream(prompt) as result:
            return await result.get_output()

    assert asyncio.run(run(FACT, output_type=Home)) == PORTO
    assert "sunny" in asyncio.run(run(QUESTION, tools=[weather]))


@both_ways
@pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama_chat"])
def test_litellm(url, weather, stream, provider):
    import litellm

    litellm.telemetry = False

    def ask(**request):
        base = f"{url}/v1" if provider == "openai" else url
        request |= {"api_base": base, "api_key": "none", "temperature": 0, "stream": stream}
        reply = litellm.completion(f"{provider}/default", **request)
        return (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0].message

    assert Home.model_validate_json(ask(messages=user(FACT), response_format=Home).content) == PORTO
    first = ask(messages=user(QUESTION), tools=[CHAT_TOOL])
    [call] = first.tool_calls
    result = weather(**json.loads(call.function.arguments))
    history = [*user(QUESTION), first, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert "sunny" in ask(messages=history, tools=[CHAT_TOOL]).content
    if provider != "ollama_chat":  # For Ollama it has no such error.
        with pytest.raises(litellm.ContextWindowExceededError):
            ask(messages=user(TOO_LONG))


@both_ways
@pytest.mark.parametrize("protocol", ["chat", "responses", "messages", "ollama"])
def test_langchain(url, weather, stream, protocol):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.exceptions import ContextOverflowError
    from langchain_core.tools import tool
    from langchain_ollama import ChatOllama
    from langchain_openai import ChatOpenAI

    common = {"model": "default", "temperature": 0, "api_key": "none"}
    if protocol in ("chat", "responses"):
        model = ChatOpenAI(base_url=f"{url}/v1", use_responses_api=protocol != "chat", **common)
    else:
        model = (ChatAnthropic if protocol == "messages" else ChatOllama)(base_url=url, **common)

    def ask(messages):
        calling = model.bind_tools([tool(weather)])
        first, *rest = calling.stream(messages) if stream else [calling.invoke(messages)]
        return sum(rest, first)

    structured = model.with_structured_output(Home)
    assert (list(structured.stream(FACT))[-1] if stream else structured.invoke(FACT)) == PORTO
    first = ask(user(QUESTION))
    [call] = first.tool_calls
    assert "sunny" in ask([*user(QUESTION), first, tool(weather).invoke(call)]).text
    if protocol != "ollama":
        with pytest.raises(ContextOverflowError):
            ask(user(TOO_LONG))


@both_ways
def test_instructor(url, stream):
    """Its only use of a tool is to hold the reply, and its second turn follows a refusal."""
    import instructor
    from openai import OpenAI
    from pydantic import model_validator

    client = instructor.from_openai(OpenAI(base_url=f"{url}/v1", api_key="none"))
    request = {"model": "default", "temperature": 0, "messages": user(FACT)}
    if stream:
        assert list(client.create_partial(response_model=Home, **request))[-1].city == "Porto"
        return
    tries = []

    class Checked(Home):
        @model_validator(mode="after")
        def refuse_once(self):
            tries.append(self.city)
            assert len(tries) > 1, "Say it again."
            return self

    assert client.create(response_model=Checked, **request).city == "Porto"
    assert len(tries) > 1


@both_ways
def test_dspy(url, weather, stream):
    import dspy

    class Extract(dspy.Signature):
        text: str = dspy.InputField()
        city: City = dspy.OutputField()

    async def streamed(program, **inputs):
        return [part async for part in dspy.streamify(program)(**inputs)][-1]

    def run(program, **inputs):
        return asyncio.run(streamed(program, **inputs)) if stream else program(**inputs)

    # It sends a schema, and tools, only for a model that it knows by name.
    lm = dspy.LM("openai/gpt-4o", api_base=f"{url}/v1", api_key="x", temperature=0, cache=False)
    with dspy.context(lm=lm, adapter=dspy.JSONAdapter()):
        assert run(dspy.Predict(Extract), text=FACT).city == "Porto"
        agent = dspy.ReAct("question -> answer", [weather], max_iters=2)
        agent.react.config["tool_choice"] = "required"
        assert SUNNY in str(run(agent, question=QUESTION).history)


@both_ways
def test_llama_index(url, weather, stream):
    from llama_index.core import PromptTemplate
    from llama_index.core.llms import ChatMessage
    from llama_index.core.tools import FunctionTool
    from llama_index.llms.openai_like import OpenAILike

    kinds = {"is_chat_model": True, "is_function_calling_model": True}
    llm = OpenAILike(model="default", api_base=f"{url}/v1", api_key="x", temperature=0, **kinds)

    def ask(method, *arguments, **request):
        if not stream:
            return getattr(llm, method)(*arguments, **request)
        return list(getattr(llm, f"stream_{method}")(*arguments, **request))[-1]

    assert ask("structured_predict", Home, PromptTemplate(FACT)).city == "Porto"
    tools, history = [FunctionTool.from_defaults(weather)], [ChatMessage(QUESTION)]
    first = ask("chat_with_tools", tools, chat_history=list(history), tool_required=True)
    [call] = llm.get_tool_calls_from_response(first)
    extra = {"tool_call_id": call.tool_id}
    result = ChatMessage(weather(**call.tool_kwargs), role="tool", additional_kwargs=extra)
    second = ask("chat_with_tools", tools, chat_history=[*history, first.message, result])
    assert "sunny" in second.message.content


@pytest.mark.parametrize("way", ["whole", "streamed"])
@pytest.mark.parametrize("protocol", ["responses", "chat", "messages"])
def test_vercel(url, protocol, way):
    script = shutil.copy(HERE / "vercel.mjs", sys.prefix)  # beside its node_modules

    def run(task, prompt):
        return json.loads(
            subprocess.check_output(["node", script, url, protocol, task, way, prompt])
        )

    assert run("structured", FACT) == {"city": "Porto"}
    looped = run("loop", QUESTION)
    assert looped["asked"] == ["Porto"] and "sunny" in looped["text"]
