"""From a conversation to a prompt, and to the format of the reply that follows it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from handrail.chat.control import ControlTokens
from handrail.chat.families import find_reasoning
from handrail.chat.images import MARK, GivenImage
from handrail.chat.layout import Block
from handrail.chat.messages import Message, read_messages, read_text
from handrail.chat.reply import ReplyFormat
from handrail.chat.template import Template
from handrail.chat.tools import Tool, read_tools
from handrail.errors import RequestError
from handrail.grammar.frontends.schema.options import DEFAULT_OPTIONS, JsonOptions
from handrail.matching.constraint import Constraint

_THINKING_SWITCHES = ("enable_thinking", "thinking")


class Turn(ReplyFormat):
    """A reply's format, with its prompt."""

    prompt_ids: list[int]
    images: list[GivenImage]
    user_text: str  # the last message of the user
    markers: frozenset[str]  # the special tokens that the parser must see spelled out


class Chat:
    """One model's way of conversing, given its Hugging Face tokenizer. Safe to share by threads.

    With a `context_length`, a prompt that cannot possibly fit is refused before it is tokenized.
    """

    def __init__(
        self,
        tokenizer: Any,
        tool_call_parser: str | None = None,
        reasoning_parser: str | None = None,
        chat_template: str | None = None,
        context_length: int | None = None,
    ) -> None:
        self._template = template = Template(tokenizer, tool_call_parser, chat_template)
        self.family = template.family
        self.reasoning = find_reasoning(
            reasoning_parser, template.text + template.sample, self.family
        )
        self._control = ControlTokens(tokenizer, context_length)
        block = [self.reasoning.start, self.reasoning.end] if self.reasoning else []
        block += [self.family.frame.start, self.family.frame.end]
        self._block_markers = self._control.names_in(block)
        self._all_markers = self._control.names_in([*block, *self.family.texts()])

    def prepare(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Tool | Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool | None = None,
        response: Constraint | None = None,
        thinking: bool | None = None,
        thinking_budget: int | None = None,
        reasoning_effort: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        options: JsonOptions = DEFAULT_OPTIONS,
        expand_images: Callable[[str, list[GivenImage]], str] | None = None,
    ) -> Turn:
        """Messages, tools and `tool_choice` take the shapes of OpenAI's chat API.

        `expand_images` gives each image its tokens in the prompt. Without it, images are refused.
        """
        self._control.check_length(len(messages))
        images: list[GivenImage] = []
        read = read_messages(
            messages, self.family, self.reasoning, images if expand_images else None
        )
        calls = sum(len(message.get("tool_calls", ())) for message in read)
        self._control.check_length(calls, sum(len(message["content"]) for message in read))
        offered = read_tools(tools)
        thinking, variables = self._variables(
            chat_template_kwargs or {}, thinking, reasoning_effort
        )
        prefill, in_thought = self._take_prefill(read) if continue_final_message else ("", False)
        continuing = continue_final_message and not in_thought
        variables["continue_final_message"] = continuing
        variables["add_generation_prompt"] = in_thought or (
            add_generation_prompt and not continuing
        )
        declarations = self._control.guard([tool.declaration() for tool in offered])
        may_call = tool_choice != "none"
        prompt = self._template.render(self._control.guard(read), declarations, may_call, variables)
        block: Block = "closed"
        if not continuing:
            prompt, block = self._with_block(prompt, thinking, prefill if in_thought else None)
        texts = [
            message["content"].replace(MARK, "\n")
            for message in read
            if message["role"] != "assistant"
        ]
        turn = Turn(
            self.family,
            offered,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            response=response and response.quoting(texts),
            reasoning=self.reasoning,
            block=block,
            thinking_budget=thinking_budget,
            first_index=calls,
            continuing=continuing,
            prefill=prefill,
            options=options.quoting(texts),
        )
        framed = turn.has_tools or self.family.channels
        turn.markers = self._all_markers if framed else self._block_markers
        if prefill:
            turn.prefill_start = len(read_text(messages[-1].get("content"), "")) - len(prefill)
            if turn.constraint is not None:
                calling = turn.has_tools and continuing and response is None
                prompt = self._with_exact_prefill(prompt, prefill, turn.markers if calling else ())
        turn.user_text = next((m["content"] for m in reversed(read) if m["role"] == "user"), "")
        if expand_images and images:
            prompt = expand_images(prompt, images)
        turn.prompt_ids, turn.images = self._control.encode(prompt), images
        if not turn.prompt_ids:
            raise RequestError("the chat template made an empty prompt of them", "messages")
        return turn

    def _variables(
        self, given: Mapping[str, Any], thinking: bool | None, effort: str | None
    ) -> tuple[bool | None, dict[str, Any]]:
        """Whether to think, if anything says, and the template's variables."""
        self._template.check_variables(given)
        variables = {name: self._control.guard(value) for name, value in given.items()}
        switches = [
            thinking,
            *map(given.get, _THINKING_SWITCHES),
            False if effort == "none" else None,
        ]
        thinking = next((each for each in switches if isinstance(each, bool)), None)
        if thinking is not None:
            variables.update(dict.fromkeys(_THINKING_SWITCHES, thinking))
        elif effort is not None:
            variables.update(dict.fromkeys(_THINKING_SWITCHES, True))
        if effort not in (None, "none"):
            variables.setdefault("reasoning_effort", self._control.guard(effort))
        return thinking, variables

    def _take_prefill(self, messages: list[Message]) -> tuple[str, bool]:
        """The text that the reply goes on from, and whether it breaks off inside its reasoning.

        Such a message is removed, since a template would close its block.
        """
        last = messages[-1]
        if "tool_calls" in last:
            reason = "a message with `tool_calls` cannot be continued: begin the call in its text"
            raise RequestError(reason, "messages")
        text = last["content"] if last["role"] == "assistant" else ""
        if self.reasoning and len(messages) > 1 and text.lstrip().startswith(self.reasoning.start):
            messages.pop()
            return text.partition(self.reasoning.start)[2], True
        return text, False

    def _with_exact_prefill(self, prompt: str, prefill: str, markers: Iterable[str]) -> str:
        """The prompt, ending as the constraint believes that it does.

        Templates trim a message, and a call's markers must be the tokens that the model knows.
        """
        start = prompt.rfind(self._control.guard(prefill.strip()))
        if start < 0:
            raise RequestError("the chat template changes the final message", "messages")
        return prompt[:start] + self._control.guard_all_but(prefill.lstrip(), markers)

    def _with_block(
        self, prompt: str, thinking: bool | None, thought: str | None
    ) -> tuple[str, Block]:
        """The prompt, with its reasoning block opened or closed as asked, and the block's state."""
        if (reasoning := self.reasoning) is None:
            return prompt, "closed"
        tail = prompt.rstrip()
        opened = tail.endswith(reasoning.start)
        if thought is not None:
            prompt = tail if opened else prompt + reasoning.start
            return prompt + self._control.guard(thought), "open"
        closed = tail.endswith((reasoning.end, reasoning.instead or reasoning.end))
        # Where the end marker also starts a message, every prompt ends with it.
        if closed and not self.family.channels:
            return prompt, "closed"
        if thinking is not False:
            return prompt, "open" if opened else "required" if thinking else "optional"
        if opened:
            return prompt + reasoning.end + reasoning.gap, "closed"
        if any(switch in self._template.text for switch in ("enable_thinking", "reasoning_effort")):
            return prompt, "closed"  # such a model is trained to answer with no block too
        empty = reasoning.instead or reasoning.start + reasoning.end + reasoning.gap
        return prompt + empty, "closed"
