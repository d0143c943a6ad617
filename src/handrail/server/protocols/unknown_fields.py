"""The one rule for a field that an endpoint does not read.

If its loss would change what the answer means, the request is refused. If it only tunes, or offers
something that this server lacks, it is named in the reply's warnings. Servers invent spellings all
the time, so a constraint or a piece of history is also known by the words in its name.
"""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from handrail.errors import RequestError
from handrail.server.http.body import Body, Path, spelled

_CONSTRAINT = re.compile(
    r"schema|grammar|regex|bnf|lark|json|guid(ed|ance)|structur|constrain|pattern"
    r"|(response|output)(format|model|mime|type)|^(format|choices?|enum|properties|required)$"
)
_HISTORY = re.compile(r"thread|conversation|history|messages|previous|^parent|sessionparams")
_CONTENT = re.compile(
    r"context|contents?|inputs?|input(ids|embeds)|prompts?|promptembeds|query|prefill|suffix"
    r"|(system|developer)(prompt|message|instructions?)?|instructions?|preamble|documents"
    r"|images?|imagedata|audio|videos?|files?|attachments|parts|partial"
    r"|tools|tool(calls|results)|functions"
    r"|(chat|message|response|context)id|cachedcontent|container|compaction"
    r"|(chat)?template|lora(path|request)?|allowedtokenids|badwords|banned(strings|tokens)"
    r"|(custom)?logits?processors?|truncateprompttokens|promptlogprobs|logprobtokenids"
    r"|extract|echo|background|addspecialtokens|continuefinalmessage|moderation"
)
"""Whole names, of the request or of a message. Deeper down, such words mean other things."""
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "modalities": (["text"],),
    "function_call": ("none", "auto"),
    "tool_choice": ("none", "auto"),
    "separate_reasoning": (True,),
}
"""Fields that are refused unless they hold one of these values."""
_INERT = re.compile(
    r".*metadata|user|safetyidentifier|servicetier|store|strict|cachecontrol|promptcacheretention"
    r"|includeobfuscation|includeusage|eagerinputstreaming|keepalive|providerspecificfields"
)
"""What asks for nothing that a reply could lack, and so gets no warning."""
_TUNING = {"guideddecodingbackend", "diagnostics"}
_TOOL_HINTS = {"outputschema", "inputexamples"}
"""These two hold what the words in its name, or in its value, would get refused for nothing."""


def warnings_for(body: Body, path: Path = ()) -> Iterator[str]:
    """A warning for each unknown field, at any depth. Raises for one that cannot be ignored."""
    yield from judged((body.model_extra or {}).items(), path)
    for name in body.model_fields_set.intersection(type(body).model_fields):
        value = getattr(body, name)
        if isinstance(value, Body):
            yield from warnings_for(value, (*path, name))
        elif isinstance(value, list) and value and isinstance(value[0], Body):
            for at, item in enumerate(value):
                yield from warnings_for(item, (*path, name, at))


def judged(fields: Iterable[tuple[str, Any]], path: Path) -> Iterator[str]:
    """A warning for each of these unknown fields of the object at `path`."""
    for name, value in fields:
        word, place = _word(name), (*path, name)
        if name in _NEUTRAL and value is not None:
            if value not in _NEUTRAL[name]:
                raise _refusal(place)
            continue
        of_message = len(path) == 2 and path[0] in ("messages", "input")
        is_content = (not path or of_message) and _CONTENT.fullmatch(word)
        # False turns off what would be refused, but elsewhere it may be a wish: `do_sample`.
        if _INERT.fullmatch(word) or (_is_empty(value) and (is_content or value is not False)):
            continue
        if is_content or path == ("structured_outputs",):
            raise _refusal(place)
        if word not in (_TOOL_HINTS if path[:1] == ("tools",) else _TUNING):
            _check_names({name: value}, path)
        yield ignored(spelled(place))


def beyond(given: Mapping[str, Any], known: Container[str]) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in given.items() if name not in known]


def ignored(field: str, reason: str = "this server has no such feature") -> str:
    return f"{field[:200]} was ignored: {reason}"


def built_in_tool(field: str, kind: str) -> str:
    return ignored(field, f"this server has no {kind[:50]} tool")


def _check_names(value: Any, path: Path) -> None:
    if isinstance(value, list):
        for at, item in enumerate(value):
            _check_names(item, (*path, at))
    elif isinstance(value, dict):
        for name, item in value.items():
            word = _word(name)
            if _is_empty(item) or _INERT.fullmatch(word):
                continue
            if _CONSTRAINT.search(word):
                advice = "and a constraint is never ignored: give it in a field that is read"
                raise RequestError(f"not supported, {advice}", spelled((*path, name)))
            if _HISTORY.search(word):
                raise _refusal((*path, name))
            _check_names(item, (*path, name))


def _word(name: str) -> str:
    """The same for `response_schema`, `responseSchema` and `response-schema`."""
    return name[:100].lower().replace("_", "").replace("-", "")


def _is_empty(value: Any) -> bool:
    return value is None or value is False or value in ("", [], {})


def _refusal(path: Path) -> RequestError:
    return RequestError("not supported, and ignoring it would change the answer", spelled(path))
