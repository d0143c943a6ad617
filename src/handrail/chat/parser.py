"""The streaming parser: a model's text in; reasoning, content and calls out."""

import json
import re
import secrets
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from handrail.chat.checking import Check
from handrail.chat.formats import fill
from handrail.chat.layout import ReplyLayout
from handrail.chat.literals import read_literals
from handrail.chat.parameters import ParameterReader
from handrail.chat.scanner import Reading, Scanner, Sink
from handrail.chat.tools import INPUT, Tool


@dataclass(frozen=True)
class Delta:
    """A piece of a reply. For a "call", `text` is the tool's name, and "arguments" follow."""

    kind: Literal["reasoning", "content", "call", "arguments"]
    text: str = ""
    index: int = 0
    id: str = ""
    custom: bool = False


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text, or a custom tool's input
    custom: bool = False


@dataclass(frozen=True)
class Reply:
    reasoning: str
    content: str
    tool_calls: list[ToolCall]

    def deltas(self) -> list[Delta]:
        """The reply as the shortest stream."""
        deltas = [Delta("reasoning", self.reasoning), Delta("content", self.content)]
        for index, call in enumerate(self.tool_calls):
            deltas.append(Delta("call", call.name, index, call.id, call.custom))
            deltas.append(Delta("arguments", call.arguments, index, custom=call.custom))
        return [delta for delta in deltas if delta.text]


