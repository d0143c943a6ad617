"""The engines under comparison, each driven through its fastest public call.

Every adapter reads JSON Schema as the specification does (open objects, free whitespace) and works
on one thread. A constraint is a kind and its source text. The kinds are `json_schema`, `any_order`
(a schema with keys in any order), `regex`, `choice` (a JSON list), `ebnf`, `lark` and
`structural_tag` (the legacy shape, which all three engines have).
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tiktoken
from vocabularies import SPECIAL_TOKENS, stop_token, text_tokens

Action = Callable[[], Any]
Cursor = tuple[Action, Callable[[int], Any], Callable[[], bool]]
"""fill(), accept(token) and may_stop() of one fresh sequence. The mask goes to `Engine.row`."""


class UnsupportedError(Exception):
    """The engine has no such feature."""


class Engine:
    modules: tuple[str, ...] = ()
    """Imported before the preparation of a vocabulary is timed."""

    def __init__(self, encoding: tiktoken.Encoding) -> None:
        self.stop = stop_token(encoding)
        self.size = encoding.n_vocab
        self.bitmask = self.allocate(1)
        self.row = self.bitmask[0]

    def allocate(self, rows: int) -> np.ndarray:
        return np.full((rows, self.size // 32), -1, np.int32)

    def allows(self, token: int) -> bool:
        return bool(int(self.row[token >> 5]) >> (token & 31) & 1)

    def allows_stop(self) -> bool:
        return self.allows(self.stop)

    def lift_limits(self) -> None:
        """Lets a peer take large inputs that its defaults refuse, so that they can be timed."""

    def translate(self, kind: str, source: str) -> Any:
        """The constraint in the engine's own input language. This is not timed."""
        return source

    def compile(self, kind: str, source: Any) -> Any:
        raise NotImplementedError

    def start(self, grammar: Any) -> Cursor:
        raise NotImplementedError

    def matcher(self, grammar: Any) -> tuple[Any, Callable[[int], Any]]:
        """An independent sequence, and its accept(token)."""
        raise UnsupportedError

    def batch_filler(self, matchers: list[Any], bitmask: np.ndarray) -> Action:
        raise UnsupportedError

    def draft_filler(
        self, matcher: Any, tokens: list[int], parents: list[int], bitmask: np.ndarray
    ) -> Action:
        """Row 0 is the matcher's own mask, and row i + 1 follows `tokens[i]`. A root has -1."""
        raise UnsupportedError

    def applier(self, logits: Any, bitmask: Any) -> Action:
        """Both are torch tensors on one device."""
        raise UnsupportedError


class Handrail(Engine):
    modules = ("handrail",)
    any_order = False

    def __init__(self, encoding: tiktoken.Encoding) -> None:
        import handrail

        super().__init__(encoding)
        self.module = handrail
        compiler = handrail.Compiler(handrail.Vocabulary.from_tiktoken(encoding, [self.stop]))
        self.compilers = {
            "json_schema": partial(compiler.json_schema, extra_keys=True, any_order=self.any_order),
            "any_order": partial(compiler.json_schema, extra_keys=True, any_order=True),
            "structural_tag": partial(compiler.structural_tag, extra_keys=True),
            **{kind: getattr(compiler, kind) for kind in ("regex", "choice", "ebnf", "lark")},
        }

    def translate(self, kind: str, source: str) -> Any:
        return json.loads(source) if kind == "choice" else source

    def compile(self, kind: str, source: Any) -> Any:
        return self.compilers[kind](source)

    def start(self, grammar: Any, token_budget: int | None = None) -> Cursor:
        matcher, bitmask = grammar.matcher(None, token_budget), self.bitmask
        return lambda: matcher.fill_bitmask(bitmask, 0), matcher.accept_token, self.allows_stop

    def matcher(self, grammar: Any) -> tuple[Any, Callable[[int], Any]]:
        matcher = grammar.matcher()
        return matcher, matcher.accept_token

    def batch_filler(self, matchers: list[Any], bitmask: np.ndarray) -> Action:
        return partial(self.module.fill_bitmasks, matchers, bitmask)

    def draft_filler(
        self, matcher: Any, tokens: list[int], parents: list[int], bitmask: np.ndarray
    ) -> Action:
        return partial(self.module.fill_draft_bitmasks, matcher, tokens, bitmask, parents)

    def applier(self, logits: Any, bitmask: Any) -> Action:
        return partial(self.module.apply_bitmask, logits, bitmask)


