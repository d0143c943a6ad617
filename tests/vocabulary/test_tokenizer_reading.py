"""Each kind of tokenizer is built here, and its own decoder is the oracle."""

import io
import pickle

import pytest
import sentencepiece
import tiktoken
import transformers
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers.tokenization_python import PreTrainedTokenizer
from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

from handrail import Compiler
from handrail.errors import VocabularyError
from handrail.vocabulary import Vocabulary

CORPUS = ['{"name": "the café", "tags": ["one", "two"]} then the other one'] * 20
TEXTS = ["the café", " the  other\n\tone ", "e\u0301 𝄞 日本", "<s> <tool_call> </s>", "naïve", ""]
CONTROLS = ["<tool_call>", "</think>", "[TOOL_CALLS]", "◁think▷"]
WORDS = ["naïve", "    ", "<>", "[]", "<b>", "</td>", "[URL]"]


def wrapped(backend, **options):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **options)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in CONTROLS + WORDS])
    return tokenizer


def byte_level(**options):
    backend = Tokenizer(models.BPE())
    backend.normalizer = normalizers.NFC()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<s>", "</s>", "<|eot_id|>", "<|im_end|>"],
        show_progress=False,
    )
    backend.train_from_iterator(CORPUS, trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return wrapped(backend, **{"eos_token": "</s>"} | options)


def byte_fallback(legacy=False):
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he")]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁theé"]
    ids = {piece: i for i, piece in enumerate(pieces + [a + b for a, b in merges])}
    backend = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    if legacy:
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(steps)
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return wrapped(backend, bos_token="<s>", eos_token="</s>")


def encoding():
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"th": 256, b"the": 257, b" the": 258}
    specials = {"<s>": 261, "</s>": 262}
    return tiktoken.Encoding(
        "toy", pat_str=r" ?\S+|\s", mergeable_ranks=ranks, special_tokens=specials
    )


class KimiStyle(PreTrainedTokenizer):
    def __init__(self):
        self.model = encoding()
        added = {262: AddedToken("</s>", special=True)}
        added |= {263 + i: AddedToken(text) for i, text in enumerate(CONTROLS + WORDS)}
        super().__init__(eos_token="</s>", added_tokens_decoder=added)

    vocab_size = 263

    def get_vocab(self):
        return {str(i): i for i in range(262)} | self.added_tokens_encoder


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=310,
        model_type="bpe",
        byte_fallback=True,
        minloglevel=2,
    )
    path = tmp_path_factory.mktemp("spm") / "tokenizer.model"
    path.write_bytes(model.getvalue())
    slow = SentencePieceBackend(vocab_file=str(path), eos_token="</s>", unk_token="<unk>")
    slow.add_tokens(CONTROLS + WORDS)
    return {
        "byte-level": byte_level(),
        "metaspace": byte_fallback(),
        "prepend": byte_fallback(legacy=True),
        "tiktoken": KimiStyle(),
        "sentencepiece": slow,
    }


@pytest.fixture(params=["byte-level", "metaspace", "prepend", "tiktoken", "sentencepiece"])
def tokenizer(request, tokenizers):
    return tokenizers[request.param]


def test_text_is_encoded_exactly_and_as_the_tokenizer_splits_it(tokenizer):
    vocabulary = Vocabulary.from_huggingface(tokenizer)
    copy = pickle.loads(pickle.dumps(vocabulary))
    for text in TEXTS:
        ids = vocabulary.encode(text)
        assert vocabulary.decode(ids) == text.encode()
        assert not set(ids) & set(vocabulary.special_names)
        assert copy.encode(text) == ids
    assert vocabulary.encode(" the") == [vocabulary.token_id(" the")]
    assert vocabulary.unspellable == ()


def test_markers_are_control_tokens_and_added_words_are_text(tokenizer):
    vocabulary = Vocabulary.from_huggingface(tokenizer)
    for text in [*CONTROLS, "</s>"]:
        token_id = tokenizer.convert_tokens_to_ids(text)
        assert (vocabulary.special_tokens[text], vocabulary.tokens[token_id]) == (token_id, b"")
    for text in WORDS:
        assert vocabulary.tokens[tokenizer.convert_tokens_to_ids(text)] == text.encode()
    assert vocabulary.stop_token_ids == (tokenizer.eos_token_id,)


