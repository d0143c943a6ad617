import itertools
import pickle
import random
import re
import subprocess
import sys

import pytest
import regex as oracle

from handrail.grammar.frontends.regex import RegexError, parse_ecma, parse_regex
from handrail.grammar.regular.languages import edges, is_empty, matches, pattern_of

TEXTS = ["".join(x) for size in range(5) for x in itertools.product("ab \n", repeat=size)]
ATOMS = ["a", "b", "A", " ", r"\n", ".", "[ab]", "[^a]", r"\w", r"\W", r"\s", r"[\S ]", "ab", ""]
ANCHORS = ["^", "$", r"\b", r"\B", r"\A", "(?m:^)", "(?m:$)", "(?<=a)", "(?<!b)", "(?<=a |bb)"]
COUNTS = ["*", "+", "?", "{2}", "{1,2}", "{2,}", "{0}", "*?", "{3,4}?"]


def random_pattern(rng, depth):
    kind = rng.randrange(10 if depth else 3)
    if kind < 3:
        return rng.choice(ANCHORS if kind == 2 else ATOMS)
    a = random_pattern(rng, depth - 1)
    if kind < 6:
        return a + random_pattern(rng, depth - 1)
    if kind == 6:
        return f"({a}|{random_pattern(rng, depth - 1)})"
    if kind == 7:
        return f"(?{rng.choice(['=', '!', 'i:', 's:'])}{a})"
    return f"(?:{a}){rng.choice(COUNTS)}"


@pytest.mark.parametrize("seed", range(4))
def test_random_patterns_agree_with_re(seed):
    rng = random.Random(seed)
    for _ in range(150):
        pattern = random_pattern(rng, 4)
        # Unlike Rust and ECMA-262, `re` lets $ match before a last newline, and \B fail on "".
        same = re.sub(r"(?<!m:)\$", r"\\Z", pattern).replace(r"\B", r"(?!\b)")
        expected = re.compile(same)
        full, found = parse_regex(pattern, "a"), parse_ecma(pattern)
        for text in TEXTS:
            assert matches(full, text) == bool(expected.fullmatch(text)), (pattern, text)
            assert matches(found, text) == bool(expected.search(text)), (pattern, text)


@pytest.mark.parametrize(
    "pattern",
    [
        r"((?!a)[ab ]{1,3}(?<!b)\n?){1,2}",
        r"(?=b)(a*b|b?a ?)(?<=a)",
        r"(?=.{2,3}$)(?=[ab\n]{0,4}$)(\w+\W?){1,2}",
        r"(?!.*  )(?!b)a?.{1,3}(?<! )",
        r"(?!b)a.{0,2}b(?<!ab)",
        r"(?:(?!.{0,2}b)\w+\s?|(?<=a) |b){2,3}",
        r"(?:(?!\bab\b)\w{1,2}|\w\s|\W){2,3}",
    ],
)
def test_rewritten_assertions_keep_their_meaning(pattern):
    expected = re.compile(pattern.replace("$", r"\Z"))
    full, anchored = parse_regex(pattern), parse_ecma(f"^(?:{pattern})$")
    for text in [*TEXTS, *(text + "a" for text in TEXTS[-256:])]:
        assert matches(full, text) == matches(anchored, text) == bool(expected.fullmatch(text)), (
            text
        )


def characters(regex):
    return {code for low, high, _ in edges(regex) for code in range(low, min(high + 1, 0x3400))}


@pytest.mark.parametrize(
    "pattern",
    [r"\d", r"\w", r"[^\W\d]", r"(?a)\w", r"(?i)[j-t]", "(?i)[^k]", "(?i)[α-ω]", "(?ai)[^é-üs]"],
)
def test_classes_agree_with_re(pattern):
    expected = re.compile(pattern)
    assert characters(parse_regex(pattern)) == {
        code for code in range(0x3400) if expected.fullmatch(chr(code))
    }


