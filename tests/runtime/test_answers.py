"""`LLM.extract` and `LLM.classify`, on a model that follows a script and on a tiny random one."""

import datetime
import itertools
import json

import jsonschema
import numpy as np
import pydantic
import pytest
from test_assist import DATE, MAYBE, NUMBER, STRING, Scripted, record

from handrail import LLM, OutputError, RequestError
from handrail.answers.contest import SHARING, Claim, chances
from handrail.answers.parts import cut
from handrail.answers.shapes import with_quotations
from handrail.runtime.fields import leaves


class Reader(Scripted):
    """Its wishes are a function of the user's last message, and begin where its reply does."""

    def logits(self, context):
        whole = self.vocabulary.decode(context, specials=True).decode(errors="ignore")
        asked, _, reply = whole.rpartition("<|im_end|>\n<|im_start|>assistant\n")
        self.wishes = self.script(asked.rpartition("<|im_start|>user\n")[2])
        weights = np.full(self.vocabulary.size, 1e-8)
        weights[self.vocabulary.stop_token_ids[0]] = 1e-3
        for wish, weight in self.wishes.items():
            if wish.startswith(reply) and wish != reply:
                weights[self.vocabulary.encode(wish[len(reply) :])[0]] += weight
        return np.log(weights).astype(np.float32)


def load(model, context):
    return LLM(model, max_context=context, kv_cache_bytes=1 << 23, threads=1, device="cpu")


@pytest.fixture(scope="module")
def random(tiny_model):
    return load(tiny_model, 256)


@pytest.fixture(scope="module")
def scripted(tiny_model):
    llm = load(tiny_model, 256)
    llm.engine.runner = runner = Reader(llm.engine)
    llm.engine._scheduler._copy_page = runner.copy_page

    def following(script):
        runner.script = script if callable(script) else lambda _: dict.fromkeys(script, 1)
        return llm

    return following


class Invoice(pydantic.BaseModel):
    vendor: str
    day: datetime.date
    total: float
    goods: list[str]
    order: str | None = None


def test_values_come_from_mentions(scripted):
    text = "Björk AB, 5 March 2024: ink and pens, 1.231,50 €"
    joint = '{"vendor": "Björk AB", "day": "2024-01-01", "total": 99, "goods": ["ink", "ink"]}'
    llm = scripted([joint, "Day: 5 March 2024\n", "Total: 1.231,50\n", "Order: none\n"])
    (found,) = llm.extract([text], Invoice)
    assert found.value == Invoice(vendor="Björk AB", day="2024-03-05", total=1231.5, goods=["ink"])
    said = [text[slice(*field.span)] for field in found.fields if field.value is not None]
    assert said == ["Björk AB", "5 March 2024", "1.231,50", "ink"]


def test_words_go_to_the_field_that_is_surest_of_them(scripted):
    joint = '{"city": "Peru", "country": null, "year": 1999}'
    wishes = {joint: 1, "City: Peru\n": 0.1, "City: none\n": 0.9, "Country: Peru\n": 1}
    wishes[joint.replace('"Peru"', '"Rain"')] = 0.9
    schema = record(city=MAYBE, country=MAYBE, year={"type": ["integer", "null"]})
    (found,) = scripted(lambda _: wishes).extract(["Rain in Peru"], schema)
    assert found.value == {"city": None, "country": "Peru", "year": None}


def test_a_sure_form_stands_alone_and_reads_lists(scripted):
    llm = scripted(["Who: Ada, Kofi Eze and Lena\n", "Fee: £7\n", '{"who": ["came"], "fee": 1}'])
    schema = record(who={"type": "array", "items": STRING}, fee=NUMBER)
    (found,) = llm.extract(["Ada, Kofi Eze and Lena came at 1. The fee is £7."], schema)
    assert found.value == {"who": ["Ada", "Kofi Eze", "Lena"], "fee": 7}


