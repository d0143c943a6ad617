import pickle
import random
import weakref

import numpy as np
import pytest

from handrail.errors import VocabularyError
from handrail.vocabulary import Vocabulary

BYTES = [bytes([byte]) for byte in range(256)]


def toy(**options):
    options = {"special_tokens": {"<eos>": 4}, "stop_token_ids": [4]} | options
    return Vocabulary([b"a", b"b", b"ab", b"bc", b"<eos>", None], **options)


def test_special_and_padding_ids_have_no_bytes():
    vocabulary = toy(size=8)
    assert vocabulary.tokens == [b"a", b"b", b"ab", b"bc", b"", b"", b"", b""]
    assert vocabulary.special_names == {4: "<eos>"}
    assert vocabulary.decode([2, 4, 7]) == b"ab"
    assert vocabulary.decode(np.array([2, 4, 7]), specials=True) == b"ab<eos>"
    assert [vocabulary.token_id(text) for text in ("<eos>", "ab", "abc", "")] == [4, 2, None, None]


def test_a_narrower_model_keeps_its_stop_token_and_is_never_fed_an_id_it_lacks():
    vocabulary = toy(size=2, encode=lambda text: [2])
    assert (vocabulary.size, vocabulary.stop_token_ids) == (6, (4,))
    assert vocabulary.encode("ab") == [0, 1]


def test_encoding_backs_up_where_the_longest_token_leads_nowhere():
    assert toy().encode("ababc") == [2, 0, 3]
    with pytest.raises(VocabularyError, match="0x7a at offset 2"):
        toy().encode("abz")
    with pytest.raises(VocabularyError, match="surrogate"):
        toy().encode("\ud800")


@pytest.mark.parametrize("ids", [[], [-1], [6], [True], ["4"], [4.0], None])
def test_bad_stop_ids_are_refused(ids):
    with pytest.raises(VocabularyError, match="stop"):
        toy(stop_token_ids=ids)


@pytest.mark.parametrize("ids", [4, {4}, [4, 4], np.array([4]), np.int64(4)])
def test_stop_ids_come_in_many_forms(ids):
    assert toy(stop_token_ids=ids).stop_token_ids == (4,)


def test_other_bad_arguments_are_refused():
    with pytest.raises(VocabularyError, match="token 1 must be bytes"):
        Vocabulary([b"a", "b"], stop_token_ids=[0])
    with pytest.raises(VocabularyError, match="no ordinary token"):
        Vocabulary([None], stop_token_ids=[0])
    for size in 0, 10**12, "8":
        with pytest.raises(VocabularyError, match="size"):
            toy(size=size)
    for token_id in -1, 6:
        with pytest.raises(VocabularyError, match="not in 0 to 5"):
            toy().decode([token_id])


def test_it_pickles_and_is_a_weak_key():
    vocabulary = toy()
    assert weakref.WeakKeyDictionary({vocabulary: 1})[vocabulary] == 1
    assert pickle.loads(pickle.dumps(vocabulary)).encode("ab") == [2]


def test_all_bytes_spell_everything():
    assert Vocabulary(BYTES, stop_token_ids=[0]).unspellable == ()


@pytest.mark.parametrize("seed", range(6))
def test_unspellable_agrees_with_trying_each_code_point(seed):
    rng = random.Random(seed)
    points = [rng.randrange(top) for top in (0x80, 0x800, 0xD800, 0x110000) for _ in range(150)]
    forms = {point: chr(point).encode() for point in points if not 0xD800 <= point < 0xE000}
    tokens = rng.sample(BYTES, [40, 200, 250][seed % 3])
    for form in rng.sample(sorted(forms.values()), 200):
        cut = rng.randrange(len(form))
        tokens += rng.choice([[form], [form[:cut], form[cut:]], [form[cut:]]])

    def spellable(data):
        ends = range(1, len(data) + 1)
        return not data or any(data[:end] in tokens and spellable(data[end:]) for end in ends)

    ranges = Vocabulary(tokens, stop_token_ids=[0]).unspellable
    for point, form in forms.items():
        assert any(low <= point <= high for low, high in ranges) != spellable(form), hex(point)