class _Trimmed:
    """Holds whitespace back until text follows it, since before a marker it is only layout."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._held: list[str] = []

    def write(self, text: str) -> None:
        if body := text.rstrip():
            self.flush()
            self._sink(body)
        if len(body) < len(text):
            self._held.append(text[len(body) :])

    def flush(self) -> None:
        self._sink("".join(self._held))
        self.drop()

    def drop(self) -> None:
        self._held.clear()


class Parser:
    """Reads one reply. Feed it decoded text, with the special tokens spelled out.

    A prefill is read first. Its text is not reported again, but a call that it begins is, whole.
    """

    def __init__(self, layout: ReplyLayout) -> None:
        self.in_reasoning = layout.block == "open"
        self._layout = layout
        self._tools = {tool.name: tool for tool in layout.choice.tools}
        self._scanner = Scanner()
        self._deltas: list[Delta] = []
        self._reported = 0
        self._call_count = 0
        self._cut = False  # the text ended inside a call
        self._scanner.push(prefill := layout.prefill)
        self._unreported = (  # characters of the prefill, by the kind of delta that they would be
            {"reasoning": len(prefill.lstrip())} if self.in_reasoning else {"content": len(prefill)}
        )
        self._reader = self._read()

    def feed(self, text: str) -> list[Delta]:
        self._scanner.push(text)
        next(self._reader, None)
        fresh, self._reported = self._deltas[self._reported :], len(self._deltas)
        return _merged(fresh)

    def finish(self) -> list[Delta]:
        """Say that the text has ended, and get what was held back."""
        self._scanner.ended = True
        return self.feed("")

    def finish_reason(self, reason: str) -> str:
        """The reason to report, given the reason that generation ended."""
        if reason != "stop":
            return reason
        return "length" if self._cut else "tool_calls" if self._call_count else "stop"

    @property
    def reply(self) -> Reply:
        texts: dict[tuple[str, int], list[str]] = {}
        for delta in self._deltas:
            texts.setdefault((delta.kind, delta.index), []).append(delta.text)

        def joined(kind: str, index: int = 0) -> str:
            return "".join(texts.get((kind, index), ()))

        calls = [
            ToolCall(delta.id, delta.text, joined("arguments", delta.index), delta.custom)
            for delta in self._deltas
            if delta.kind == "call"
        ]
        return Reply(joined("reasoning"), joined("content"), calls)

    def _emit(self, delta: Delta) -> None:
        if known := self._unreported.get(delta.kind):
            self._unreported[delta.kind] = max(known - len(delta.text), 0)
            delta = replace(delta, text=delta.text[known:])
        if delta.text:
            self._deltas.append(delta)

    def _content(self, text: str) -> None:
        self._emit(Delta("content", text))

    def _read(self) -> Reading[None]:
        layout, scanner = self._layout, self._scanner
        gap = yield from self._reasoning()
        if channels := layout.channels:
            begin, end = channels.preamble
            if (yield from scanner.take([begin])):
                yield from scanner.until((end,), self._content)
                yield from scanner.skip(end)
            yield from self._calls()
            if not (yield from scanner.take([channels.answer])):
                block = (layout.reasoning.start, layout.reasoning.end) if layout.reasoning else ()
                scanner.drop_unfinished([channels.answer, begin, *block, *layout.family.heads])
            yield from scanner.rest(self._content, channels.stops)
        elif layout.response is not None:
            yield from self._calls_or_response(gap)
        else:
            if gap is not None:
                yield from scanner.skip_space()
            yield from self._text_and_calls()

    def _reasoning(self) -> Reading[str | None]:
        """Read the block if there is one, and then give the gap that should follow it."""
        reasoning, scanner = self._layout.reasoning, self._scanner
        if reasoning is None or self._layout.block == "closed":
            return None
        if not self.in_reasoning and not (yield from scanner.take([reasoning.start])):
            yield from scanner.take([reasoning.instead])
            return None
        self.in_reasoning = True
        yield from scanner.skip_space()
        thought = _Trimmed(lambda text: self._emit(Delta("reasoning", text)))
        if (yield from scanner.until(self._layout.thought_ends, thought.write)):
            self.in_reasoning = False
            yield from scanner.skip(reasoning.end)
        return reasoning.gap

    def _text_and_calls(self) -> Reading[None]:
        scanner, frame = self._scanner, self._layout.frame
        ends = (frame.end,) if frame.end else ()
        yield from scanner.take([frame.start])
        if not self._tools:
            yield from scanner.rest(self._content, ends)
            return
        content = _Trimmed(self._content)
        yield from self._calls()
        while marker := (
            yield from scanner.until(self._layout.family.triggers + ends, content.write)
        ):
            if marker in ends:
                scanner.at += len(marker)
            elif (yield from self._calls()):
                content.drop()
            else:
                scanner.send(scanner.at + 1, content.write)
        if not self._call_count:
            content.flush()

    def _calls_or_response(self, gap: str | None) -> Reading[None]:
        """Calls can only come first here: inside the response, a marker is text."""
        layout, scanner = self._layout, self._scanner
        if not layout.ambiguous_calls:
            if (yield from self._calls()):
                yield from scanner.skip_space()
        elif (yield from self._head(list(layout.family.openings()))):
            # The response's own grammar might have spelled this, with arguments that nothing
            # checked. Only the whole text can tell.
            parts: list[str] = []
            yield from scanner.rest(parts.append)
            if not self._adopt_valid_calls(text := "".join(parts)):
                scanner.push(text)
        if gap is not None:
            yield from (scanner.skip(gap) if layout.exact_gap else scanner.skip_space())
        frame = layout.response_frame
        yield from scanner.skip(frame.start)
        yield from scanner.rest(self._content, [frame.end] if frame.end else [])

    def _adopt_valid_calls(self, text: str) -> bool:
        trial = Parser(replace(self._layout, response=None, block="closed", prefill=""))
        deltas = trial.feed(text) + trial.finish()
        reply = trial.reply
        too_many = self._layout.one_call and len(reply.tool_calls) > 1
        if reply.content or too_many or trial.finish_reason("stop") != "tool_calls":
            return False
        for call in reply.tool_calls:
            tool = self._tools[call.name]
            if tool.grammar is not None or not tool.custom:
                check = Check(tool)
                check.accept(call.arguments)
                if not check.is_complete:
                    return False
        self._deltas += deltas
        self._call_count = len(reply.tool_calls)
        return True

    def _head(self, forms: list[str]) -> Reading[re.Match[str] | None]:
        found = (yield from self._scanner.peek(forms)) if self._tools else None
        return found if found and found["name"] in self._tools else None

    def _calls(self) -> Reading[bool]:
        """Read the calls that come next, and say whether there were any."""
        family, scanner = self._layout.family, self._scanner
        later = [f"{family.separator or ''} {head}" for head in family.heads]
        first = [f"{begin} {head}" for begin in family.begins for head in family.heads]
        head = yield from self._head(first)
        if head is None:
            begun = self._tools and (yield from scanner.peek(family.triggers + family.leading))
            if begun and scanner.drop_unfinished(first):
                self._cut = True
                return True
            return False
        while head is not None:
            scanner.at = head.end()
            yield from self._call(self._tools[head["name"]])
            if not (yield from scanner.take(family.tails)):
                scanner.drop_unfinished(family.tails)
            head = yield from self._head(later)
        ends = sorted(family.ends, key=len, reverse=True)  # one may begin another
        if not (yield from scanner.take(ends)) and not scanner.drop_unfinished(ends):
            self._cut |= scanner.drop_unfinished(later)
        return True

    def _call(self, tool: Tool) -> Reading[None]:
        index, form = self._call_count, self._layout.family.call_id
        self._call_count += 1
        token = secrets.token_hex(12)
        number = self._layout.first_index + index
        call_id = (
            fill(form, name=tool.name, index=number, id=token[:9]) if form else f"call_{token}"
        )
        self._emit(Delta("call", tool.name, index, call_id, tool.custom))

        def write(text: str) -> None:
            self._emit(Delta("arguments", text, index, custom=tool.custom))

        if tool.grammar is not None:
            whole = yield from self._raw_input(write)
        elif tool.custom:
            parts: list[str] = []
            text = (
                _input_of("".join(parts)) if (yield from self._object(tool, parts.append)) else None
            )
            write(text or "")
            whole = text is not None
        else:
            whole = yield from self._object(tool, write)
        self._cut |= not whole

    def _object(self, tool: Tool, sink: Sink) -> Reading[bool]:
        family, scanner = self._layout.family, self._scanner
        if family.parameters is not None and not family.parameters.has_elements:
            return (yield from read_literals(scanner, family.style, sink))
        if family.parameters is not None:
            reader = ParameterReader(scanner, family.parameters, tool, sink)
            return (yield from reader.read(family.tails))
        return (yield from scanner.skip_space()) == "{" and (yield from scanner.container(sink))

    def _raw_input(self, sink: Sink) -> Reading[bool]:
        family, scanner = self._layout.family, self._scanner
        before, after = family.raw_frame(INPUT)
        yield from scanner.take([before])
        yield from scanner.skip(before[len(before.rstrip()) :])
        ending = after + family.tails[0] + family.ends[0]
        stops = family.channels.stops if family.channels else ()
        return (yield from scanner.rest(sink, [ending, *map(ending.removesuffix, stops)]))


def _input_of(arguments: str) -> str | None:
    try:
        text = json.loads(arguments).get(INPUT)
    except (ValueError, RecursionError):
        return None
    return text if isinstance(text, str) else None


def _merged(deltas: list[Delta]) -> list[Delta]:
    runs = [list(run) for _, run in groupby(deltas, lambda delta: (delta.kind, delta.index))]
    return [
        run[0] if len(run) == 1 else replace(run[0], text="".join(each.text for each in run))
        for run in runs
    ]