class HandrailAnyOrder(Handrail):
    any_order = True


class Llguidance(Engine):
    modules = ("llguidance.tiktoken", "llguidance.numpy")

    def __init__(self, encoding: tiktoken.Encoding) -> None:
        import llguidance.numpy
        import llguidance.tiktoken

        super().__init__(encoding)
        self.module = llguidance
        self.tokenizer = llguidance.tiktoken.lltokenizer_from_encoding(
            encoding, eos_token=self.stop
        )
        self.executor = llguidance.LLExecutor(1)
        self.limits: Any = None

    def lift_limits(self) -> None:
        self.limits = self.module.LLParserLimits(
            initial_lexer_fuel=10**9, step_lexer_fuel=10**9, max_grammar_size=10**8
        )

    def translate(self, kind: str, source: str) -> str:
        if kind == "any_order":
            raise UnsupportedError
        if kind == "json_schema":
            return f'{{"grammars": [{{"json_schema": {source}}}]}}'
        if kind == "structural_tag":
            spec, make = json.loads(source), self.module.StructTag
            tags = [
                make(trigger=trigger, begin=tag["begin"], grammar=tag["schema"], end=tag["end"])
                for tag in spec["structures"]
                for trigger in spec["triggers"]
                if tag["begin"].startswith(trigger)
            ]
            return make.to_grammar(tags, assume_special=False)
        if kind == "choice":
            kind, source = "regex", "|".join(map(re.escape, json.loads(source)))
        return self.module.grammar_from("gbnf" if kind == "ebnf" else kind, source)

    def compile(self, kind: str, source: str) -> Any:
        matcher = self.module.LLMatcher(self.tokenizer, source, log_level=0, limits=self.limits)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher

    def start(self, grammar: Any) -> Cursor:
        grammar.reset()  # keeps the lexer tables that earlier sequences built
        address, size = self.row.ctypes.data, self.row.nbytes
        return (
            lambda: grammar.unsafe_compute_mask_ptr(address, size),
            grammar.consume_token,
            self.allows_stop,
        )

    def matcher(self, grammar: Any) -> tuple[Any, Callable[[int], Any]]:
        matcher = grammar.deep_copy()
        return matcher, matcher.consume_token

    def batch_filler(self, matchers: list[Any], bitmask: np.ndarray) -> Action:
        rows = [(matcher, row) for row, matcher in enumerate(matchers)]
        return partial(self.module.numpy.fill_next_token_bitmask_par, self.executor, rows, bitmask)

    def draft_filler(
        self, matcher: Any, tokens: list[int], parents: list[int], bitmask: np.ndarray
    ) -> Action:
        if parents != list(range(-1, len(tokens) - 1)):
            raise UnsupportedError
        fill = self.module.numpy.fill_next_token_bitmask_par_with_draft_tokens
        return partial(fill, self.executor, [(matcher, 0, tokens)], bitmask)

    def applier(self, logits: Any, bitmask: Any) -> Action:
        from llguidance.torch import apply_token_bitmask_inplace

        return partial(apply_token_bitmask_inplace, logits, bitmask)


