"""A model's chat template: what it can render, found by trying it, and rendering with it."""

import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

from handrail.chat import history
from handrail.chat.detection import PROBE_ARGUMENTS, PROBE_TOOL, detect_family
from handrail.chat.formats import as_json
from handrail.chat.images import MARK, as_parts
from handrail.chat.messages import Call, Function, Message
from handrail.errors import RequestError

# Names that the renderer passes to a template, or that stand in for the tools.
_RESERVED = frozenset(
    {"self", "messages", "conversations", "custom_tools", "builtin_tools", "xml_tools"}
    | {"python_tools", "raise_exception", "strftime_now", "range", "namespace", "dict"}
)
_RESULT = "<tool_response>\n{}\n</tool_response>"
_QUESTION = Message(role="user", content="probe_question")
_ANSWER = Message(role="assistant", content="probe_answer")


def _template_text(tokenizer: Any, chat_template: str | None) -> str:
    """The template that is used with tools, or "" if the model has none."""
    if chat_template is None and not tokenizer.chat_template:
        return ""
    return str(tokenizer.get_chat_template(chat_template, tools=[]))


class Template:
    def __init__(self, tokenizer: Any, family_name: str | None, chat_template: str | None) -> None:
        """Learn what the template can write, by rendering marked messages and seeing what shows."""
        self.text = _template_text(tokenizer, chat_template)
        self._tokenizer = tokenizer
        self._plain_template = chat_template
        self._reserved = _RESERVED.union(
            inspect.signature(tokenizer.apply_chat_template).parameters,
            tokenizer.special_tokens_map,
        )
        self._takes_parts = False
        if "probe_question" not in self._probe([_QUESTION]):
            self._takes_parts = True  # unless that is no better
            self._takes_parts = "probe_question" in self._probe([_QUESTION])
        system = Message(role="system", content="probe_system")
        self._has_system = "probe_system" in self._probe([system, _QUESTION])
        # Some templates write the system message only if a user's message comes last.
        self._keeps_system = "probe_system" in self._probe([system, _QUESTION, _ANSWER])
        self._has_developer = self._mentions("developer")
        self.sample = self._probe([_QUESTION], add_generation_prompt=True)
        """A short prompt. It shows the markers that the template's text builds from pieces."""
        self.family, is_own = detect_family(family_name, self.text, self._render_call)
        # A template of another family would teach the model a format that is not enforced.
        declared = PROBE_TOOL.declaration()["function"]
        self._lists_tools = is_own and "probe_tool" in self._probe([_QUESTION], declared)
        del declared["description"]
        self._needs_description = self._lists_tools and not self._probe([_QUESTION], declared)
        listing = self._probe([{**system, "tools": "probe_tool"}, _QUESTION])
        self._system_lists_tools = is_own and not self._lists_tools and "probe_tool" in listing
        self._takes_objects = is_own and self._renders_call(PROBE_ARGUMENTS)
        self._renders_calls = self._takes_objects or (
            is_own and self._renders_call(json.dumps(PROBE_ARGUMENTS))
        )
        result = self._probe([_QUESTION, _ANSWER, {"role": "tool", "content": "probe_result"}])
        self._renders_results = self._renders_calls or (
            is_own and (self._mentions("tool") or "probe_result" in result)
        )

    def _mentions(self, role: str) -> bool:
        return f"'{role}'" in self.text or f'"{role}"' in self.text

    def _probe(
        self, messages: list[Message], function: Mapping[str, Any] | None = None, **options: Any
    ) -> str:
        tools = [{"type": "function", "function": function}] if function else None
        try:
            return self._apply(messages, tools, self.text, options)
        except RequestError:
            return ""

    def _render_call(self, arguments: Mapping[str, Any] | str, call_id: str = "probecall") -> str:
        """The text of a call, from where it parts from the prompt that a model would go on from."""
        function = Function(name=PROBE_TOOL.name, arguments=arguments)
        call = Call(id=call_id, type="function", function=function)
        whole = self._probe([_QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}])
        whole, prompt = (text.rpartition("probe_question")[2] for text in (whole, self.sample))
        return whole.removeprefix(prompt)

    def _renders_call(self, arguments: Mapping[str, Any] | str) -> bool:
        text = self._render_call(arguments)
        return "probe_value" in text and "'probe_key'" not in text

    def check_variables(self, variables: Mapping[str, Any]) -> None:
        for name in variables:
            if name in self._reserved:
                raise RequestError(f"{name!r} is reserved", "chat_template_kwargs")

    def render(
        self,
        messages: list[Message],
        tools: Sequence[Mapping[str, Any]],
        may_call: bool,
        options: Mapping[str, Any],
    ) -> str:
        """The prompt's text. What the template cannot write is first recast as what it can."""
        if not self.text:
            reason = "this model has no chat template: give one, or use completions"
            raise RequestError(reason, "messages")
        uses_tools = bool(tools) or any("tool_calls" in message for message in messages)
        if not self._has_developer:
            messages = [
                {**m, "role": "system"} if m["role"] == "developer" else m for m in messages
            ]
        if tools and self._system_lists_tools:
            messages = history.with_system(messages)
            messages[0]["tools"], tools = as_json([tool["function"] for tool in tools]), ()
        elif tools and not self._lists_tools:
            messages, tools = history.with_tool_list(messages, tools, self.family, may_call), ()
        if self._needs_description:
            tools = [
                {**tool, "function": {"description": "", **tool["function"]}} for tool in tools
            ]
        if self.family.one_call_per_message:
            messages = history.with_one_call_per_message(messages)
        if not self.family.trained:
            messages = history.with_results_as_text(history.with_calls_in_results(messages), "{}")
        elif not self._renders_results:
            messages = history.with_results_as_text(messages, _RESULT)
        if self._renders_calls:
            messages = [self._with_native_calls(message) for message in messages]
        else:
            messages = history.with_calls_as_text(messages, self.family)
        if not (self._has_system if messages[-1]["role"] == "user" else self._keeps_system):
            messages = history.without_system_role(messages)
        # Templates differ in what they call an assistant's reasoning.
        messages = [
            {**m, "thinking": m["reasoning_content"]} if "reasoning_content" in m else m
            for m in messages
        ]
        template = self.text if uses_tools else self._plain_template
        return self._apply(messages, list(tools) or None, template, options)

    def _with_native_calls(self, message: Message) -> Message:
        if "tool_calls" not in message:
            return message
        message = message.copy()
        if self.family.channels and message.get("reasoning_content") and message["content"]:
            # Such a template has room for only one text before a call.
            message["reasoning_content"] += "\n\n" + message["content"]
            message["content"] = ""
        if not self._takes_objects:
            message["tool_calls"] = [_with_text_arguments(call) for call in message["tool_calls"]]
        return message

    def _apply(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: list[Any] | None,
        template: str | None,
        options: Mapping[str, Any],
    ) -> str:
        if self._takes_parts or any(MARK in m["content"] for m in messages):
            messages = [{**m, "content": as_parts(m["content"])} for m in messages]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tools=tools, chat_template=template, tokenize=False, **options
                )
            )
        except Exception as error:  # a template is a program, and may fail in any way
            reason = str(error).partition("Final message to continue")[0][:500]
            raise RequestError(f"the chat template refused them: {reason}", "messages") from None


def _with_text_arguments(call: Call) -> Call:
    arguments = as_json(call["function"]["arguments"])
    return {**call, "function": {**call["function"], "arguments": arguments}}
