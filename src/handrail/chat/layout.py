"""What one reply may hold: the facts that its grammar and its parser must agree on."""

from dataclasses import dataclass
from typing import Literal

from handrail.chat.formats import NO_FRAME, Channels, Family, Frame, Reasoning
from handrail.chat.tools import ToolChoice
from handrail.grammar.frontends.schema.options import DEFAULT_OPTIONS, JsonOptions
from handrail.matching.constraint import Constraint

# The reasoning block, when generation starts: the prompt opened it, the model must or may open
# it, or there will be none.
Block = Literal["open", "required", "optional", "closed"]


@dataclass(frozen=True)
class ReplyLayout:
    family: Family
    choice: ToolChoice
    offered: bool = False  # the prompt lists tools, even if none may be called
    response: Constraint | None = None
    reasoning: Reasoning | None = None
    block: Block = "closed"
    budget: int | None = None
    channels: Channels | None = None  # the family's, unless the prompt is already inside one
    prefill: str = ""  # the start of the reply, which the prompt holds: in the block if it is open
    frame: Frame = NO_FRAME  # the family's, less its start if the prompt is already inside it
    first_index: int = 0  # calls so far in the conversation
    options: JsonOptions = DEFAULT_OPTIONS  # of the tools' schemas

    @property
    def one_call(self) -> bool:
        return self.choice.once or self.family.separator is None

    @property
    def exact_gap(self) -> bool:
        """The answer may begin with whitespace of its own, so the gap before it cannot vary."""
        return self.response is not None and self.response.kind != "json_schema"

    @property
    def ambiguous_calls(self) -> bool:
        """The response's own grammar might spell a call."""
        return self.response is not None and (self.exact_gap or bool(self.family.leading))

    @property
    def response_frame(self) -> Frame:
        """A response might spell a marker itself, so round it they are required or absent."""
        return self.frame if self.frame.always else NO_FRAME

    @property
    def preamble(self) -> str:
        """The prefilled text that comes before any call, or before the start of a marker."""
        text, family = "" if self.block == "open" else self.prefill, self.family
        if any(each.startswith(text.lstrip()[: len(each)]) for each in family.leading):
            return text[: len(text) - len(text.lstrip())]
        starts = [text.find(trigger) for trigger in family.triggers if trigger in text]
        starts += [
            len(text) - length
            for trigger in family.triggers
            for length in range(1, len(trigger))
            if text.endswith(trigger[:length])
        ]
        return text[: min(starts, default=len(text))]

    @property
    def thought_ends(self) -> tuple[str, ...]:
        """Markers that the text of the reasoning cannot hold."""
        assert self.reasoning is not None
        stops = self.channels.stops if self.channels else ()
        return (self.reasoning.end, *self.early_triggers, *stops)

    @property
    def early_triggers(self) -> tuple[str, ...]:
        """Markers that begin calls and end the reasoning at once."""
        return self.family.triggers if self.family.calls_end_reasoning and self.choice.tools else ()
