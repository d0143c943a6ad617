"""Reads Hugging Face tokenizers, whichever library backs them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from handrail.errors import VocabularyError
from handrail.vocabulary import pieces
from handrail.vocabulary.reading import TokenTable, is_marker, is_tiktoken, read_tiktoken

# With these decoders, a token's text depends on its neighbours.
_CONTEXTUAL_DECODERS = {"WordPiece", "BPEDecoder", "CTC"}


def read_huggingface(tokenizer: Any) -> TokenTable:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    template = str(getattr(tokenizer, "chat_template", None) or "")
    if hasattr(backend, "get_added_tokens_decoder"):
        reading = _read_tokenizers(backend, getattr(tokenizer, "all_special_tokens", ()), template)
    else:
        reading = _read_python_tokenizer(tokenizer, template)
    reading.eos_token_id = getattr(tokenizer, "eos_token_id", None)
    reading.chat_template = template
    return reading


def _read_tokenizers(backend: Any, special_names: Iterable[str], template: str) -> TokenTable:
    pipeline = _pipeline(backend)
    decoders = {step["type"] for step in _steps(pipeline["decoder"])}
    if refused := decoders & _CONTEXTUAL_DECODERS:
        raise VocabularyError(
            f"a tokenizer with a {min(refused)} decoder has no fixed text for each token; "
            "byte-level BPE, SentencePiece and tiktoken are supported"
        )
    ids = backend.get_vocab(with_added_tokens=False)
    decode = pieces.decoder_for(ids, "ByteLevel" in decoders)
    tokens: list[bytes | None] = [None] * (max(ids.values(), default=-1) + 1)
    for piece, token_id in ids.items():
        tokens[token_id] = decode(piece)

    names = [*special_names, getattr(backend.model, "unk_token", None) or "<unk>"]
    reading = TokenTable(tokens, {name: ids[name] for name in names if name in ids}, None)
    words = _add_tokens(reading, backend.get_added_tokens_decoder(), names, decode, template)
    reading.encode = _TextEncoder(backend, pipeline, words)
    return reading


def _read_python_tokenizer(tokenizer: Any, template: str) -> TokenTable:
    members = getattr(tokenizer, "__dict__", {})
    decode: Callable[[str], bytes]
    if hasattr(members.get("tokenizer"), "instruct_tokenizer"):
        return _read_mistral(tokenizer.tokenizer.instruct_tokenizer.tokenizer)
    if (encoding := next(filter(is_tiktoken, members.values()), None)) is not None:
        reading, decode = read_tiktoken(encoding), str.encode
    elif "byte_decoder" in members:
        reading, decode = _read_byte_level(tokenizer), pieces.byte_level
    elif "sp_model" in members:
        reading, decode = _read_sentencepiece(tokenizer), pieces.sentencepiece
    else:
        raise VocabularyError(
            f"cannot read a {type(tokenizer).__name__}: expected a Hugging Face tokenizer "
            "backed by tokenizers, tiktoken, SentencePiece or mistral-common"
        )
    added = tokenizer.added_tokens_decoder
    _add_tokens(reading, added, tokenizer.all_special_tokens, decode, template)
    return reading


def _read_mistral(model: Any) -> TokenTable:
    if is_tekken := hasattr(model, "id_to_byte_piece"):
        tokens = [model.id_to_byte_piece(token_id) for token_id in range(model.n_words)]
    else:
        tokens = [pieces.sentencepiece(piece) for piece in model.vocab()]
    specials = {model.id_to_piece(i): i for i in sorted({*model.special_ids, model.unk_id})}
    encode = partial(model.encode, bos=False, eos=False)
    return TokenTable(tokens, specials, encode if is_tekken else partial(_encode_mid_text, encode))


def _read_byte_level(tokenizer: Any) -> TokenTable:
    ids = set(tokenizer.get_vocab().values()) - set(tokenizer.added_tokens_decoder)
    tokens: list[bytes | None] = [None] * (max(ids, default=-1) + 1)
    for token_id in ids:
        # InternS1 mixes in SentencePiece pieces, and lists them under other names.
        piece = tokenizer.convert_ids_to_tokens(token_id)
        tokens[token_id] = pieces.byte_level(piece.replace("▁", "Ġ"))
    return TokenTable(tokens, {}, partial(tokenizer.encode, add_special_tokens=False))


def _read_sentencepiece(tokenizer: Any) -> TokenTable:
    model = tokenizer.sp_model
    reading = TokenTable([], {}, partial(_encode_mid_text, model.encode))
    for token_id in range(model.get_piece_size()):
        piece = model.id_to_piece(token_id)
        reading.tokens.append(None if model.is_unused(token_id) else pieces.sentencepiece(piece))
        if model.is_control(token_id) or model.is_unknown(token_id):
            reading.special_tokens[piece] = token_id
    if tokenizer.convert_tokens_to_ids(piece) != token_id:
        raise VocabularyError(
            f"{type(tokenizer).__name__} renumbers its SentencePiece model: load its fast version"
        )
    return reading


def _encode_mid_text(encode: Callable[[str], list[int]], text: str) -> list[int]:
    """SentencePiece adds a space before a text, so this lets a line break go first."""
    return encode("\n" + text)[len(encode("\n")) :]


def _add_tokens(
    reading: TokenTable,
    added: Mapping[int, Any],
    special_names: Iterable[str],
    decode: Callable[[str], bytes],
    template: str,
) -> dict[str, int]:
    """Files each added token as a control token or as text, and returns those that are text."""
    words = {}
    special_names = set(special_names)
    reading.tokens += [None] * (max(added, default=-1) + 1 - len(reading.tokens))
    for token_id, token in sorted(added.items()):
        text = token.content
        if decode is pieces.sentencepiece and pieces.is_byte_fallback(text):
            reading.tokens[token_id] = decode(text)
        elif token.special or text in special_names or is_marker(text, template):
            reading.special_tokens[text] = token_id
        else:
            words[text] = token_id
            if reading.tokens[token_id] is None:  # added tokens are not in the byte alphabet
                is_raw = decode is pieces.byte_level
                reading.tokens[token_id] = text.encode() if is_raw else decode(text)
    return words


def _pipeline(backend: Any) -> dict[str, Any]:
    """The tokenizer's description less its model, which is large and slow to write out."""
    from tokenizers import Tokenizer, models

    shell = Tokenizer(models.BPE())
    for part in ("normalizer", "pre_tokenizer", "decoder"):
        setattr(shell, part, getattr(backend, part))
    return json.loads(shell.to_str())


