"""One input line of `handrail generate`. Its settings are read as those of a chat request are."""

import difflib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from handrail import Constraint, JsonOptions, Limits
from handrail.cli.records import RawJson, Record, json_line, read_object
from handrail.errors import RequestError
from handrail.pipeline.job import Conversation, Job, RawPrompts
from handrail.server.http.body import parse_body
from handrail.server.protocols.chat_completions import ChatBody
from handrail.server.settings import ANY_MODEL, Defaults

_KEYS = {"prompt", "system", "raw", "extra_body"} | {
    field.alias or name for name, field in ChatBody.model_fields.items()
}
_COUNTS = ("max_tokens", "max_completion_tokens", "min_tokens", "top_k", "seed")
# Each asks for more than a line of output holds, unless it has this value.
_UNANSWERABLE = {"n": "1"} | dict.fromkeys(
    ("logprobs", "return_token_ids", "explain_tokens", "fields", "extract"), "false"
)
# Settings that other tools have, in the form that `_bare` gives.
_FOREIGN = re.compile(
    r".*(schema|grammar|regex)|guided.*|functions|functioncall|bestof|usebeamsearch|dosample"
    r"|numbeams|badwords|allowedtokenids|chattemplate|promptlogprobs|images?|lorapath"
)
_OTHER_NAMES = {
    **dict.fromkeys(("max_new_tokens", "max_output_tokens", "num_predict"), '"max_tokens"'),
    **dict.fromkeys(("system_prompt", "system_message", "instructions"), '"system"'),
    **dict.fromkeys(("schema", "constraint", "response_schema"), '"json_schema" or "regex"'),
    **dict.fromkeys(("sampling_params", "generation_config"), "each setting as a key of its own"),
    "stop_sequences": '"stop"',
    "include_stop": '"include_stop_str_in_output"',
    "thinking_budget": '"thinking_token_budget"',
}


def _bare(key: str) -> str:
    return re.sub("[-_ ]", "", key.lower())


_RESPELT = {_bare(key): f'"{key}"' for key in _KEYS if "_" in key or key == "temperature"}
_RESPELT |= {_bare(key): advice for key, advice in _OTHER_NAMES.items()}


def settings_of(record: Record) -> dict[str, RawJson]:
    """The members that bear on the reply. The others are the user's own."""
    return {
        key: value
        for key, value in _members(record).items()
        if key in _KEYS and value != "null" and not (key == "text" and value.startswith('"'))
    }


def _members(record: Record) -> dict[str, RawJson]:
    """With those of an `extra_body` among them, as the OpenAI client would send it."""
    members = dict(record.members)
    if members.get("extra_body", "").startswith("{"):
        with suppress(RequestError):
            members = read_object(members["extra_body"]) | members
            del members["extra_body"]
    return members


def warnings_of(record: Record) -> list[str]:
    """For each key that is ignored, but looks like a setting."""
    guesses = {key: _nearest(key) for key in record.members if key not in _KEYS}
    return [f'"{key}" is ignored; did you mean "{near}"?' for key, near in guesses.items() if near]


@lru_cache(maxsize=1024)
def _nearest(key: str) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), _KEYS, 1, cutoff=0.85)), None)


@dataclass(frozen=True)
class LineReader:
    """Holds what the command line sets. A line's own setting takes the place of each."""

    settings: Mapping[str, Any]
    constraint: Constraint | None
    defaults: Defaults
    has_template: bool

    def job(self, record: Record) -> Job:
        """Raises a `RequestError` for a line that cannot be answered as it asks."""
        if record.error is not None:
            raise record.error
        own = settings_of(record)
        self._refuse_unanswerable(record, own)
        body = {**self.settings, **own}
        for key in own.keys() & _COUNTS:  # pandas writes 5.0 in a column that has gaps
            body[key] = RawJson(re.sub(r"^(-?\d+)\.0$", r"\1", own[key]))
        prompt = _take(body, "prompt", str, "a string")
        system = _take(body, "system", str, "a string")
        is_raw = _take(body, "raw", bool, "true or false")
        if (prompt is None) == ("messages" not in body):
            raise RequestError('expected a string, or an object with "prompt" or "messages"')
        body.setdefault("messages", [{"role": "user", "content": prompt}])
        if body.get("json_schema", "").startswith("{"):
            body["json_schema"] = str(body["json_schema"])  # as text, its numbers stay exact
        job = parse_body(json_line(body), ChatBody, Limits()).job(self.defaults)

        source = job.source
        assert isinstance(source, Conversation)
        if prompt is not None:
            job = replace(job, field_names={**job.field_names, "messages": "prompt"})
        if system is not None:
            messages = [{"role": "system", "content": system}, *source.messages]
            job = replace(job, source=replace(source, messages=messages))
        if prompt is not None and (is_raw or not self.has_template):
            if job.source != Conversation(source.messages):
                raise RequestError("is raw text, so takes no system message or tools", "prompt")
            job = replace(job, source=RawPrompts([prompt]))
        if job.constraint is None and not own.keys() & {"response_format", "output_format"}:
            job = replace(job, constraint=_laid_out(self.constraint, job.tool_options))
        return job

    def _refuse_unanswerable(self, record: Record, own: Mapping[str, RawJson]) -> None:
        for key, value in _members(record).items():
            if key in _KEYS or value == "null":
                continue
            if _bare(key) in _RESPELT:
                raise RequestError(f"is not a setting; write {_RESPELT[_bare(key)]}", key)
            if _FOREIGN.fullmatch(_bare(key)):
                raise RequestError("is not supported; if it is your own data, rename it", key)
        for key, neutral in _UNANSWERABLE.items():
            if own.get(key, neutral) != neutral:
                raise RequestError("is not supported here; use handrail.LLM or the server", key)
        if _take(dict(own), "model", str, "a string") not in (None, ANY_MODEL, self.defaults.model):
            raise RequestError(f"names another model than {self.defaults.model}", "model")


def _take(body: dict[str, Any], key: str, kind: type, expected: str) -> Any:
    value = body.pop(key, None)
    if isinstance(value, RawJson):
        value = json.loads(value, parse_int=float)
    if not (value is None or isinstance(value, kind)):
        raise RequestError(f"must be {expected}", key)
    return value


def _laid_out(constraint: Any, options: JsonOptions) -> Constraint | None:
    """The command's constraint, with any `whitespace` and the like that a line has set."""
    if not hasattr(constraint, "options"):
        return constraint
    return replace(constraint, options=options.updated(resources=constraint.options.resources))
