"""Request fields that protocols share: each spelling of a constraint, and sampling."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import ConfigDict, Field

from handrail import Constraint, JsonOptions
from handrail.errors import GrammarError, RequestError
from handrail.pipeline.job import Conversation, Job, RawPrompts
from handrail.pipeline.refusals import renaming
from handrail.sampling import SamplingParams
from handrail.server.http.body import Body
from handrail.server.settings import Defaults

T = TypeVar("T")
Items = Annotated[list[T], Field(fail_fast=True)]
"""A list whose check ends at the first bad item, so a long one cannot make as many errors."""
Schema = dict[str, Any] | bool | str
Tag = dict[str, Any] | str
Spelling = tuple[str, str, Any]
"""A constraint as a request gave it: the field's name, the kind and the source."""

_ANY_OBJECT = {"type": "object"}


class ConstraintFields(Body):
    any_order: bool | None = Field(None, description="Let an object's keys come in any order.")
    extra_keys: bool | None = Field(None, description="Allow keys that a schema does not declare.")
    whitespace: Literal["spaced", "compact", "flexible"] | None = None
    finish_within_limit: bool | None = Field(
        None, description="Steer the output so that it is complete within the token limit."
    )

    def spellings(self) -> list[Spelling]:
        """Each field that could hold a constraint."""
        raise NotImplementedError

    def json_options(self, defaults: Defaults) -> JsonOptions:
        given = self.model_dump(include={"any_order", "extra_keys", "whitespace"})
        return defaults.json_options.updated(**given)

    def constraint_name(self) -> dict[str, str]:
        """The request's own name for its constraint, as `Job.field_names` holds it."""
        names = [name for name, _, source in self.spellings() if source is not None]
        return {"response_format": names[0]} if names else {}

    def constraint(self, defaults: Defaults) -> Constraint | None:
        found = [spelling for spelling in self.spellings() if spelling[2] is not None]
        if not found:
            return None
        name, kind, source = found[0]
        if len(found) > 1:
            raise RequestError(f"a request takes one constraint, and has {name} too", found[1][0])
        try:
            return Constraint.of(kind, source, self.json_options(defaults), defaults.strict_tags)
        except GrammarError as error:
            raise RequestError(str(error), name) from error

    def job_for(
        self,
        source: Conversation | RawPrompts,
        defaults: Defaults,
        field_names: dict[str, str],
        **sampling: Any,
    ) -> Job:
        """The job, given its `SamplingParams` as keywords, among which None is the default."""
        constraint = self.constraint(defaults)
        field_names = field_names | self.constraint_name()
        with renaming(field_names):
            params = SamplingParams(**{k: v for k, v in sampling.items() if v is not None})
        return Job(source, params, constraint, self.json_options(defaults), field_names)


class TextFormat(Body):
    type: Literal["text"]


class ObjectFormat(Body):
    type: Literal["json_object"]
    schema_: Schema | None = Field(None, alias="schema")


class NamedSchema(Body):
    name: str | None = None
    description: str | None = None
    schema_: Schema = Field(alias="schema")
    strict: bool | None = Field(None, description="A schema is enforced whatever this says.")


class SchemaFormat(Body):
    type: Literal["json_schema"]
    json_schema: NamedSchema


class RegexFormat(Body):
    type: Literal["regex_schema"]
    regex_schema: str


class TagFormat(Body):
    """Either `format`, or `structures` with `triggers`."""

    model_config = ConfigDict(extra="allow")

    type: Literal["structural_tag"]
    format: dict[str, Any] | None = None
    structures: Items[dict[str, Any]] | None = None
    triggers: Items[str] | None = None


ResponseFormat = Annotated[
    TextFormat | ObjectFormat | SchemaFormat | RegexFormat | TagFormat, Field(discriminator="type")
]