def _steps(part: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if part is None:
        return
    if part["type"] != "Sequence":
        yield part
        return
    for step in part.get("normalizers") or part.get("pretokenizers") or part.get("decoders") or ():
        yield from _steps(step)


class _TextEncoder:
    """The tokenizer's own model and splitting rules, less all that adds to or alters the text."""

    def __init__(self, backend: Any, pipeline: dict[str, Any], words: dict[str, int]) -> None:
        from tokenizers import AddedToken, Tokenizer

        spaces = [step for step in _steps(pipeline["normalizer"]) if step.get("content") == "▁"]
        for step in _steps(pipeline["pre_tokenizer"]):
            if step["type"] == "Metaspace":
                step["prepend_scheme"] = "never"
            elif step["type"] == "ByteLevel":
                step["add_prefix_space"] = False
        normalizer = {"type": "Sequence", "normalizers": spaces}
        self._tokenizer = Tokenizer.from_str(json.dumps(pipeline | {"normalizer": normalizer}))
        self._tokenizer.model = backend.model  # shared, not copied
        self._tokenizer.add_tokens([AddedToken(word, normalized=False) for word in words])
        # Without the control tokens between them, added words get other ids here.
        self._true_ids = {self._tokenizer.token_to_id(word): i for word, i in words.items()}

    def __call__(self, text: str) -> list[int]:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [self._true_ids.get(i, i) for i in ids] if self._true_ids else ids