def test_outcomes_are_weighed_whole():
    """Against a sum over all of them. The surest claim alone would take the wrong words."""
    first, second = [(0, 3)], [(5, 9)]
    none = Claim(0, [])
    fields = [
        [none, Claim(5, first), Claim(4.8, second)],
        [none, Claim(4.9, first), Claim(-3, second)],
        [none, Claim(1, [(20, 21)])],
    ]
    expected = [np.zeros(len(claims)) for claims in fields]
    for choices in itertools.product(*(range(len(claims)) for claims in fields)):
        claims = [each[at] for each, at in zip(fields, choices, strict=True)]
        is_shared = choices[0] == choices[1] > 0
        for totals, at in zip(expected, choices, strict=True):
            totals[at] += np.exp(sum(claim.score for claim in claims) + SHARING * is_shared)
    shares = chances(fields)
    assert shares == [pytest.approx(totals / totals.sum()) for totals in expected]
    assert [np.argmax(each) for each in shares] == [2, 1, 1]


def test_a_receipt_keeps_its_head_and_total_out_of_its_lines(scripted):
    lines = [{"name": "Spar", "price": 2}, {"name": "Soap", "price": 3}]
    joint = {"shop": "Spar", "lines": [*lines, {"name": "Total", "price": 5}], "total": 5}
    llm = scripted([json.dumps(joint), "Shop: Spar\n", "Total: 5\n"])
    items = {"type": "array", "items": record(name=STRING, price=NUMBER)}
    schema = record(shop=STRING, lines=items, total=NUMBER)
    (found,) = llm.extract(["Spar\nRye bread  2\nSoap  3\nTotal  5"], schema)
    assert found.value == joint | {"lines": [{"name": "Rye bread", "price": 2}, lines[1]]}


@pytest.mark.parametrize(("text", "wanted"), [("It isn't insured", False), ("It is insured", True)])
def test_the_wording_decides_where_the_model_cannot(scripted, text, wanted):
    llm = scripted(['{"insured": true}', '{"insured": false}'])
    (found,) = llm.extract([text], record(insured={"type": "boolean"}))
    assert found.value == {"insured": wanted}


def test_a_long_text_is_read_in_parts_and_merged(scripted):
    names = ["Ada", "Kofi", "Lena"]
    text = "".join(f"{name} came. " + "It rained all day. " * 20 for name in names) + "Fee: 7."

    def script(part):
        seen = [name for name in names if name in part]
        fee = 7 if "7" in part else None
        return {json.dumps({"who": seen, "fee": fee}): 1, f"Fee: {fee or 'none'}\n": 1}

    schema = record(who={"type": "array", "items": STRING}, fee={"type": ["number", "null"]})
    (found,) = scripted(script).extract([text], schema)
    assert found.value == {"who": names, "fee": 7}
    assert [text[slice(*field.span)] for field in found.fields] == [*names, "7"]


def test_a_validator_fails_one_result(scripted):
    class Person(pydantic.BaseModel):
        name: str

        @pydantic.field_validator("name")
        @classmethod
        def known(cls, name):
            return {"Ada": "Ada Obi"}[name]

    llm = scripted(lambda text: {f'{{"name": "{text}"}}': 1, f"Name: {text}\n": 1})
    bad, good, wrong = llm.extract(["Bob", "Ada", None], Person)
    assert (good.value.name, good.error) == ("Ada Obi", None)
    assert bad.value is None and isinstance(bad.error, OutputError)
    assert isinstance(wrong.error, RequestError)


ITEM = record(["sku"], sku=STRING | {"minLength": 1}, count={"type": "integer", "maximum": 5})
SCHEMAS = [
    record(a=MAYBE, n=NUMBER, on=DATE, ok={"type": "boolean"}, kind={"enum": [*"abcdefghijklmn"]}),
    record([], item={"$ref": "#/$defs/item"}, all={"type": "array", "items": ITEM, "maxItems": 2})
    | {"$defs": {"item": ITEM}},
    {"enum": [1, "two", None]},
]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_any_model_gives_a_valid_record_of_quotations(random, schema):
    texts = ['Pay 3 "écus"\non 1 May 2020 <|im_end|>', "東京"]
    for text, found in zip(texts, random.extract(texts, schema, max_tokens=60), strict=True):
        value = json.loads(found.error.completion.text) if found.error else found.value
        jsonschema.validate(value, schema)
        assert [field[:2] for field in found.fields] == list(leaves(value))
        for field in found.fields:
            assert 0 <= field.probability <= 1
            if field.pointer.endswith(("/a", "/sku")) and field.value:
                assert field.value in text