def test_added_markup_is_text_and_added_markers_stay_out_of_json_strings():
    tags = "table thead tr td h1 blockquote strong em b i sub code a html body img span bbox ul div"
    tags += " iframe footer caption br input param output audio video time EMAIL"
    markup = [f"<{slash}{tag}>" for tag in tags.split() for slash in ("", "/")]
    names = "<think> </tool_response> <arg_key> <minimax:tool_call> <seed:think> <|fim_pad|> <mask>"
    names += " <｜tool▁sep｜> <|channel> <tool_call|> [ARGS] [/INST] <unused7> <start_of_turn>"
    markers = [*names.split(), "<plan>", "</plan>"]
    tokenizer = byte_level(chat_template="{{ messages }}<plan>")
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in markup + markers])
    vocabulary = Vocabulary.from_huggingface(tokenizer)
    matcher = Compiler(vocabulary).json_schema({"type": "string"}).matcher()
    assert matcher.accept_text('"')
    for text in markup + markers:
        ids = [tokenizer.convert_tokens_to_ids(text)]
        if text in markup:
            assert (vocabulary.decode(ids), vocabulary.encode(text)) == (text.encode(), ids)
        assert matcher.validate_tokens(ids) == (text in markup), text


@pytest.mark.parametrize("kind", ["byte-level", "metaspace", "prepend"])
def test_the_encoder_is_the_tokenizers_own_and_leaves_it_unchanged(kind, tokenizers):
    tokenizer = tokenizers[kind]
    before = tokenizer.backend_tokenizer.to_str()
    vocabulary = Vocabulary.from_huggingface(tokenizer)
    for text in TEXTS:  # with no help from the longest-match fallback
        assert vocabulary.decode(vocabulary._encode(text)) == text.encode()
    assert tokenizer.backend_tokenizer.to_str() == before


@pytest.mark.parametrize("kind", ["byte-level", "metaspace"])
def test_every_token_decodes_as_the_tokenizer_says(kind, tokenizers):
    tokenizer = tokenizers[kind]
    vocabulary = Vocabulary.from_huggingface(tokenizer)
    first = vocabulary.token_id("t")
    for token_id in range(tokenizer.vocab_size):
        wanted = tokenizer.decode([first, token_id], skip_special_tokens=True)
        if token_id not in vocabulary.special_names:
            assert vocabulary.decode([first, token_id]).decode(errors="replace") == wanted


def test_the_pieces_overrule_a_wrong_decoder():
    tokenizer = byte_level()
    wanted = Vocabulary.from_huggingface(tokenizer).tokens
    tokenizer.backend_tokenizer.decoder = byte_fallback().backend_tokenizer.decoder
    assert Vocabulary.from_huggingface(tokenizer).tokens == wanted


def test_a_byte_level_tokenizer_in_plain_python(tokenizers):
    fast = tokenizers["byte-level"]

    class Plain:
        def __init__(self):
            self.byte_decoder = {}

        def __getattr__(self, name):
            if name == "backend_tokenizer":
                raise AttributeError(name)
            return getattr(fast, name)

    assert Vocabulary.from_huggingface(Plain()).tokens == Vocabulary.from_huggingface(fast).tokens


def test_the_models_size_widens_but_never_narrows(tokenizers):
    tokenizer = tokenizers["byte-level"]
    assert Vocabulary.from_huggingface(tokenizer, 100).size == len(tokenizer)
    wide = Vocabulary.from_huggingface(tokenizer, 1000)
    assert wide.tokens[len(tokenizer) :] == [b""] * (1000 - len(tokenizer))


def test_stop_ids_are_eos_and_the_templates_end_of_turn():
    tokenizer = byte_level(chat_template="{{ message }}<|eot_id|>")
    assert Vocabulary.from_huggingface(tokenizer).stop_token_ids == (1, 2)
    assert Vocabulary.from_huggingface(tokenizer, stop_token_ids=[3]).stop_token_ids == (3,)
    assert Vocabulary.from_huggingface(tokenizer.backend_tokenizer).stop_token_ids == (1, 2, 3)


def test_tiktoken_with_a_gap_in_its_ranks():
    vocabulary = Vocabulary.from_tiktoken(encoding())
    assert vocabulary.tokens[256:] == [b"th", b"the", b" the", b"", b"", b"", b""]
    assert vocabulary.stop_token_ids == (262,)
    assert vocabulary.encode("the the</s>") == encoding().encode_ordinary("the the</s>")


def test_what_cannot_be_read_is_refused():
    backend = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1, "##b": 2}))
    with pytest.raises(VocabularyError, match="pass stop_token_ids"):
        Vocabulary.from_huggingface(Tokenizer(models.BPE({"a": 0}, [])))
    backend.decoder = decoders.WordPiece()
    with pytest.raises(VocabularyError, match="WordPiece"):
        Vocabulary.from_huggingface(backend, stop_token_ids=[0])
    for read in Vocabulary.from_huggingface, Vocabulary.from_tiktoken:
        with pytest.raises(VocabularyError, match="str"):
            read("a-model-name")


def test_the_test_models_tokenizer():
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    vocabulary = Vocabulary.from_huggingface(tokenizer)
    assert vocabulary.stop_token_ids == (tokenizer.eos_token_id,)
    assert vocabulary.encode(CORPUS[0]) == tokenizer.encode(CORPUS[0])
    assert (4, 4) in vocabulary.unspellable
    with pytest.raises(VocabularyError, match="0x04"):
        vocabulary.encode("a\x04")
