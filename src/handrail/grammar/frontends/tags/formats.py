"""Lowers each format of a structural tag to a term."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from handrail.errors import GrammarError, WorkLimitError
from handrail.grammar.cfg import normalize
from handrail.grammar.context import Context
from handrail.grammar.frontends.dispatch import dispatch, free_text, token_dispatch
from handrail.grammar.frontends.ebnf import lower_ebnf
from handrail.grammar.frontends.lark import lower_lark
from handrail.grammar.frontends.markers import markers_of
from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.frontends.schema import JsonOptions, lower_schema
from handrail.grammar.frontends.source import load_json
from handrail.grammar.frontends.tags.fields import Fields, checked, non_empty
from handrail.grammar.frontends.tags.reading import FIELDS, LEGACY_FIELDS, FormatReader
from handrail.grammar.frontends.tags.styles import STYLES
from handrail.grammar.frontends.tags.syntaxes import ContentStyle
from handrail.grammar.meter import spend
from handrail.grammar.regular.expressions import length_between
from handrail.grammar.terms import (
    EMPTY,
    NEVER,
    Term,
    alt,
    chain,
    lexeme,
    limited,
    repeated,
    seq,
    tokens,
)

_UNKNOWN_STYLE = f"unknown style; the styles are {', '.join(STYLES)}"


class Ends(NamedTuple):
    """What closes the nearest enclosing tag, and so may not appear in its free parts."""

    strings: tuple[str, ...] = ()
    tokens: tuple[int, ...] = ()


class LoweredTag(NamedTuple):
    begin: str | int
    rest: Term
    where: str


def lower_tag(
    tag: Any, context: Context, options: JsonOptions, strict: bool, embedded: Term | None
) -> Term:
    """The term of a tag in either shape: `format`, or the legacy `structures` and `triggers`.

    A format of the type "embedded" stands for `embedded`, and is refused without it.
    """
    if not isinstance(tag, dict):
        raise GrammarError("a structural tag is an object with `format` or `structures`")
    lowering = TagLowerer(context, options, strict, embedded)
    fields = Fields(tag, "")
    if fields.get("type", str, "structural_tag") != "structural_tag":
        raise GrammarError('`type` must be "structural_tag", with the format in `format`', "/type")
    term = lowering.lower({**tag, "type": "structural_tag"}, "", Ends())
    if term is NEVER:
        where = "/format" if fields.has("format") else "/structures"
        raise GrammarError("no output that the vocabulary can spell matches this tag", where)
    return term


def lower_styled(schema: Any, context: Context, options: JsonOptions, style: str) -> Term:
    """The texts of a schema's instances, as one of the `STYLES` spells them."""
    if style not in STYLES:
        raise GrammarError(_UNKNOWN_STYLE)
    lowering = TagLowerer(context, options, strict=True)
    return lowering.schema(schema, "", options, lowering.style(style))


