"""Random terms with finite languages, against those languages written out as sets."""

import itertools
import json
import random

import pytest
from engine_tools import allowed, random_tokens, small_vocabulary, term_matcher

from handrail import BudgetError
from handrail.grammar import terms
from handrail.grammar.regular import combinations, expressions, languages

LETTERS = 'abé"'
PAIRS = ["".join(p) for n in (2, 3) for p in itertools.product(LETTERS + ",", repeat=n)]
VOCABULARY = small_vocabulary(*PAIRS, '\\"', 'a",a"', 'a",b"', "a,a,", "a,b,a")
UNIVERSE = {"".join(p) for n in range(4) for p in itertools.product(LETTERS, repeat=n)}


def random_regex(rng, depth):
    """A regex, and those of its members that are in the universe."""
    kind = rng.choice("ccssuirnb" if depth else "c")
    if kind == "c":
        letters = rng.sample(LETTERS, rng.randint(1, 3))
        return expressions.chars([(ord(c), ord(c)) for c in letters]), set(letters)
    (a, of_a), (b, of_b) = random_regex(rng, depth - 1), random_regex(rng, depth - 1)
    low, high = rng.choice([(0, 1), (0, -1), (1, -1), (2, 3), (1, 2), (2, 2)])
    if kind == "s":
        return expressions.concat(a, b), {x + y for x in of_a for y in of_b} & UNIVERSE
    if kind == "u":
        return combinations.union([a, b]), of_a | of_b
    if kind == "i":
        return combinations.intersection([a, b]), of_a & of_b
    if kind == "n":
        return expressions.complement(a), UNIVERSE - of_a
    if kind == "b":
        fitting = {x for x in of_a if low <= len(x) <= (3 if high < 0 else high)}
        return expressions.length_between(a, low, high), fitting
    members, level = set(), {""}
    for count in range(4 + low if high < 0 else high + 1):
        members |= level if count >= low else set()
        level = {x + y for x in level for y in of_a} & UNIVERSE
    return expressions.repeat(a, low, high), members


def finite_regex(rng):
    regex, members = random_regex(rng, 3)
    letter = expressions.chars([(ord(c), ord(c)) for c in LETTERS])
    return combinations.intersection([regex, expressions.repeat(letter, 0, 3)]), members


def spelled(text):
    return json.dumps(text, ensure_ascii=False)[1:].encode()


def fresh_list(regex, members, taken, left, quoted):
    """Up to `left` different members, each followed by a comma."""
    spell = spelled if quoted else str.encode
    if left == 0:
        return terms.EMPTY, {b""}

    def then(word):
        more = sorted([*taken, word]) if word is not None else taken
        return terms.seq(terms.literal(","), fresh_list(regex, set(), more, left - 1, quoted)[0])

    first = terms.distinct(regex, terms.JSON_KEY if quoted else terms.RAW, taken, then)
    words = {spell(member) for member in members} - set(taken)
    lists = (p for n in range(left + 1) for p in itertools.permutations(words, n))
    return terms.alt([terms.EMPTY, first]), {b"".join(w + b"," for w in p) for p in lists}


def random_term(rng, depth):
    kind = rng.choice("ssaar=wtu" if depth else "llxxkd")
    if kind == "l":
        words = {"".join(rng.choices(LETTERS, k=rng.randint(0, 3))) for _ in range(3)}
        return terms.choice(words), {word.encode() for word in words}
    if kind in "xkd":
        regex, members = finite_regex(rng)
        if kind == "x":
            return terms.lexeme(regex), {member.encode() for member in members}
        if kind == "k":
            return terms.lexeme(regex, terms.JSON_KEY), {spelled(member) for member in members}
        quoted = rng.random() < 0.5
        members -= {""}
        regex = expressions.length_between(regex, 1, -1)
        taken = sorted((spelled if quoted else str.encode)(m) for m in sorted(members)[::3])
        return fresh_list(regex, members, taken, 2, quoted)
    (a, of_a), (b, of_b) = random_term(rng, depth - 1), random_term(rng, depth - 1)
    if len(of_a) * max(len(of_a), len(of_b)) > 5000:
        return a, of_a
    if kind == "s":
        return terms.seq(a, b), {x + y for x in of_a for y in of_b}
    if kind == "a":
        return terms.alt([a, b]), of_a | of_b
    if kind == "r":
        return terms.repeated(a, 0, 2), {x + y for x in of_a | {b""} for y in of_a | {b""}}
    if kind == "=":
        return terms.recorded(a, terms.literal), {x + x for x in of_a}
    if kind == "w" and of_a and of_b:
        tails = {b"a": a, b"ab": b}
        return terms.words([b"a", b"ab"], tails.get), {b"a" + x for x in of_a} | {
            b"ab" + y for y in of_b
        }
    return (terms.Rule("r", a) if of_a and kind == "u" else terms.captured("c", a)), of_a


@pytest.mark.parametrize("seed", range(4))
def test_questions_about_a_regex(seed):
    rng = random.Random(seed)
    for _ in range(150):
        regex, members = finite_regex(rng)
        assert languages.is_empty(regex) == (not members)
        assert languages.members(regex, 1000) == sorted(members)
        assert languages.count(regex, 5) == min(len(members), 5)
        if members:
            shortest = languages.shortest(regex)
            assert shortest in members
            assert len(shortest) == min(map(len, members))


@pytest.mark.parametrize("seed", range(8))
def test_masks_allow_exactly_the_prefixes(seed):
    rng = random.Random(seed)
    for _ in range(60):
        term, language = random_term(rng, rng.randint(0, 2))
        assert (term is terms.NEVER) == (not language)
        if not language:
            continue
        prefixes = {text[:end] for text in language for end in range(len(text) + 1)}
        matcher = term_matcher(term, VOCABULARY)
        for _ in range(3):
            matcher.reset()
            text = b""
            while not matcher.is_terminated:
                tokens = enumerate(VOCABULARY.tokens)
                expected = {token for token, piece in tokens if piece and text + piece in prefixes}
                expected |= set(VOCABULARY.stop_token_ids) if text in language else set()
                assert allowed(matcher, VOCABULARY) == expected
                assert {
                    t for t in range(len(PAIRS) + 5) if matcher.validate_tokens([t])
                } <= expected
                assert text + matcher.completion() in language
                following = bytes(b for b in range(256) if text + bytes([b]) in prefixes)
                assert matcher.next_bytes() == following
                forced = text + matcher.forced_bytes()
                assert all(x.startswith(forced) for x in language if x.startswith(text))
                assert forced.startswith(text + VOCABULARY.decode(matcher.forced_tokens()))
                token = rng.choice(sorted(expected))
                assert matcher.accept_token(token)
                text += VOCABULARY.tokens[token]


@pytest.mark.parametrize("seed", range(4))
def test_walks_end_within_their_budget(seed):
    rng = random.Random(seed)
    for _ in range(60):
        term, language = random_term(rng, 2)
        if not language:
            continue
        with pytest.raises(BudgetError) as refusal:
            term_matcher(term, VOCABULARY, token_budget=0)
        budget = refusal.value.sufficient + rng.randint(0, 2)
        matcher = term_matcher(term, VOCABULARY, token_budget=budget)
        for _ in random_tokens(matcher, VOCABULARY, rng, budget):
            pass
        assert matcher.is_terminated