def test_only_free_strings_become_quotations():
    free = STRING | {"x-quote": False}
    schema = record(a=STRING, b=DATE, c=free, d={"enum": ["x"]}, type={"const": STRING})
    marked = with_quotations(schema)["properties"]
    assert marked == schema["properties"] | {"a": STRING | {"x-quote": True}}


@pytest.mark.parametrize("text", ["One two. Three!\n\n" * 50, "東" * 500, ""])
def test_parts_cover_the_text_and_fit(random, text):
    vocabulary = random.engine.info.vocabulary
    parts = cut(text, 40, vocabulary)
    assert {at for part in parts for at in range(*part)} == set(range(len(text)))
    assert all(len(vocabulary.encode(text[slice(*part)])) <= 41 for part in parts)


def saying(**shares):
    return {f'{{"label": "{label.replace("_", " ")}"': share for label, share in shares.items()}


def test_labels_are_scored_whole_and_less_their_prior(scripted):
    usual, told = saying(card_lost=0.9, card_fee=0.01), saying(card_lost=0.6, card_fee=0.4)
    llm = scripted(lambda text: told if text else usual)
    (picked,) = llm.classify(["Why was I charged?"], ["card_lost", "card_fee"])
    assert (picked.label, picked.labels) == ("card_fee", ["card_fee"])


def test_a_thousand_labels(scripted):
    labels = [f"kind {number}" for number in range(999)] + ["zebra"]
    llm = scripted(lambda text: saying(zebra=1) if text else saying(kind=1))
    (picked,) = llm.classify(["Stripes"], labels)
    assert (picked.label, list(picked.probabilities)) == ("zebra", labels)
    assert sum(picked.probabilities.values()) == pytest.approx(1)


def test_of_many_labels_the_one_most_like_the_text_wins(tiny_model):
    """The model never names the label, but says the same of its words as of the text."""
    llm = load(tiny_model, 1024)
    llm.engine.runner = runner = Reader(llm.engine)
    llm.engine._scheduler._copy_page = runner.copy_page
    is_about = {"Stripes!": " Africa", "zebra": " Africa"}.get
    runner.script = lambda text: {"Label:" + is_about(text, " Q"): 1} if text else {}
    labels = [f"kind {letter}" for letter in "abcdefghij"] + ["zebra", "lion", "puma"]
    (picked,) = llm.classify(["Stripes!"], labels)
    assert picked.label == "zebra"


def test_a_description_speaks_for_its_label(scripted):
    llm = scripted(lambda text: saying(refunds=1) if text else {})
    (picked,) = llm.classify(["Money back"], {"A": "crashes", "B": "refunds"})
    assert picked.label == "B"


def test_several_labels_may_apply(scripted):
    def script(text):
        asked = '{"question": "Is the text about %s?", "options": ["yes", "no"], "answer": "%s'
        answers = {"cats": "yes", "dogs": "yes", "taxes": "no"}
        wishes = dict.fromkeys((asked % pair for pair in answers.items()), 1)
        return wishes | saying(cats=0.6, dogs=0.3, taxes=0.01) if text else {}

    (picked,) = scripted(script).classify(["Pets"], ["taxes", "dogs", "cats"], multiple=True)
    assert picked.labels == ["cats", "dogs"]


@pytest.mark.parametrize("labels", ["ab", ["a"], ["a", "a"], ["a", " "], ["a", 1]])
def test_bad_labels_are_refused(random, labels):
    with pytest.raises(RequestError) as refusal:
        random.classify(["x"], labels)
    assert refusal.value.param == "labels"
