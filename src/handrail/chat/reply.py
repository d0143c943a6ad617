"""Tools in; grammar and parser out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from handrail.chat.checking import may_begin_with
from handrail.chat.families import find_family, find_reasoning
from handrail.chat.formats import Family, Reasoning
from handrail.chat.grammar import RESPONSE, reply_constraint
from handrail.chat.layout import Block, ReplyLayout
from handrail.chat.parser import Parser
from handrail.chat.tools import Tool, ToolChoice, read_tool_choice, read_tools
from handrail.constraints import Named
from handrail.errors import GrammarError, PrefixError, RequestError
from handrail.grammar.frontends.schema.options import DEFAULT_OPTIONS, JsonOptions
from handrail.matching.compiler import Compiler, Grammar
from handrail.matching.composition import LEFT_OUT
from handrail.matching.constraint import Constraint

_MAX_BUDGET = 2**31 - 1


class ReplyFormat:
    """The form of one reply: its `constraint`, and a `parser()` for text that satisfies it.

    `block` is the state of the reasoning block when generation starts. `first_index` counts the
    calls so far in the conversation, and `continuing` says that the prompt ends inside the answer.
    `prefill` is the text that it ends with there, or inside an open block.
    `options` are for the tools' schemas; the response has its own.
    """

    def __init__(
        self,
        family: Family | str,
        tools: Sequence[Tool | Mapping[str, Any]] | None = None,
        *,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool | None = None,
        response: Constraint | None = None,
        reasoning: Reasoning | str | None = None,
        block: Block = "optional",
        thinking_budget: int | None = None,
        first_index: int = 0,
        continuing: bool = False,
        prefill: str = "",
        options: JsonOptions = DEFAULT_OPTIONS,
    ) -> None:
        """Check the arguments, and settle the one layout that the grammar and parser share."""
        family = find_family(family) if isinstance(family, str) else family
        reasoning = find_reasoning(reasoning) if isinstance(reasoning, str) else reasoning
        if reasoning is None and family.channels:
            reasoning = family.reasoning
        if block not in ("open", "required", "optional", "closed"):
            raise RequestError('must be "open", "required", "optional" or "closed"', "block")
        if thinking_budget is not None and thinking_budget < 0:
            raise RequestError("must be at least 0", "thinking_budget")
        offered = read_tools(tools)
        choice = read_tool_choice(tool_choice, offered)
        continuing = continuing or (bool(prefill) and block != "open")
        if continuing and family.channels:
            if choice.mode == "required":
                raise RequestError("this model cannot call a tool in mid-answer", "tool_choice")
            choice = ToolChoice("none")
        # A model that was never trained to call tools repeats a call for as long as it may.
        parallel = family.trained if parallel_tool_calls is None else parallel_tool_calls
        layout = ReplyLayout(
            family,
            choice if parallel else replace(choice, once=True),
            offered=bool(offered),
            response=None if choice.mode == "required" else response,
            reasoning=reasoning,
            block=block if reasoning and not continuing else "closed",
            budget=None if thinking_budget is None else min(thinking_budget, _MAX_BUDGET),
            channels=None if continuing else family.channels,
            prefill=prefill,
            frame=replace(family.frame, start="") if continuing else family.frame,
            first_index=first_index,
            options=options,
        )
        if reasoning and layout.block == "optional" and _must_reason(layout, reasoning):
            layout = replace(layout, block="required")
        self._layout = layout
        self.tools = offered
        self.prefill = prefill
        self.prefill_start = 0  # where it starts in its message
        self._response = response
        self.constraint = reply_constraint(layout)

    @property
    def has_tools(self) -> bool:
        return bool(self._layout.choice.tools)

    @property
    def parser_compiles(self) -> bool:
        """Whether the parser may compile and follow a tool's schema, which can take long."""
        layout = self._layout
        form = layout.family.parameters
        return self.has_tools and (
            (form is not None and form.has_elements) or layout.ambiguous_calls
        )

    def parser(self) -> Parser:
        return Parser(self._layout)

    def compile(self, compiler: Compiler, response_param: str = RESPONSE) -> Grammar | None:
        """Compile the constraint. A refusal is a RequestError that names the field at fault."""
        try:
            if self._response is not None and self._layout.response is None:
                compiler.compile(Named(self._response, RESPONSE))  # unused, but it must be sound
            return None if self.constraint is None else compiler.compile(self.constraint)
        except PrefixError as error:
            where = f"position {self.prefill_start + error.position} of the final message"
            reason = f"no valid reply begins with the prefill: {error.reason} (at {where})"
            raise RequestError(reason, "messages") from error
        except GrammarError as error:
            param = error.param or ("tools" if self.has_tools else RESPONSE)
            param = response_param if param == RESPONSE else param
            raise RequestError(str(error), param) from error

    def left_out(self, grammar: Grammar) -> dict[str, str]:
        """By name, the tools that the grammar left out, each with the note that says why."""
        notes = {note.partition(LEFT_OUT)[0]: note for note in grammar.notes if LEFT_OUT in note}
        labels = {tool.name: f"tool {tool.name!r}: " for tool in self.tools}
        return {name: notes[label] for name, label in labels.items() if label in notes}


def _must_reason(layout: ReplyLayout, reasoning: Reasoning) -> bool:
    # A response that can spell the start marker could pass for a block, and escape its rules.
    if layout.response is not None and layout.exact_gap and layout.channels is None:
        markers = filter(None, [reasoning.start, reasoning.instead])
        return reasoning.always or any(may_begin_with(layout.response, each) for each in markers)
    return reasoning.always
