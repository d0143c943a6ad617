"""Random weights know nothing of the grammar, so whatever is valid here is the mask's doing."""

import json

import jsonschema
import pytest
import torch
import transformers

from handrail import Compiler, Vocabulary
from handrail.hosts.settings import HostError
from handrail.hosts.transformers import LogitsProcessor

PAD, EOS = 0, 1
TOKENS = [None, None, *(bytes([byte]) for byte in range(32, 127)), b'{"', b'":', b"ab", b"]}"]
VOCABULARY = Vocabulary(TOKENS, special_tokens={"<eos>": EOS, "<late>": 200}, stop_token_ids=[EOS])
COMPILER = Compiler(VOCABULARY)
SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"type": "string", "pattern": "^[a-z]{0,5}$"},
        "b": {"type": "array", "items": {"enum": [1, 2, 3]}, "maxItems": 3},
    },
    "required": ["a", "b"],
}


def tiny_model(seed, width=128):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=width,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
        pad_token_id=PAD,
        eos_token_id=EOS,
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture(scope="module")
def model():
    return tiny_model(0)


@pytest.fixture
def processor():
    torch.manual_seed(0)
    return LogitsProcessor(COMPILER.json_schema(SCHEMA, whitespace="compact"))


def generate(model, processor, prompts, **options):
    """Returns each output's ids, up to and with its stop token."""
    rows = [VOCABULARY.encode(each) if isinstance(each, str) else each for each in prompts]
    length = max(map(len, rows))
    ids = torch.tensor([[PAD] * (length - len(row)) + row for row in rows])
    outputs = model.generate(
        ids, attention_mask=ids != PAD, logits_processor=[processor], max_new_tokens=120, **options
    )
    return [row[: row.index(EOS) + 1] for row in outputs[:, length:].tolist()]


def check(outputs, count=1):
    assert len(outputs) == count
    for output in outputs:
        jsonschema.validate(json.loads(VOCABULARY.decode(output)), SCHEMA)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 4},
        {"num_beams": 4, "num_return_sequences": 3},
        {"num_beams": 3, "do_sample": True, "num_return_sequences": 2},
        {"do_sample": True, "min_new_tokens": 100},
    ],
    ids=str,
)
def test_a_padded_batch(model, processor, options):
    outputs = generate(model, processor, ["x", "a longer prompt", '{"a":'], **options)
    check(outputs, 3 * options.get("num_return_sequences", 1))


def test_more_beams_than_allowed_tokens(model):
    processor = LogitsProcessor(COMPILER.choice(["yes", "no"]))
    outputs = generate(model, processor, ["x"], num_beams=5, num_return_sequences=2)
    assert {VOCABULARY.decode(output) for output in outputs} == {b"yes", b"no"}


def test_assisted_decoding_gives_the_greedy_output(model, processor):
    prompt = ['{"a":"ab","b":[1,1]} {"b":[]}']
    greedy = generate(model, processor, prompt)
    check(greedy)
    assert generate(model, processor, prompt, prompt_lookup_num_tokens=4) == greedy
    for seed in 0, 1:
        assistant = tiny_model(seed)
        assistant.generation_config.assistant_confidence_threshold = 0
        assert generate(model, processor, prompt, assistant_model=assistant) == greedy
    check(generate(model, processor, prompt, assistant_model=assistant, do_sample=True))


def test_reuse_across_calls(model, processor):
    prompt = VOCABULARY.encode("question")
    [first] = generate(model, processor, [prompt])
    assert generate(model, processor, [prompt]) == [first]
    check(generate(model, processor, [prompt + first]))
    check(generate(model, processor, [prompt + first + prompt]))
    check(generate(model, processor, ["question", "other"]), 2)
    check(generate(model, processor, ["question?"]))
    check(generate(model, processor, ["q"]))


@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 3}], ids=str
)
def test_a_prompt_that_continues_the_last_is_still_a_prompt(model, options):
    grammar = COMPILER.regex("[0-9]{4}")
    reused = LogitsProcessor(grammar)
    for prompt in "user 1", "user 12", "user 123", "user 1231":
        fresh = generate(model, LogitsProcessor(grammar), [prompt], **options)
        assert generate(model, reused, [prompt], **options) == fresh
        assert len(VOCABULARY.decode(fresh[0])) == 4


def test_an_output_that_was_cut_short_may_come_back_as_a_prompt(model):
    processor = LogitsProcessor(COMPILER.regex("[0-9]{4}"))
    prompt = torch.tensor([VOCABULARY.encode("user ")])
    cut = model.generate(prompt, logits_processor=[processor], max_new_tokens=2)
    [output] = generate(model, processor, cut.tolist())
    assert len(VOCABULARY.decode(output)) == 4


def own_loop(processor, prompt, steps=10):
    ids = VOCABULARY.encode(prompt)
    while EOS not in ids and steps:
        ids.append(int(processor(torch.tensor([ids]), torch.zeros(1, 128)).argmax()))
        steps -= 1
    return VOCABULARY.decode(ids).decode().removeprefix(prompt)


def test_a_loop_of_ones_own():
    processor = LogitsProcessor(COMPILER.regex("[0-9]{4}"))
    assert [own_loop(processor, prompt) for prompt in ("a", "a0", "a00", "a01")] == ["0000"] * 4
    assert own_loop(processor, "b", steps=2) == "00"
    processor.reset()
    assert own_loop(processor, "b00") == "0000"


def test_a_model_wider_than_the_vocabulary(processor):
    check(generate(tiny_model(2, width=300), processor, ["x"], do_sample=True))


def test_an_assistant_with_another_vocabulary_is_refused(processor):
    processor(torch.tensor([[5]]), torch.zeros(1, 128))
    with pytest.raises(HostError, match="assistant"):
        processor(torch.tensor([[7, 7]]), torch.zeros(1, 150))
