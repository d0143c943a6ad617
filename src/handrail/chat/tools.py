"""Tools and `tool_choice`, read from the shapes of OpenAI's chat API."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic_core import from_json

from handrail.chat.formats import NAME
from handrail.errors import RequestError
from handrail.grammar.frontends.schema.repairs import repaired
from handrail.matching.constraint import Constraint, SourceLeaf

INPUT = "input"  # the only argument of a custom tool, as the model sees it
_CLOSED = {"additionalProperties": False}
_KINDS: dict[type, str] = {str: "a string", Mapping: "an object", list: "an array"}


@dataclass(frozen=True)
class Tool:
    """A function, whose arguments fit `parameters`, or a custom tool, whose input is text."""

    name: str
    parameters: Mapping[str, Any] | None = None
    description: str | None = None
    custom: bool = False
    grammar: SourceLeaf | None = None  # of a custom tool's input
    param: str = field(default="tools", compare=False)  # the request field that errors name
    given: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    notes: tuple[str, ...] = field(default=(), compare=False)  # on how `parameters` was read

    @property
    def schema(self) -> dict[str, Any]:
        """The schema of the arguments, which are always an object."""
        if self.custom:
            properties = {INPUT: {"type": "string"}}
            return {"type": "object", "properties": properties, "required": [INPUT], **_CLOSED}
        if not self.parameters:
            return {"type": "object", "properties": {}, **_CLOSED}
        schema = {**self.parameters, "type": "object"}
        if "$ref" in schema and "$schema" in schema:  # old drafts ignore the siblings of `$ref`
            others = [{"allOf": schema["allOf"]}] if "allOf" in schema else []
            schema["allOf"] = [{"$ref": schema.pop("$ref")}, *others]
        return schema

    def declaration(self) -> dict[str, Any]:
        """The tool as a chat template takes it. Templates know functions alone."""
        if self.given is not None:
            return dict(self.given)
        function: dict[str, Any] = {"name": self.name}
        description = self.description
        if self.grammar is not None:
            rule = (
                f"Write `{INPUT}` raw, with no escapes, to match this {self.grammar.kind} grammar:"
            )
            description = "\n".join(filter(None, [description, rule, self.grammar.source]))
        if description is not None:
            function["description"] = description
        function["parameters"] = self.schema
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class ToolChoice:
    """Which tools may be called, and whether one must be."""

    mode: Literal["none", "auto", "required"]
    tools: tuple[Tool, ...] = ()
    once: bool = False
    lenient: bool = False  # the caller named no tool, so one that cannot be used is left out


def expect(value: Any, kind: type, param: str) -> Any:
    if not isinstance(value, kind):
        raise RequestError(f"must be {_KINDS[kind]}", param)
    return value


def read_tools(tools: Sequence[Tool | Mapping[str, Any]] | None) -> tuple[Tool, ...]:
    read: dict[str, Tool] = {}
    for index, each in enumerate(tools or ()):
        param = f"tools[{index}]"
        tool = each if isinstance(each, Tool) else read_tool(expect(each, Mapping, param), param)
        if not re.fullmatch(NAME, tool.name):
            rule = "a tool's name is 1 to 256 letters, digits or any of _ - . : /"
            raise RequestError(f"{rule}, and {tool.name[:300]!r} is not", param)
        if tool.name in read:
            raise RequestError(f"two tools are named {tool.name!r}", param)
        read[tool.name] = tool
    return tuple(read.values())


def read_tool(tool: Mapping[str, Any], param: str) -> Tool:
    kind = tool.get("type") or "function"
    if kind not in ("function", "custom"):
        raise RequestError('must be "function" or "custom"', f"{param}.type")
    param = f"{param}.{kind}"
    body = expect(tool.get(kind), Mapping, param)
    body = {key: value for key, value in body.items() if value is not None}
    name = expect(body.get("name"), str, f"{param}.name")
    description = body.get("description")
    if description is not None:
        expect(description, str, f"{param}.description")
    if kind == "custom":
        param = f"{param}.format"
        return Tool(name, None, description, True, read_format(body.get("format"), param), param)
    read = function_tool(name, body.get("parameters"), description, f"{param}.parameters")
    given = {"type": kind, "function": body | {"parameters": read.parameters}}
    return replace(read, given=given) if "parameters" in body else read


def function_tool(name: str, sloppy: Any, description: str | None, param: str) -> Tool:
    """A function whose schema, from the request field `param`, is given its plain reading."""
    if isinstance(sloppy, str):
        with suppress(ValueError):
            sloppy = from_json(sloppy, allow_inf_nan=False)
    parameters, notes = repaired({} if sloppy in (None, []) else expect(sloppy, Mapping, param))
    return Tool(name, parameters, description, param=param, notes=tuple(notes))


def read_format(form: Any, param: str) -> SourceLeaf | None:
    if form is None or expect(form, Mapping, param).get("type") == "text":
        return None
    if form.get("type") != "grammar":
        raise RequestError('must be "text" or "grammar"', f"{param}.type")
    # The chat API nests the grammar, and the Responses API does not.
    grammar = expect(form.get("grammar", form), Mapping, f"{param}.grammar")
    definition = expect(grammar.get("definition"), str, f"{param}.definition")
    if grammar.get("syntax") == "lark":
        return Constraint.lark(definition)
    if grammar.get("syntax") == "regex":
        return Constraint.regex(definition)
    raise RequestError('must be "lark" or "regex"', f"{param}.syntax")


def read_tool_choice(choice: Any, tools: tuple[Tool, ...]) -> ToolChoice:
    by_name = {tool.name: tool for tool in tools}
    lenient = not isinstance(choice, Mapping)
    if isinstance(choice, Mapping) and choice.get("type") == "allowed_tools":
        allowed = expect(choice.get("allowed_tools", choice), Mapping, "tool_choice.allowed_tools")
        listed = expect(allowed.get("tools"), list, "tool_choice.allowed_tools.tools")
        names = {_named(each, by_name).name for each in listed}
        tools = tuple(tool for tool in tools if tool.name in names)
        choice = allowed.get("mode")
        if choice not in ("auto", "required"):
            raise RequestError('must be "auto" or "required"', "tool_choice.allowed_tools.mode")
    elif isinstance(choice, Mapping):
        return ToolChoice("required", (_named(choice, by_name),), once=True)
    if choice == "required":
        if not tools:
            raise RequestError("a call is required, but there is no tool to call", "tool_choice")
        return ToolChoice("required", tools)
    if choice not in (None, "auto", "none"):
        raise RequestError('must be "auto", "none", "required" or an object', "tool_choice")
    if not tools or choice == "none":
        return ToolChoice("none")
    return ToolChoice("auto", tools, lenient=lenient)


def _named(choice: Any, by_name: Mapping[str, Tool]) -> Tool:
    kind = expect(choice, Mapping, "tool_choice").get("type") or "function"
    if kind not in ("function", "custom"):
        raise RequestError('must be "function", "custom" or "allowed_tools"', "tool_choice.type")
    body = expect(choice.get(kind, choice), Mapping, f"tool_choice.{kind}")
    name = expect(body.get("name"), str, f"tool_choice.{kind}.name")
    if name not in by_name:
        raise RequestError(f"{name[:300]!r} is not one of the tools", "tool_choice")
    return by_name[name]