class StructuredOutputs(Body):
    """vLLM's spelling."""

    model_config = ConfigDict(extra="allow")

    json_: Schema | None = Field(None, alias="json")
    regex: str | None = None
    choice: Items[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    structural_tag: Tag | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None
    disable_fallback: bool | None = None

    def spellings(self) -> list[Spelling]:
        if unknown := next(iter(self.model_extra or ()), None):
            raise RequestError("not supported", f"structured_outputs.{unknown}")
        found: list[Spelling] = [
            ("json", "json_schema", self.json_),
            ("regex", "regex", self.regex),
            ("choice", "choice", self.choice),
            ("grammar", "grammar", self.grammar),
            ("json_object", "json_schema", _ANY_OBJECT if self.json_object else None),
            ("structural_tag", "structural_tag", self.structural_tag),
        ]
        return [(f"structured_outputs.{name}", kind, source) for name, kind, source in found]


_KINDS = {
    "json_schema": "json_schema",
    "regex": "regex",
    "choice": "choice",
    "ebnf": "grammar",
    "lark": "lark",
    "grammar": "grammar",
    "structural_tag": "structural_tag",
    "guided_json": "json_schema",
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
}
"""The kind that each top-level field holds. A "grammar" is EBNF or Lark, as its rules look."""


class Constrained(ConstraintFields):
    """At most one constraint, in any spelling."""

    response_format: ResponseFormat | None = None
    json_schema: Schema | None = None
    regex: str | None = None
    choice: Items[str] | None = None
    ebnf: str | None = None
    lark: str | None = None
    grammar: str | None = None
    structural_tag: Tag | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: Schema | None = None
    guided_regex: str | None = None
    guided_choice: Items[str] | None = None
    guided_grammar: str | None = None

    def json_options(self, defaults: Defaults) -> JsonOptions:
        options = super().json_options(defaults)
        if (outputs := self.structured_outputs) is not None:
            if outputs.disable_any_whitespace and self.whitespace != "compact":
                options = options.updated(whitespace="spaced")
            if outputs.disable_additional_properties:
                options = options.updated(extra_keys=False)
        return options

    def spellings(self) -> list[Spelling]:
        found = [(name, kind, getattr(self, name)) for name, kind in _KINDS.items()]
        found = [spelling for spelling in found if spelling[2] != ""]  # SGLang's way to say "none"
        nested = self.structured_outputs.spellings() if self.structured_outputs else []
        return [("response_format", *self._format()), *found, *nested]

    def _format(self) -> tuple[str, Any]:
        match self.response_format:
            case ObjectFormat(schema_=schema):
                return "json_schema", _ANY_OBJECT if schema is None else schema
            case SchemaFormat(json_schema=named):
                return "json_schema", named.schema_
            case RegexFormat(regex_schema=pattern):
                return "regex", pattern
            case TagFormat() as tag:
                return "structural_tag", {key: value for key, value in tag if value is not None}
        return "text", None


class StreamOptions(Body):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


_SAME_NAME = (
    *("max_tokens", "min_tokens", "n", "seed", "temperature", "top_p", "top_k", "min_p"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias"),
    *("stop", "stop_regex", "stop_token_ids", "ignore_eos", "skip_special_tokens"),
    *("finish_within_limit", "explain_tokens"),
)


class Sampled(Constrained):
    """What chat and text completions share. `SamplingParams` checks the ranges."""

    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = {
        "best_of": (1,),
        "use_beam_search": (False,),
        "length_penalty": (1,),
        "allowed_token_ids": (),
        "bad_words": ([],),
        "typical_p": (1,),
        "mirostat": (0,),
        "repetition_detection": (),
        "logits_processors": ([],),
        "custom_logit_processor": ("",),
        "watermark": (False,),
        "watermarking": (False,),
        "prompt_logprobs": (),
        "logprob_token_ids": ([],),
        "truncate_prompt_tokens": (),
        "input_ids": (),
        "prompt_embeds": (),
        "lora_path": ("",),
        "cache_salt": (),
        "guided_whitespace_pattern": (),
    }

    model: str | None = None
    max_tokens: int | None = None
    min_tokens: int | None = None
    n: int | None = None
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
    include_stop_str_in_output: bool | None = None
    no_stop_trim: bool | None = None
    skip_special_tokens: bool | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    return_token_ids: bool | None = None
    explain_tokens: bool | None = Field(
        None, description="Say of each token whether it was forced, and how many were allowed."
    )

    def sampling(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in _SAME_NAME}
        return fields | {"include_stop": self.include_stop_str_in_output or self.no_stop_trim}
