"""What every procedure needs: prompts of its own making, and a plan that carries it to the model.

A procedure is planned where the tokenizer and the template are, and is then pickled with its
request. It runs in the engine, as an inquiry.
"""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from handrail.pipeline.admission import Admission, Plan
from handrail.pipeline.job import Conversation, Job
from handrail.runtime.decoding import Surroundings
from handrail.runtime.messages import Request
from handrail.runtime.probes import Inquiry, Probe
from handrail.runtime.runners.interface import Query
from handrail.sampling import SamplingParams

Message = Mapping[str, Any]

_PLACEHOLDER = "1"  # one token in every vocabulary


class Opening(NamedTuple):
    """A prompt that ends where the answer's own text begins, past any reasoning or framing."""

    tokens: list[int]
    reuse_points: tuple[int, ...] | None

    def read(self) -> Inquiry[None]:
        """Puts it in the cache, taking no more from other requests than its job may."""
        yield [Probe(self.tokens, [Query()], self.reuse_points)]


class Setting(NamedTuple):
    """Where a procedure runs."""

    shared: Surroundings
    scope: Hashable


def request_for(admission: Admission, job: Job, messages: Sequence[Message]) -> Request:
    """A request whose prompt is the opening of an answer to `messages`."""
    begun = [*messages, {"role": "assistant", "content": _PLACEHOLDER}]
    source = Conversation(begun, thinking=False, continue_final_message=True)
    plain = replace(job, source=source, params=SamplingParams(), constraint=None, planner=None)
    (request,) = admission.plan(plain).requests
    return replace(request, prompt=request.prompt[:-1], constraint=None, heal=False)


def opening_for(admission: Admission, job: Job, messages: Sequence[Message]) -> Opening:
    request = request_for(admission, job, messages)
    return Opening(request.prompt, request.reuse_points)


def plan_for(job: Job, request: Request) -> Plan:
    return Plan(job, [request], None)


def user_message(document: Any) -> Message:
    """For a text, or an image: its path, its file's bytes, or Pillow's object."""
    is_image = isinstance(document, os.PathLike | bytes) or hasattr(document, "getexif")
    content = [{"type": "image", "image": document}] if is_image else document
    return {"role": "user", "content": content}


def said(role: str, *texts: str | None) -> list[Message]:
    """A message of these paragraphs."""
    return [{"role": role, "content": "\n".join(filter(None, texts))}]
