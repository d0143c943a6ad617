"""The one typed request, onto which every protocol and `LLM` map their input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from handrail.chat import Tool
from handrail.grammar.frontends.schema.options import JsonOptions
from handrail.matching.constraint import Constraint
from handrail.pipeline.sharing import Sharing
from handrail.sampling import SamplingParams


@dataclass(frozen=True)
class Conversation:
    """Messages to answer. Each field is the argument of `Chat.prepare` with its name."""

    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Tool | Mapping[str, Any]] | None = None
    tool_choice: str | Mapping[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    thinking: bool | None = None
    thinking_budget: int | None = None
    reasoning_effort: str | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class RawPrompts:
    """Texts, or lists of token ids, to continue as they stand."""

    prompts: Sequence[str | list[int]]
    add_special_tokens: bool = True


@dataclass(frozen=True)
class Job:
    """What a caller asks for: `params.n` replies to each prompt of `source`."""

    source: Conversation | RawPrompts
    params: SamplingParams
    constraint: Constraint | None
    tool_options: JsonOptions
    """How the arguments of a call are laid out."""
    field_names: Mapping[str, str] = field(default_factory=dict)
    """What the caller calls each field that a refusal may name."""
    warnings: tuple[str, ...] = ()
    """What the caller asked for and will not get."""
    sharing: Sharing = field(default_factory=Sharing)
    planner: Callable[..., Any] | None = None
    """Plans a job that has a procedure of its own, given the `Admission` and the job."""