class Xgrammar(Engine):
    modules = ("torch", "xgrammar")
    lazy = False

    def __init__(self, encoding: tiktoken.Encoding) -> None:
        import torch
        import xgrammar

        super().__init__(encoding)
        self.module, self.torch = xgrammar, torch
        tokens = text_tokens(encoding) + [b""] * SPECIAL_TOKENS
        compiler = xgrammar.GrammarCompiler(
            xgrammar.TokenizerInfo(tokens, stop_token_ids=[self.stop]),
            max_threads=1,
            cache_limit_bytes=1 << 30,
            enable_dynamic_compilation=self.lazy,
        )
        self.compilers = {
            "json_schema": partial(compiler.compile_json_schema, strict_mode=False),
            "any_order": partial(compiler.compile_json_schema, strict_mode=False, any_order=True),
            "structural_tag": compiler.compile_structural_tag,
            "regex": compiler.compile_regex,
            "choice": compiler.compile_grammar,
            "ebnf": compiler.compile_grammar,
            "lark": compiler.compile_lark,
        }
        self.tensor = torch.from_numpy(self.bitmask)

    def translate(self, kind: str, source: str) -> str:
        if kind == "choice":
            options = [json.dumps(option, ensure_ascii=False) for option in json.loads(source)]
            return "root ::= " + " | ".join(options)
        if kind == "structural_tag":
            spec = json.loads(source)
            tags = [self.module.StructuralTagItem(**tag) for tag in spec["structures"]]
            tag = self.module.StructuralTag.from_legacy_structural_tag(tags, spec["triggers"])
            return tag.model_dump_json()
        return source

    def compile(self, kind: str, source: str) -> Any:
        return self.compilers[kind](source)

    def start(self, grammar: Any) -> Cursor:
        (matcher, accept), tensor = self.matcher(grammar), self.tensor
        return lambda: matcher.fill_next_token_bitmask(tensor), accept, self.allows_stop

    def matcher(self, grammar: Any) -> tuple[Any, Callable[[int], Any]]:
        matcher = self.module.GrammarMatcher(grammar)
        return matcher, matcher.accept_token

    def batch_filler(self, matchers: list[Any], bitmask: np.ndarray) -> Action:
        fill = self.module.BatchGrammarMatcher(1).batch_fill_next_token_bitmask
        return partial(fill, matchers, self.torch.from_numpy(bitmask))

    def draft_filler(
        self, matcher: Any, tokens: list[int], parents: list[int], bitmask: np.ndarray
    ) -> Action:
        children, siblings = [-1] * (len(tokens) + 1), [-1] * (len(tokens) + 1)
        for node in range(len(tokens), 0, -1):
            parent = parents[node - 1] + 1
            siblings[node], children[parent] = children[parent], node
        tree = map(self.torch.tensor, (children, siblings, [0, *tokens]))
        return partial(matcher.traverse_draft_tree, *tree, self.torch.from_numpy(bitmask))

    def applier(self, logits: Any, bitmask: Any) -> Action:
        return partial(self.module.apply_token_bitmask_inplace, logits, bitmask)


class XgrammarLazy(Xgrammar):
    lazy = True


class SchemaOnly(Engine):
    def translate(self, kind: str, source: str) -> str:
        if kind != "json_schema":
            raise UnsupportedError
        return source


class Glrmask(SchemaOnly):
    """GLRMask in its default mode: slow to compile, with fast masks."""

    modules = ("glrmask",)
    strategy = "AUTO"

    def __init__(self, encoding: tiktoken.Encoding) -> None:
        import glrmask

        super().__init__(encoding)
        self.module = glrmask
        self.vocabulary = glrmask.Vocab.from_id_to_bytes(dict(enumerate(text_tokens(encoding))))

    def compile(self, kind: str, source: str) -> Any:
        strategy = getattr(self.module.MaskStrategy, self.strategy)
        grammar = self.module.Grammar.from_json_schema(source)
        return grammar.compile(self.vocabulary, mask_strategy=strategy)

    def start(self, grammar: Any) -> Cursor:
        state, row = grammar.start(), self.row
        return lambda: state.fill_mask(row), state.commit_token, state.is_accepting


class GlrmaskTrie(Glrmask):
    """GLRMask in its fast-compile mode."""

    strategy = "TOKEN_TRIE"


class Maskforge(SchemaOnly):
    modules = ("maskforge",)

    def __init__(self, encoding: tiktoken.Encoding) -> None:
        import maskforge

        super().__init__(encoding)
        self.vocabulary = maskforge.Vocabulary.from_id_ordered_tokens(
            text_tokens(encoding) + [None] * SPECIAL_TOKENS, eos_token_id=self.stop
        )
        self.compiler = maskforge.Compiler()

    def compile(self, kind: str, source: str) -> Any:
        return self.compiler.compile(json.loads(source)).bind(self.vocabulary)

    def start(self, grammar: Any) -> Cursor:
        session, buffer = grammar.start_session(), bytearray(4 * grammar.mask_word_count)
        self.row = np.frombuffer(buffer, np.int32)
        return lambda: session.write_mask(buffer), session.advance, self.allows_stop


ENGINES: dict[str, type[Engine]] = {
    "handrail": Handrail,
    "handrail-any-order": HandrailAnyOrder,
    "llguidance": Llguidance,
    "xgrammar": Xgrammar,
    "xgrammar-lazy": XgrammarLazy,
    "glrmask": Glrmask,
    "glrmask-trie": GlrmaskTrie,
    "maskforge": Maskforge,
}
