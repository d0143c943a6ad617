"""The request fields that every protocol takes, beside its own."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal

from pydantic import Field

from handrail.pipeline.job import Conversation, Job, RawPrompts
from handrail.pipeline.refusals import renaming
from handrail.pipeline.sharing import Sharing
from handrail.sampling import SamplingParams
from handrail.server.http.body import Body, Items
from handrail.server.protocols.constraints import Constrained
from handrail.server.protocols.unknown_fields import ignored, warnings_for
from handrail.server.settings import ANY_MODEL, Defaults


class Sampling(Body):
    """Fields of `SamplingParams`, under its names. It checks their ranges."""

    max_tokens: int | None = None
    min_tokens: int | None = None
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: dict[str, Any] | None = Field(
        None, json_schema_extra={"additionalProperties": {"type": "number"}}
    )
    stop: str | Items[str] | None = None
    stop_regex: str | Items[str] | None = None
    stop_token_ids: Items[int] | None = None
    ignore_eos: bool | None = None
    skip_special_tokens: bool | None = None
    assist: bool | None = Field(None, description="False is plain masking, with no other help.")
    masked_logprobs: bool | None = Field(None, description="Report logprobs after the mask.")
    finish_within_limit: bool | None = Field(
        None, description="Steer the output so that it is complete within the token limit."
    )


class Generating(Sampling, Constrained):
    """The body of a request for a reply. A protocol adds its own fields, and `job`."""

    model: str | None = None
    stream: bool | None = None
    include_stop_str_in_output: bool | None = None
    no_stop_trim: bool | None = None
    cache_salt: str | None = Field(
        None, description="A secret. Requests that hold the same one share every prefix."
    )
    prompt_cache_key: str | None = Field(
        None, description="Only requests with the same key share cached messages."
    )

    def job(self, defaults: Defaults) -> Job:
        raise NotImplementedError

    def job_for(
        self,
        source: Conversation | RawPrompts,
        defaults: Defaults,
        field_names: dict[str, str],
        warnings: Iterable[str] = (),
        **sampling: Any,
    ) -> Job:
        """`sampling` holds the fields of `SamplingParams` that the protocol names otherwise."""
        warnings = tuple(chain(warnings_for(self), warnings))
        if self.model and self.model.removesuffix(":latest") not in (defaults.model, ANY_MODEL):
            warnings += (ignored("model", f"this server has only {defaults.model!r}"),)
        field_names = field_names | self.constraint_name()
        given: Iterable[tuple[str, Any]] = chain(
            defaults.sampling.items(),
            ((name, getattr(self, name)) for name in Sampling.model_fields),
            [("include_stop", self.include_stop_str_in_output or self.no_stop_trim)],
            sampling.items(),
        )
        with renaming(field_names):
            params = SamplingParams(**{name: value for name, value in given if value is not None})
        return Job(
            source,
            params,
            self.constraint(defaults),
            self.json_options(defaults),
            field_names,
            warnings,
            Sharing.of(self.cache_salt, self.prompt_cache_key, defaults.trust_clients),
        )


class Thinking(Body):
    """Anthropic's shape, which gateways send to chat completions too."""

    type: Literal["enabled", "disabled", "adaptive"] = "adaptive"
    budget_tokens: int | None = Field(default=None, ge=0)
    display: str | None = None

    @property
    def switch(self) -> bool | None:
        """None leaves it to the model."""
        return {"enabled": True, "disabled": False}.get(self.type)


class StreamOptions(Body):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class Choosing(Generating):
    """What OpenAI's chat and text completions share: a reply is a list of choices."""

    n: int | None = None
    stream_options: StreamOptions | None = None
    return_token_ids: bool | None = None
    explain_tokens: bool | None = Field(
        None, description="Say of each token whether it was forced, and how many were allowed."
    )
    fields: bool | None = Field(
        None, description="Give each value of the reply its probability and its span."
    )

    def sampling(self) -> dict[str, Any]:
        return {"n": self.n, "explain_tokens": self.explain_tokens, "fields": self.fields}