class TagLowerer(FormatReader):
    """One method for each format type, found through LOWERINGS."""

    def __init__(
        self, context: Context, options: JsonOptions, strict: bool, embedded: Term | None = None
    ) -> None:
        super().__init__(context, strict, embedded)
        self.options = options
        self.markers = markers_of(context.vocabulary)
        self.closers: dict[tuple[str, ...], Term] = {}

    def lower(self, value: Any, where: str, ends: Ends) -> Term:
        kind, fields = self.read(value, where)
        return LOWERINGS[kind](self, fields, ends)

    # Text

    def const_string(self, fields: Fields, ends: Ends) -> Term:
        return self.markers.one(fields.get("value", str))

    def regex(self, fields: Fields, ends: Ends) -> Term:
        pattern = fields.get("pattern", str)
        try:
            regex = parse_regex(pattern, "as", self.context.limits.grammar_nesting)
            return normalize(lexeme(regex), self.context)
        except GrammarError as error:
            raise _moved(error, fields.at("pattern")) from None

    def grammar(self, fields: Fields, ends: Ends) -> Term:
        source = fields.get("grammar", str)
        lower = {"ebnf": lower_ebnf, "lark": lower_lark}.get(fields.get("syntax", str, "ebnf"))
        if lower is None:
            raise GrammarError('`syntax` must be "ebnf" or "lark"', fields.at("syntax"))
        try:
            return lower(source, self.context)
        except GrammarError as error:
            raise _moved(error, fields.at("grammar")) from None

    def any_text(self, fields: Fields, ends: Ends) -> Term:
        text = free_text([*fields.strings("excludes"), *ends.strings])
        if fields.has("max_chars"):
            text = length_between(text, 0, fields.count("max_chars"))
        if not fields.has("max_tokens"):
            return lexeme(text)
        return limited(lexeme(text), fields.count("max_tokens"))

    # Schemas

    def json_schema(self, fields: Fields, ends: Ends, default_style: str = "json") -> Term:
        name = fields.get("style", str, default_style)
        if name not in STYLES:
            raise GrammarError(_UNKNOWN_STYLE, fields.at("style"))
        gap = fields.count("max_whitespace_cnt") if fields.has("max_whitespace_cnt") else None
        excludes = tuple(fields.strings("excludes"))
        if name != "gemma" and any("\\" in exclude for exclude in excludes):
            reason = "`excludes` applies to strings before escaping, so it takes no backslash"
            raise GrammarError(reason, fields.at("excludes"))
        options = self.options.updated(any_order=fields.flag("any_order") or None)
        schema, where = fields.values.get("json_schema"), fields.at("json_schema")
        return self.schema(schema, where, options, self.style(name, gap, excludes))

    def style(
        self, name: str, gap: int | None = None, excludes: tuple[str, ...] = ()
    ) -> ContentStyle:
        key, memo = (name, self.markers, self.options.whitespace, gap, excludes), self.context.memo
        if key not in memo:
            memo[key] = ContentStyle(*key)
        return memo[key]

    def schema(
        self, schema: Any, where: str, options: JsonOptions, style: ContentStyle | None = None
    ) -> Term:
        if schema is None:
            if self.strict:
                raise GrammarError("the schema is null or missing; {} allows any value", where)
            schema = {}
        elif not isinstance(schema, dict | bool):
            raise GrammarError("a schema is an object, true or false", where)
        syntax, within = style.for_schema(schema) if style else (None, None)
        return lower_schema(
            schema, self.context, options, where=where, syntax=syntax, within=within
        )

    # Tokens

    def excluded_tokens(self, fields: Fields, ends: Ends) -> list[int]:
        listed = [self.token_id(*entry) for entry in fields.entries("exclude_tokens", False)]
        return sorted({*listed, *ends.tokens})

    def token(self, fields: Fields, ends: Ends) -> Term:
        return tokens([self.token_of(fields)])

    def exclude_token(self, fields: Fields, ends: Ends) -> Term:
        excluded = set(self.excluded_tokens(fields, ends))
        possible = self.context.vocabulary.other_token(excluded) is not None
        return tokens(excluded, negate=True) if possible else NEVER

    def any_tokens(self, fields: Fields, ends: Ends) -> Term:
        return repeated(self.exclude_token(fields, ends), 0, fields.count("max_tokens", default=-1))

    # Combinators

    def sequence(self, fields: Fields, ends: Ends) -> Term:
        return chain([self.lower(*entry, ends) for entry in fields.entries("elements")])

    def either(self, fields: Fields, ends: Ends) -> Term:
        tags, others = [], []
        for value, where in fields.entries("elements"):
            kind, element = self.read(value, where)
            if kind == "tag":
                tags.append(self.read_tag(element))
            elif kind == "const_string":
                tags.append(LoweredTag(element.get("value", str), EMPTY, where))
            else:
                others.append(LOWERINGS[kind](self, element, ends))
        return alt([self.any_tag(tags), *others])

    def repeat(self, fields: Fields, ends: Ends, counts: tuple[int, int] | None = None) -> Term:
        low, high = counts or (fields.count("min"), fields.count("max", least=-1))
        if 0 <= high < low:
            raise GrammarError("`max` is below `min`", fields.at("max"))
        content = self.lower(fields.require("content"), fields.at("content"), ends)
        term = repeated(content, low, high)
        # Content that may be empty would otherwise be counted through, up to `max`, at each mask.
        return normalize(term, self.context) if max(low, high) > 1 else term

    # Tags

    def read_tag(self, fields: Fields) -> LoweredTag:
        begin, end = fields.require("begin"), fields.require("end")
        if isinstance(begin, dict):
            begin = self.token_of(self.read(begin, fields.at("begin"), "token")[1])
        else:
            begin = checked(begin, str, fields.at("begin"))
        if isinstance(end, dict):
            ends = Ends(tokens=(self.token_of(self.read(end, fields.at("end"), "token")[1]),))
            closer = tokens(ends.tokens)
        else:
            entries = fields.entries("end") if isinstance(end, list) else [(end, fields.at("end"))]
            strings = tuple([checked(text, str, where) for text, where in entries])
            ends, closer = Ends(tuple(filter(None, strings))), self.closer(strings)
        kind, content = self.read(fields.require("content"), fields.at("content"))
        if kind in ("any_text", "any_tokens") and not any(ends) and not _is_bounded(content):
            raise GrammarError(
                "unbounded content needs an `end` that is not empty", fields.at("end")
            )
        return LoweredTag(begin, seq(LOWERINGS[kind](self, content, ends), closer), fields.where)

    def closer(self, strings: tuple[str, ...]) -> Term:
        if strings not in self.closers:
            self.closers[strings] = self.markers.any_of((text, EMPTY) for text in strings)
        return self.closers[strings]

    def read_tags(self, fields: Fields) -> list[LoweredTag]:
        return [self.read_tag(self.read(*entry, "tag")[1]) for entry in fields.entries("tags")]

    def any_tag(self, tags: list[LoweredTag]) -> Term:
        texts = [(begin, rest) for begin, rest, _ in tags if isinstance(begin, str)]
        others = [seq(tokens([begin]), rest) for begin, rest, _ in tags if isinstance(begin, int)]
        return alt([self.markers.any_of(texts), *others])

    def tag(self, fields: Fields, ends: Ends) -> Term:
        return self.any_tag([self.read_tag(fields)])

    def tags_with_separator(self, fields: Fields, ends: Ends) -> Term:
        term = self.any_tag(self.read_tags(fields))
        separator = self.markers.one(fields.get("separator", str))
        if not fields.flag("stop_after_first"):
            term = seq(term, repeated(seq(separator, term), 0, -1))
        return term if fields.flag("at_least_one") else alt([term, EMPTY])

    # Free output with triggers

    def structural_tag(self, fields: Fields, ends: Ends) -> Term:
        legacy = [name for name in LEGACY_FIELDS if fields.values.get(name)]
        if not fields.has("format") and (legacy or fields.has("structures")):
            return self.legacy(fields, ends)
        if legacy:
            raise GrammarError(f"`{legacy[0]}` cannot stand beside `format`", fields.at(legacy[0]))
        return self.lower(fields.require("format"), fields.at("format"), ends)

    def legacy(self, fields: Fields, ends: Ends) -> Term:
        tags = []
        for entry in fields.entries("structures"):
            structure = self.read_structure(*entry)
            begin, end = structure.get("begin", str), structure.get("end", str)
            schema, where = structure.values.get("schema"), structure.at("schema")
            if isinstance(schema, str):
                try:
                    schema = load_json(schema, self.context)
                except GrammarError as error:
                    raise _moved(error, where) from None
            rest = seq(self.schema(schema, where, self.options), self.closer((end,)))
            tags.append(LoweredTag(begin, rest, structure.where))
        return self.triggered(fields, tags, list(ends.strings))

    def triggered_tags(self, fields: Fields, ends: Ends) -> Term:
        excludes = [*fields.strings("excludes"), *ends.strings]
        return self.triggered(fields, self.read_tags(fields), excludes)

    def triggered(self, fields: Fields, tags: list[LoweredTag], excludes: list[str]) -> Term:
        triggers = set(fields.strings("triggers", required=True))
        lengths = {len(trigger) for trigger in triggers}
        rules = []
        chosen: list[str] = []
        for begin, rest, where in tags:
            if isinstance(begin, int):
                reason = "`begin` must be a string here; token_triggered_tags takes tokens"
                raise GrammarError(reason, f"{where}/begin")
            spend(len(lengths))
            matches = triggers.intersection([begin[:length] for length in lengths])
            if len(matches) != 1:
                reason = f"`begin` must start with exactly one trigger, not {len(matches)}"
                raise GrammarError(reason, f"{where}/begin")
            rules.append((begin, rest))
            chosen += matches
        excludes += triggers.difference(chosen)
        vocabulary = self.context.vocabulary
        return self.counted(
            fields,
            tags,
            lambda loop: dispatch(rules, vocabulary, loop=loop, excludes=excludes, triggers=chosen),
        )

    def token_triggered_tags(self, fields: Fields, ends: Ends) -> Term:
        triggers = {self.token_id(*entry) for entry in fields.entries("trigger_tokens")}
        tags, rules = self.read_tags(fields), []
        for begin, rest, where in tags:
            if isinstance(begin, str) or begin not in triggers:
                reason = "`begin` must be a token format that names one of `trigger_tokens`"
                raise GrammarError(reason, f"{where}/begin")
            rules.append((begin, rest))
        excludes = [*self.excluded_tokens(fields, ends), *triggers.difference(dict(rules))]
        return self.counted(
            fields, tags, lambda loop: token_dispatch(rules, loop=loop, excludes=excludes)
        )

    def counted(self, fields: Fields, tags: list[LoweredTag], free: Callable[[bool], Term]) -> Term:
        """Applies `at_least_one` and `stop_after_first`. `free(loop)` builds the dispatch."""
        loop = not fields.flag("stop_after_first")
        if not fields.flag("at_least_one"):
            return free(loop)
        return seq(self.any_tag(tags), free(loop) if loop else EMPTY)

    def read_rules(
        self, fields: Fields, ends: Ends, read_key: Callable[[Any, str], Any]
    ) -> list[tuple[Any, Term]]:
        rules = []
        for rule, where in fields.entries("rules"):
            if not isinstance(rule, list) or len(rule) != 2:
                raise GrammarError("a rule is a pair of a trigger and a format", where)
            rules.append((read_key(rule[0], f"{where}/0"), self.lower(rule[1], f"{where}/1", ends)))
        return rules

    def dispatch(self, fields: Fields, ends: Ends) -> Term:
        return dispatch(
            self.read_rules(fields, ends, non_empty),
            self.context.vocabulary,
            loop=fields.get("loop", bool, True),
            excludes=fields.strings("excludes"),
        )

    def token_dispatch(self, fields: Fields, ends: Ends) -> Term:
        return token_dispatch(
            self.read_rules(fields, ends, self.token_id),
            loop=fields.get("loop", bool, True),
            excludes=self.excluded_tokens(fields, Ends()),
        )


def _moved(error: GrammarError, where: str) -> GrammarError:
    """An error in an embedded source, placed at the field that holds the source."""
    kind = WorkLimitError if isinstance(error, WorkLimitError) else GrammarError
    return kind(str(error), where)


def _is_bounded(content: Fields) -> bool:
    return any(map(content.has, ("max_chars", "max_tokens"))) or any(
        map(content.values.get, ("excludes", "exclude_tokens"))
    )


LOWERINGS: dict[str, Callable[[TagLowerer, Fields, Ends], Term]] = {
    **{kind: getattr(TagLowerer, kind) for kind in FIELDS if hasattr(TagLowerer, kind)},
    "qwen_xml_parameter": partial(TagLowerer.json_schema, default_style="qwen_xml"),
    "embedded": lambda lowering, fields, ends: lowering.embedded or NEVER,
    "or": TagLowerer.either,
    "optional": partial(TagLowerer.repeat, counts=(0, 1)),
    "plus": partial(TagLowerer.repeat, counts=(1, -1)),
    "star": partial(TagLowerer.repeat, counts=(0, -1)),
}
