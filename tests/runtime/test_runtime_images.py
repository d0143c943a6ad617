"""Prompts with images, against the model's own processor and `generate`."""

import base64
import io
import threading

import numpy as np
import pytest
import transformers
from architectures import MROPE, save_architecture, tiny_config
from PIL import Image
from tiny_models import make_tokenizer
from tiny_models import tiny_fixture as tiny_fixture

from handrail import LLM, Constraint, Limits, RequestError, SamplingParams
from handrail.runtime.cache.snapshots import Snapshots
from handrail.runtime.models.vision import Vision, open_image, upright_rgb
from handrail.runtime.runners.images import ImageRunner

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else 'IMAGE' }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
GREEDY = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, logprobs=0)


def tokenizer_with(placeholder, **names):
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": list(names.values())})
    tokenizer._set_model_specific_special_tokens(names)
    tokenizer.chat_template = TEMPLATE.replace("IMAGE", placeholder)
    return tokenizer


def save_gemma3(folder):
    """An image's tokens attend to each other in both directions."""
    tokenizer = tokenizer_with("<boi>", boi_token="<boi>", eoi_token="<eoi>", image_token="<soft>")
    tower = tiny_config(transformers.SiglipVisionConfig, 0, image_size=32, patch_size=4)
    settings = {"vision_config": tower, "mm_tokens_per_image": 16}
    model = save_architecture(
        folder, "gemma3", tokenizer, image_token_index=tokenizer.image_token_id, **settings
    )
    images = transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    return model, transformers.Gemma3Processor(images, tokenizer, image_seq_length=16)


def save_qwen3_5(folder):
    """An image takes fewer positions than tokens, and there are recurrent layers."""
    names = {"image_token": "<pad>", "vision_start_token": "<go>", "vision_end_token": "<end>"}
    tokenizer = tokenizer_with("<go><pad><end>", **names)
    text = tiny_config(
        transformers.Qwen3_5TextConfig,
        len(tokenizer),
        rope_parameters=MROPE | {"partial_rotary_factor": 1.0},
    )
    tower = tiny_config(transformers.Qwen3_5VisionConfig, 0, patch_size=4)
    ids = {f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in names.items()}
    model = save_architecture(
        folder, "qwen3_5", tokenizer, text_config=text, vision_config=tower, **ids
    )

    class WithoutVideo(transformers.Qwen3VLProcessor):  # which would need torchvision
        def check_argument_for_proper_class(self, *_):
            pass

    images = transformers.Qwen2VLImageProcessorPil(patch_size=4, min_pixels=64, max_pixels=4096)
    images.save_pretrained(folder)
    return model, WithoutVideo(images, tokenizer)


