"""Plans an extraction: the schema's strings become quotations, and the text is cut to fit."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from handrail.answers.form import EXAMPLE_COUNT, LONGEST_LINE, form_messages
from handrail.answers.gist import Gist
from handrail.answers.parts import cut
from handrail.answers.procedures import (
    Message,
    opening_for,
    plan_for,
    request_for,
    said,
    user_message,
)
from handrail.answers.reader import Extracting, Part
from handrail.answers.shapes import Shape, with_quotations
from handrail.chat.images import MARK, GivenImage
from handrail.chat.messages import read_text
from handrail.errors import GrammarError, HandrailError, OutputError, RequestError, context_overflow
from handrail.grammar.frontends.schema.options import GENERATION_OPTIONS
from handrail.matching.constraint import Constraint, JsonSchema
from handrail.pipeline.admission import Admission, Plan
from handrail.pipeline.job import Conversation, Job
from handrail.pipeline.reply import Completion
from handrail.runtime.messages import Field
from handrail.sampling import SamplingParams

MOST_CHARACTERS = 400_000
CUT_SHORT = "the record was cut short, and may lack values; raise max_tokens"

_TASK = "Extract what the user's text says, as JSON."
_IMAGE_TASK = "Extract what the image says, as JSON."
_LONGEST_NOTES = 2000  # characters of descriptions that the joint reading is shown
_LEAST_PART = 16  # tokens
_SLACK = 8  # tokens, since a text may be spelt with more of them inside a prompt


@dataclass(frozen=True)
class Extraction:
    """A record, or the `error` that says why there is none. `fields` rate its scalars."""

    value: Any
    fields: list[Field] = field(default_factory=list)
    error: HandrailError | None = None


def extraction_job(
    document: Any, schema: Constraint | None, instructions: str | None, max_tokens: int | None
) -> Job:
    messages = [*said("system", instructions), user_message(document)]
    names = {"messages": "texts", "response_format": "schema"}
    params = SamplingParams(max_tokens=max_tokens)
    return Job(Conversation(messages), params, schema, GENERATION_OPTIONS, names, planner=plan)


def extraction_of(completion: Completion, parse: Callable[[str], Any]) -> Extraction:
    if completion.error is not None:
        return Extraction(None, error=completion.error)
    if completion.steered:
        return Extraction(None, completion.fields, OutputError(CUT_SHORT, completion))
    try:
        return Extraction(parse(completion.text), completion.fields)
    except Exception as error:  # pydantic passes on whatever a validator raises but a ValueError
        failure = OutputError(str(error) or type(error).__name__, completion)
        failure.__cause__ = error
        return Extraction(None, completion.fields, failure)


def plan(admission: Admission, job: Job) -> Plan:
    """The last message of the user is the text, and the other messages are instructions."""
    message, text, instructions, examples = _read_messages(job)
    schema, shape = _quoting(job.constraint, text)
    if MARK in text:
        return _plan_for_images(admission, job, message, instructions, shape)
    notes = "\n".join(shape.descriptions(only_in_lists=True))[:_LONGEST_NOTES]
    head = [*said("system", instructions or _TASK, notes), *examples]
    blank = opening_for(admission, job, [*head, *said("user")])
    context = admission.context_length
    shown, form_length = _examples_that_fit(admission, job, instructions)
    reply_room = min(job.params.max_tokens or context, context // 3)
    overhead = _SLACK + max(len(blank.tokens) + reply_room, form_length + LONGEST_LINE)
    if overhead + _LEAST_PART > context:
        raise context_overflow(overhead + _LEAST_PART, context, "messages")
    parts = []
    for start, end in cut(text, context - overhead, admission.vocabulary):
        joint = opening_for(admission, job, [*head, *said("user", text[start:end])])
        form = opening_for(admission, job, form_messages(instructions, text[start:end], shown))
        parts.append(Part(start, text[start:end], joint, form))
    longest = max(len(part.joint.tokens) for part in parts)
    enough = 256 + 4 * longest + len(schema.source)
    params = _greedy(job, min(job.params.max_tokens or enough, context - longest))
    request = request_for(admission, job, [*head, *said("user", parts[0].text)])
    has_labels = any(member.has_many_options for _, member, _ in shape.members())
    gist = Gist.planned(admission, job, instructions or _TASK) if has_labels else None
    procedure = Extracting(parts, blank, gist)
    return plan_for(job, replace(request, params=params, constraint=schema, procedure=procedure))


def _plan_for_images(
    admission: Admission, job: Job, message: Message, instructions: str, shape: Shape
) -> Plan:
    """An image has no spans to keep values to, so it gets one assisted reply, which is rated."""
    notes = "\n".join(shape.descriptions())[:_LONGEST_NOTES]
    task = "\n".join(filter(None, (instructions or _IMAGE_TASK, notes)))
    asked = {"role": "user", "content": [*message["content"], {"type": "text", "text": task}]}
    source, params = Conversation([asked], thinking=False), _greedy(job, job.params.max_tokens)
    plain = replace(job, source=source, params=params, planner=None)
    return replace(admission.plan(plain), job=job)


def _greedy(job: Job, max_tokens: int | None) -> SamplingParams:
    return SamplingParams(
        max_tokens=max_tokens,
        temperature=0,
        finish_within_limit=True,
        assist=job.params.assist,
        fields=True,
    )


def _read_messages(job: Job) -> tuple[Message, str, str, Sequence[Message]]:
    """The user's last message and its text, the instructions, and any turns that show answers."""
    source, params = job.source, job.params
    assert isinstance(source, Conversation)
    for name, is_given in {
        "tools": bool(source.tools),
        "continue_final_message": source.continue_final_message,
        "logprobs": params.logprobs is not None,
        "explain_tokens": params.explain_tokens,
        "n": params.n > 1,
    }.items():
        if is_given:
            raise RequestError(f"cannot be used with {name}", "extract")
    roles = [message.get("role") for message in source.messages]
    if "user" not in roles:
        raise RequestError("needs a message of the user, which is the text", "extract")
    last = len(roles) - 1 - roles[::-1].index("user")
    texts = []
    for at, message in enumerate(source.messages):
        images: list[GivenImage] | None = [] if at == last else None
        texts.append(read_text(message.get("content"), f"messages[{at}].content", images=images))
    if len(texts[last]) > MOST_CHARACTERS:
        raise RequestError(f"the text has more than {MOST_CHARACTERS} characters", "messages")
    if not texts[last].isascii() and any("\ud800" <= each <= "\udfff" for each in texts[last]):
        raise RequestError("the text holds half of a surrogate pair", "messages")
    turns = [at for at in range(last) if roles[at] not in ("system", "developer")]
    turns = turns if "assistant" in roles[:last] else []
    others = sorted(set(range(len(roles))) - {last, *turns})
    instructions = "\n".join(filter(None, (texts[at] for at in others)))
    return source.messages[last], texts[last], instructions, [source.messages[at] for at in turns]


def _quoting(constraint: Constraint | None, text: str) -> tuple[JsonSchema, Shape]:
    """The schema with its strings kept to spans of `text`."""
    if not isinstance(constraint, JsonSchema):
        raise RequestError("needs a JSON Schema", "extract")
    try:
        schema = with_quotations(json.loads(constraint.source.removeprefix("\ufeff")))
        options = replace(constraint.options, quote_source=text)
        return JsonSchema.of_schema(schema, options), Shape.of(schema, schema)
    except (ValueError, RecursionError, GrammarError) as error:
        raise RequestError(f"the schema cannot be read: {error}", "response_format") from None


def _examples_that_fit(admission: Admission, job: Job, instructions: str) -> tuple[int, int]:
    """How many examples the form shows, in at most half of the context, and its length then."""
    length = len(opening_for(admission, job, form_messages(instructions, "", 0)).tokens)
    for more in range(EXAMPLE_COUNT, 0, -1):
        messages = form_messages("", "", more)
        size = sum(len(admission.vocabulary.encode(each["content"])) + 6 for each in messages)
        if length + size <= admission.context_length // 2:
            return more, length + size
    return 0, length
