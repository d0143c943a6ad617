"""OpenAI's `/v1/decisions`: closed questions about one input, answered with probabilities."""

import json
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import BaseModel, Field

from handrail.answers.classification import MOST_LABELS, MOST_QUESTIONS, plan_questions
from handrail.answers.labels import Question, yes_or_no
from handrail.chat.messages import GivenMessage, read_text
from handrail.errors import RequestError
from handrail.pipeline.job import Conversation, Job
from handrail.pipeline.sharing import Sharing
from handrail.sampling import SamplingParams
from handrail.server.generation import Generation
from handrail.server.http.body import Body, Items
from handrail.server.http.transport import Exchange, Protocol, respond
from handrail.server.protocols.responses_input import add_items, with_instructions
from handrail.server.protocols.unknown_fields import warnings_for
from handrail.server.settings import Defaults

protocol = Protocol()


class Asking(Body):
    name: str | None = None
    instructions: str | Items[dict[str, Any]]

    def wording(self, param: str) -> str:
        parts = _with_json_as_text(self.instructions)
        return read_text(parts, f"{param}.instructions", ("input_text",))


class Predicate(Asking):
    type: Literal["predicate"]

    def question(self, param: str) -> Question:
        return yes_or_no(self.wording(param))

    def answer(self, shares: list[float]) -> dict[str, Any]:
        return {"probability": shares[0]}


class Option(Body):
    value: str | bool
    description: str = ""


class Choice(Asking):
    type: Literal["choice"]
    choices: Items[Option] = Field(min_length=2, max_length=MOST_LABELS)

    def question(self, param: str) -> Question:
        values = [each.value for each in self.choices]
        if len(set(values)) < len(values):
            raise RequestError("a value is given twice", f"{param}.choices")
        labels = [each if isinstance(each, str) else ("no", "yes")[each] for each in values]
        is_bare = all(isinstance(each, bool) for each in values)
        return Question(self.wording(param), labels, _descriptions(self.choices), is_bare)

    def answer(self, shares: list[float]) -> dict[str, Any]:
        rated = [
            {"value": each.value, "probability": share}
            for each, share in zip(self.choices, shares, strict=True)
        ]
        best = self.choices[shares.index(max(shares))]
        return {"choice": best.value, "confidence": max(shares), "probabilities": rated}


class Level(Body):
    label: str
    description: str = ""


class Score(Asking):
    type: Literal["score"]
    levels: Items[Level] = Field(min_length=2, max_length=100)

    def question(self, param: str) -> Question:
        labels = [each.label for each in self.levels]
        return Question(self.wording(param), labels, _descriptions(self.levels), is_bare=True)

    def answer(self, shares: list[float]) -> dict[str, Any]:
        rated = [
            {"value": value, "label": level.label, "probability": shares[value]}
            for value, level in enumerate(self.levels)
        ]
        score = sum(value * share for value, share in enumerate(shares))
        return {"score": score, "confidence": max(shares), "probabilities": rated}


class DecisionBody(Body):
    model: str | None = None
    input: str | Items[dict[str, Any]]
    questions: Items[Annotated[Predicate | Choice | Score, Field(discriminator="type")]] = Field(
        min_length=1, max_length=MOST_QUESTIONS
    )
    cache_salt: str | None = None
    prompt_cache_key: str | None = None

    def job(self, defaults: Defaults) -> Job:
        questions = [each.question(f"questions[{at}]") for at, each in enumerate(self.questions)]
        return Job(
            Conversation(self._messages()),
            SamplingParams(),
            None,
            defaults.json_options,
            {"messages": "input"},
            tuple(warnings_for(self)),
            Sharing.of(self.cache_salt, self.prompt_cache_key, defaults.trust_clients),
            partial(plan_questions, questions),
        )

    def _messages(self) -> list[GivenMessage]:
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}]
        if not self.input:
            raise RequestError("is empty", "input")
        messages: list[GivenMessage] = []
        items = [each | {"content": _with_json_as_text(each.get("content"))} for each in self.input]
        add_items(messages, items)
        # The answer is a turn of its own, which some templates allow only after the user's.
        is_answered = messages[-1]["role"] in ("assistant", "system")
        return with_instructions(None, messages) + [{"role": "user", "content": ""}] * is_answered


def _descriptions(options: list[Option] | list[Level]) -> list[str]:
    descriptions = [each.description for each in options]
    return descriptions if any(descriptions) else []


def _with_json_as_text(content: Any) -> Any:
    def as_text(part: Any) -> Any:
        if not isinstance(part, dict) or part.get("type") != "input_json":
            return part
        return {"type": "input_text", "text": json.dumps(part.get("data"), ensure_ascii=False)}

    return list(map(as_text, content)) if isinstance(content, list) else content


class Decision(BaseModel):
    model: str
    answers: list[dict[str, Any]]
    usage: dict[str, Any]
    warnings: list[str] | None = None


def _decision(body: DecisionBody, generation: Generation) -> dict[str, Any]:
    (completion,), usage = generation.completions, generation.usage
    answers = [
        {"type": asked.type, "name": asked.name}
        | asked.answer([each.probability for each in field.alternatives])
        for asked, field in zip(body.questions, completion.fields, strict=True)
    ]
    tokens = {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.prompt_tokens,
    }
    return {"model": generation.model, "answers": answers, "usage": tokens} | generation.warnings


@protocol.post("/v1/decisions", response_model=Decision)
async def create_decision(body: DecisionBody, exchange: Exchange) -> Response:
    """Give each option of each question a probability. No text is generated."""
    return respond(await exchange.start(body.job), False, None, partial(_decision, body))