@pytest.mark.parametrize(
    "pattern",
    [r"\s", r"\p{Greek}", r"\P{sc=Cyrl}", r"\p{Emoji}", r"\p{Alphabetic}", r"\p{Zs}", r"\p{Cc}"],
)
def test_properties_agree_with_the_regex_package(pattern):
    expected = oracle.compile(pattern)
    assert characters(parse_regex(pattern)) == {
        code for code in range(0x3400) if expected.fullmatch(chr(code))
    }


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        (r"\pL\p{Lu}\p{^N}\p{Han}", ["éÉ-語"], ["éé-語", "éÉ1語", "éÉ-あ"]),
        (r"[[:alpha:][:^ascii:]]+", ["aé"], ["1"]),
        (r"[a-z&&[^aeiou]][\w--\d][a-c~~b-d]", ["b_a", "zéd"], ["a_a", "b1a", "b_b"]),
        (r"[]a][^]][[][+--][a-][\w-.]", ["]x[,--"], ["]][,--"]),
        (r"\[[^[\]]*\]", ["[ab]"], ["[a[]"]),
        (r"(?x) a \  b+ # why" + "\n [ ]", ["a bb "], ["abb"]),
        (r"(?P<a>x)(?<b>y)(?#z)a(?i)b(?-i:c)", ["xyaBc"], ["xyABc", "xyabC"]),
        (r"\x41\u00e9\U0001F600\u{1F600}\x{42}\N{BULLET}\0\101\e", ["Aé😀😀B•\0A\x1b"], []),
        (r"a{,2}b{,}c{x}d{}", ["aabc{x}d{}", "c{x}d{}"], ["aaac{x}d{}"]),
        (r"a{2}{3}", ["a" * 6], ["aa"]),
        (r"a*+[ab]c{1,2}+c", ["aabccc"], ["aaccc", "bcc"]),
        (r"(?-u:\w)\w", ["aé"], ["éa"]),
        (r".*\bé\b.*", ["a é"], ["aé"]),
        (r".*(?<=^a+|\bb)c", ["aac", "a bc"], ["bac", "abc"]),
        (r"((?!ab).)*", ["ba", ""], ["bab"]),
        (r"(\b|a){1000}", ["aaa"], ["", "b"]),
    ],
)
def test_python_and_rust_syntax(pattern, accepted, rejected):
    regex = parse_regex(pattern)
    assert [x for x in accepted + rejected if matches(regex, x)] == accepted


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        (r"^\d\w$", ["1a"], ["١a", "1é", "1a\n"]),
        (r"^\s$", ["\ufeff", "\xa0", "\u2028"], ["\x85", "\x1c"]),
        (r"^.$", ["😀"], ["\r", "\n", "\u2028"]),
        (r"^[\uD83D\uDE00-\uD83D\uDE4F]\uD83D\uDC32$", ["😀🐲"], ["a🐲"]),
        (r"^\cJ\-\_\a[\b]a{,2}]}$", ["\n-_\a\baa]}"], ["\n-_a\ba{,2}]}"]),
        (r"^\Qa.(\E+\h[\h-]\H\Q$", ["a.((\t-x$"], ["ab( -x$", "a.(h-x$", "a.(a.( -x$"]),
        (r"^[^]$|[]", ["\n"], ["", "ab"]),
        (r"^[a&&b][[]$", ["&["], []),
        (r"\Aa\z", ["a"], ["Aaz"]),
        (r"^(?=^.{3}$)(?!^0+$)\d+$", ["010"], ["000", "10"]),
        (r"(^|/)x", ["x", "a/xy"], ["ax"]),
    ],
)
def test_ecma_syntax(pattern, accepted, rejected):
    regex = parse_ecma(pattern)
    assert [x for x in accepted + rejected if matches(regex, x)] == accepted


def test_anchors_leave_no_trace():
    assert parse_ecma("^[a-z]+$") is parse_regex("[a-z]+") is parse_regex("^[a-z]+$")
    assert parse_ecma("(^up$)|^down$") is parse_regex("up|down")
    assert pattern_of(parse_ecma("^a")) == r"a[\s\S]*"
    assert is_empty(parse_regex("a^b")) and is_empty(parse_regex("\ud800"))


@pytest.mark.parametrize(
    ("pattern", "position", "reason"),
    [
        ("ab(c", 2, "never closed"),
        ("ab)", 2, "closes no group"),
        ("a[bc", 1, "never closed"),
        ("a[b-", 1, "never closed"),
        ("a|*", 2, "nothing to repeat"),
        ("k{4,2}", 1, "minimum above"),
        ("k{" + "9" * 5000 + "}", 1, "at most"),
        ("[z-a]", 1, "ends before"),
        ("a\\", 1, "backslash"),
        (r"a\q", 1, "not a valid escape"),
        (r"\x4", 0, "not a valid escape"),
        (r"\u{110000}", 0, "past U"),
        (r"\N{NO SUCH}", 0, "name"),
        (r"\p{Klingon}", 0, "Klingon"),
        (r"(a)\1", 3, "backreferences"),
        (r"(?P<a>a)(?P=a)", 8, "backreferences"),
        (r"(?<a>a)\k<a>", 7, "backreferences"),
        ("(?>a)", 0, "atomic"),
        ("(ab)++", 4, "possessive"),
        ("(a)(?1)", 3, "recursive"),
        ("(?L)a", 0, "flag"),
        ("(?<=a(?=b))b", 0, "lookbehind"),
        ("(" * 3000 + ")" * 3000, 256, "nested too deeply"),
        (r"a\b" * 500, 0, "too many"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_give_the_position(pattern, position, reason):
    with pytest.raises(RegexError, match=reason) as caught:
        parse_regex(pattern)
    assert pickle.loads(pickle.dumps(caught.value)).position == position


def test_any_text_parses_or_is_refused():
    rng = random.Random(0)
    pieces = [*"()[]{}|\\^$*+?-&~:,.<=!#0127abpuxNiPk é\ud800", "(?", "(?x)", "[:alpha:]"]
    refused = 0
    for _ in range(10_000):
        pattern = "".join(rng.choices(pieces, k=rng.randint(1, 8)))
        try:
            matches(rng.choice([parse_regex, parse_ecma])(pattern), "ab")
        except RegexError as error:
            refused += 1
            assert 0 <= error.position < len(pattern)
    assert 1000 < refused < 9000


def test_ascii_patterns_load_no_unicode_table():
    script = r"""
from handrail.grammar.frontends.regex import charsets, parse_ecma, parse_regex
parse_regex(r"(?i)[a-z]+\s[^,]"), parse_ecma(r"\d\w\b")
assert not any(x.cache_info().misses for x in vars(charsets).values() if hasattr(x, "cache_info"))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("pattern", ["[[:alpha:]]+", r"a\R", r"\Ka", r"\i\c*", "a{1, 3}", r"[\Q]"])
def test_a_schema_pattern_of_another_dialect_is_not_misread(pattern):
    with pytest.raises(RegexError, match=r"POSIX|not a valid escape|spaces"):
        parse_ecma(pattern)
