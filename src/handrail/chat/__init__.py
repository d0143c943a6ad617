"""Tool calls and reasoning: each model family's format, its grammar and its streaming parser."""

from handrail.chat.families import (
    find_family,
    find_reasoning,
    reasoning_parsers,
    register,
    tool_call_parsers,
)
from handrail.chat.formats import Channels, Family, Frame, Parameters, Reasoning
from handrail.chat.parser import Delta, Parser, Reply, ToolCall
from handrail.chat.reply import ReplyFormat
from handrail.chat.tools import Tool
from handrail.chat.turn import Chat, Turn

__all__ = [
    "Channels",
    "Chat",
    "Delta",
    "Family",
    "Frame",
    "Parameters",
    "Parser",
    "Reasoning",
    "Reply",
    "ReplyFormat",
    "Tool",
    "ToolCall",
    "Turn",
    "find_family",
    "find_reasoning",
    "reasoning_parsers",
    "register",
    "tool_call_parsers",
]