@pytest.fixture(scope="module", params=[save_gemma3, save_qwen3_5])
def seeing(request, tmp_path_factory):
    """An `LLM`, and a function that gives `generate`'s tokens and log-probabilities."""
    folder = tmp_path_factory.mktemp("seeing")
    model, processor = request.param(folder)

    def expected(messages):
        template = processor.tokenizer.chat_template
        inputs = processor.apply_chat_template(
            messages,
            template,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        options = {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": -1}
        output = model.generate(**inputs, do_sample=False, max_new_tokens=8, **options)
        scores = [logits.log_softmax(-1).max().item() for logits in output.logits]
        return output.sequences[0].tolist(), pytest.approx(scores, abs=1e-4)

    with pytest.MonkeyPatch.context() as patch:
        if request.param is save_gemma3:
            processor.save_pretrained(folder)
        else:
            patch.setattr(Vision, "processor", processor)
        limits = Limits(images=2, image_pixels=5000)
        yield LLM(folder, limits=limits, kv_cache_bytes=1 << 22, max_batch_tokens=24), expected


def picture(seed, size=(48, 32)):
    pixels = np.random.default_rng(seed).integers(256, size=(size[1] // 8, size[0] // 8, 3))
    return Image.fromarray(pixels.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def asking(*parts):
    """A text is given as a 1-tuple, and anything else is an image."""
    return [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": x[0]}
                if type(x) is tuple
                else {"type": "image", "image": x}
                for x in parts
            ],
        }
    ]


def replies(llm, *prompts):
    return sorted(llm.complete(prompts, params=GREEDY), key=lambda reply: reply.index)


def outcome(reply):
    assert reply.error is None
    return reply.prompt_token_ids + reply.token_ids, [item.logprob for item in reply.logprobs]


def test_greedy_tokens_equal_generate(seeing):
    llm, expected = seeing
    prompts = [
        asking(picture(0), ("What is it?",)),
        asking(picture(1), ("What is it?",)),
        asking(("Compare",), picture(0), ("and",), picture(2, (32, 64)), (" please.",)),
        asking(("No image.",)),
        asking(picture(0), ("Where is it?",)),
    ]
    wanted = [expected(prompt) for prompt in prompts]
    first, other = (replies(llm, prompt)[0] for prompt in prompts[:2])
    assert (outcome(first), outcome(other), other.cached_tokens) == (*wanted[:2], 0)
    assert outcome(first)[1] != wanted[1][1]
    mixed = replies(llm, *prompts)
    assert [outcome(reply) for reply in mixed] == wanted
    assert mixed[0].cached_tokens == len(first.prompt_token_ids) - 1 > mixed[4].cached_tokens > 16
    llm.engine.runner.inner._snapshots = Snapshots(1 << 20)  # as if all had been evicted
    assert outcome(replies(llm, prompts[2])[0]) == wanted[2]


def test_other_replies_go_on_while_an_image_is_read(seeing, monkeypatch):
    llm, may_go, inputs = seeing[0], threading.Event(), ImageRunner._inputs

    def held_up(*arguments):
        assert may_go.wait(60)
        return inputs(*arguments)

    monkeypatch.setattr(ImageRunner, "_inputs", held_up)
    answers = llm.complete([asking(picture(6)), asking(("Hi",))], params=GREEDY)
    assert next(answers).index == 1
    may_go.set()
    assert [reply.finish_reason for reply in answers] == ["length"]


def test_an_image_may_be_a_file_bytes_or_a_data_url(seeing, tmp_path):
    llm, data = seeing[0], encoded(picture(5))
    (file := tmp_path / "a.png").write_bytes(data)
    url = "data:image/png;base64," + base64.b64encode(data).decode()
    openai = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    prompts = [openai, *(asking(source) for source in (picture(5), file, str(file), data))]
    answers = llm.generate(prompts, Constraint.regex("[a-z]{9}"), temperature=0)
    assert len(set(answers)) == 1 and len(answers[0]) == 9


def test_a_bad_image_fails_its_prompt_alone(seeing):
    llm, good = seeing[0], encoded(picture(0))
    cases = [
        (["https://example.invalid/a.png"], "nothing is fetched"),
        (["data:image/png;base64,%%"], "not valid base64"),
        (["absent.png"], "cannot be read"),
        ([b"%PDF-1.4"], "is not a PNG"),
        ([good[:80]], "cannot be read"),
        ([picture(0, (80, 80))], "--limit-image-pixels"),
        ([good] * 3, "--limit-images"),
        ([encoded(picture(0), "TIFF", save_all=True, append_images=[picture(1)])], "several pages"),
    ]
    *failed, fine = replies(llm, *(asking(*images) for images, _ in cases), asking(good))
    for reply, (images, message) in zip(failed, cases, strict=True):
        assert message in reply.error.message
        assert reply.error.param == f"messages[0].content[{len(images) - 1}]"
    assert fine.finish_reason == "length"


def test_a_text_cannot_pass_for_an_image(seeing):
    llm = seeing[0]
    vision = llm.engine.info.vision
    plain, forged = replies(
        llm, *(asking(picture(0), (text,)) for text in ("a", vision.placeholder))
    )
    counts = [reply.prompt_token_ids.count(vision.token_id) for reply in (plain, forged)]
    assert counts[0] == counts[1] > 0


def test_a_model_for_text_refuses_images(tiny):
    with pytest.raises(RequestError, match="only text"):
        LLM(tiny[0], kv_cache_bytes=1 << 22).generate(asking(picture(0)))


def test_an_image_is_read_as_a_viewer_shows_it():
    def shown(image, kind="PNG", **options):
        return upright_rgb(open_image(encoded(image, kind, **options)))

    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was on its side
    assert shown(picture(0), "JPEG", exif=exif).size == (32, 48)
    assert shown(Image.new("RGBA", (2, 2), (0, 0, 0, 0))).getpixel((0, 0)) == (255, 255, 255)
    assert shown(Image.new("I;16", (2, 2), 257 * 100)).getpixel((0, 0)) == (100, 100, 100)


def test_records_and_labels_come_from_images(seeing, tmp_path):
    llm, _ = seeing
    picture(1).save(path := tmp_path / "a.png")
    schema = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
    images = [path, picture(1), encoded(picture(2)), b"no image"]
    first, same, other, broken = llm.extract(images, schema | {"additionalProperties": False})
    assert first.value == same.value == {"n": first.fields[0].value}
    assert first.fields[0].probability == pytest.approx(same.fields[0].probability, abs=1e-4)
    assert first.fields[0].probability != other.fields[0].probability
    assert isinstance(broken.error, RequestError)
    first, other = llm.classify(images[1:3], ["cat", "dog"])
    assert first.probabilities != other.probabilities
