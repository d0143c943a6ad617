"""The string formats of JSON Schema and OpenAPI, as regular languages built on first use.

Each is a plain expression with few states, since every state that is reached costs one scan of
the vocabulary. Where the valid strings are not regular, or validators disagree about them, a
format generates a subset, and has a superset for schemas that negate it.
"""

import string
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.regular.combinations import union
from handrail.grammar.regular.expressions import Regex, length_between, sequence, text

INTEGER_FORMATS = {"int32": (-(2**31), 2**31 - 1), "int64": (-(2**63), 2**63 - 1)}

_HEX = "[0-9A-Fa-f]"
_PERCENT = f"%{_HEX}{{2}}"

# RFC 3339
_MONTH_AND_DAY = (
    "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
)
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DATE = f"({_YEAR}-({_MONTH_AND_DAY})|([0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_ANY_DATE = f"({_DATE}|0000-({_MONTH_AND_DAY}|02-29))"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_SUBSECONDS = r"(\.[0-9]{1,12})?"
_TIME = (
    f"({_CLOCK}:[0-5][0-9]{_SUBSECONDS}([Zz]|[+-]{_CLOCK})|23:59:60{_SUBSECONDS}([Zz]|[+-]00:00))"
)
_ANY_TIME = rf"{_CLOCK}:([0-5][0-9]|60)(\.[0-9]+)?([Zz]|[+-]{_CLOCK})"
_DURATION = "P((#D|#M(#D)?|#Y(#M(#D)?)?)@?|@|#W)".replace("@", "(T(#S|#M(#S)?|#H(#M(#S)?)?))")

# RFC 3986
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = f"{_HEX}{{1,4}}"
_LAST_32_BITS = f"({_GROUP}:{_GROUP}|{_IPV4})"
_AFTER_GAP = [f"({_GROUP}:){{{count}}}{_LAST_32_BITS}" for count in range(5, -1, -1)] + [_GROUP, ""]
_IPV6 = "|".join(
    [f"({_GROUP}:){{6}}{_LAST_32_BITS}", f"::{_AFTER_GAP[0]}"]
    + [f"(({_GROUP}:){{0,{i}}}{_GROUP})?::{rest}" for i, rest in enumerate(_AFTER_GAP[1:])]
)

# RFC 3987
_UCS = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\x{e1000}-\x{efffd}" + "".join(
    rf"\x{{{plane:x}0000}}-\x{{{plane:x}fffd}}" for plane in range(1, 14)
)
_PRIVATE = r"\ue000-\uf8ff\x{f0000}-\x{ffffd}\x{100000}-\x{10fffd}"

# RFC 1123. Hyphens in the third and fourth places mark an encoded label, which is not regular.
_LABEL = "@(#{0,2}@|#(@#|-@)#{0,58}@)?".replace("@", "[A-Za-z0-9]").replace("#", "[A-Za-z0-9-]")
_DOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_ANY_LABEL = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"

_POINTER = "(/([^/~]|~[01])*)*"


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _uri(reference: bool, wide: str = "", private: str = "") -> str:
    plain = r"A-Za-z0-9._~!$&'()*+,;=\-"

    def char(more: str) -> str:
        return f"([{plain}{wide}{more}]|{_PERCENT})"

    host = rf"(\[({_IPV6}|[Vv]{_HEX}+\.[{plain}:]+)\]|{char('')}*)"
    path = f"{char(':@/')}*"
    rooted = f"//({char(':')}*@)?{host}(:[0-9]*)?(/{path})?|/({char(':@')}{path})?"
    start = f"[A-Za-z][A-Za-z0-9+.-]*:({rooted}|{char(':@')}{path})?"
    if reference:
        start = f"({start}|{rooted}|{char('@')}+(/{path})?)?"
    return rf"{start}(\?{char(':@/?' + private)}*)?(#{char(':@/?')}*)?"


def _uri_template(operators: str, more: str) -> str:
    """RFC 6570."""
    letter = f"([A-Za-z0-9_]|{_PERCENT})"
    variable = rf"{letter}(\.?{letter})*(:[1-9][0-9]{{0,3}}|\*)?"
    literal = rf"[!#$&(-;=?-\[\]_a-z~{more}{_UCS}{_PRIVATE}]|{_PERCENT}"
    return rf"({literal}|\{{[{operators}]?{variable}(,{variable})*\}})*"


def _hostname() -> Regex:
    return length_between(parse_regex(_DOMAIN), 0, 253)


def _idn_hostname() -> Regex:
    """Labels of letters that need no context, so short that their encoding fits in 63 bytes."""
    labels = [parse_regex(_LABEL)]
    for letters, longest in (
        ("[a-z0-9à-öø-ÿāăąćčďđēėęěğīįıłńňōőœřśşšťūůűźżžșț]", 20),
        ("[0-9ά-ώа-џ]", 20),
        ("[a-z0-9ぁ-ゖァ-ヺー一-龥가-힣]", 11),
    ):
        labels.append(length_between(parse_regex(f"{letters}(-?{letters})*"), 0, longest))
    label, dot = union(labels), text(".")
    three = [label, dot, label, dot, label]
    endings = [sequence(three[:1]), sequence(three[:3]), sequence(three)]
    return union([_hostname(), *endings, sequence([*three, parse_regex(r"\.[a-z]{2,20}")])])


def _email(domain: Regex, wide: str = "", longest_local: int = 64) -> Regex:
    """RFC 5321."""
    atom = rf"[A-Za-z0-9!#$%&'*+/=?^_`{{|}}~\-{wide}]+"
    local = parse_regex(rf'{atom}(\.{atom})*|"([ !#-\[\]-~]|\\[!-~])+"')
    address = parse_regex(rf"\[({_IPV4}|IPv6:({_IPV6}))\]")
    mailbox = [length_between(local, 0, longest_local), text("@"), union([domain, address])]
    return length_between(sequence(mailbox), 0, 254)


def _ascii_email() -> Regex:
    return _email(parse_regex(_DOMAIN))


def _idn_email() -> Regex:
    """RFC 6531 counts the local part in bytes, and these letters take up to three."""
    return union(
        [_ascii_email(), _email(_idn_hostname(), "À-ÖØ-öø-ſΆΈ-ΊΣ-ώЀ-џぁ-ゖァ-ヺ一-龥가-힣", 21)]
    )


def _safe_regex() -> str:
    """Patterns that ECMA-262, Python and Rust all accept."""
    escape = r"\\[dDwWsStnr^$\\.*+?()\[\]{}|/]"
    alphabets = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
    ranges = "|".join(f"{low}-[{low}-{letters[-1]}]" for letters in alphabets for low in letters)
    member = rf"([^\x00-\x1f\\\[\]^&~|\-]|[&~|][^\x00-\x1f\\\[\]^&~|\-]|{ranges}|{escape}|\\-)"
    bracketed = rf"\[\^?(-?{member}({member}|\^)*[&~|]?-?|[&~|-])\]"
    ordered = [f"{n},([{n}-9]|[1-9][0-9])" for n in range(10)]
    ordered += [f"{n}[0-9],[{n + 1}-9][0-9]" for n in range(1, 9)]
    counts = f"[1-9]?[0-9](,([1-9][0-9]{{2}})?)?|{'|'.join(ordered)}"
    quantifier = rf"(([*+?]|\{{({counts})\}})\??)?"
    simple = rf"[^\x00-\x1f^$\\.*+?()\[\]{{}}|]|\.|{escape}|{bracketed}"
    pattern = rf"([|^$]|\\b|({simple}){quantifier})*"
    for _ in range(3):
        pattern = rf"([|^$]|\\b|({simple}|\((\?:)?{pattern}\)){quantifier})*"
    return pattern


class _Format(NamedTuple):
    generated: str | Callable[[], Regex | str]
    superset: str | Callable[[], str] = ""
    narrowing: str = ""


_TIME_NARROWING = "at most 12 digits after the seconds, and a leap second only in UTC"
_FORMATS = {
    "date": _Format(_DATE, _ANY_DATE),  # only the year 0000 is left out, which is worth no note
    "time": _Format(_TIME, _ANY_TIME, _TIME_NARROWING),
    "date-time": _Format(f"{_DATE}[Tt]{_TIME}", f"{_ANY_DATE}[Tt ]{_ANY_TIME}", _TIME_NARROWING),
    "duration": _Format(
        _DURATION.replace("#", "[0-9]{1,9}"),
        "(?i)[+-]?P[-+0-9.,YMWDTHS]+",
        "at most 9 digits for each unit",
    ),
    "email": _Format(_ascii_email, "(?s).*@.*", "no domain label that begins like xn--"),
    "idn-email": _Format(_idn_email, "(?s).*@.*", "short names in common scripts"),
    "hostname": _Format(
        _hostname, rf"{_ANY_LABEL}(\.{_ANY_LABEL})*\.?", "no label that begins like xn--"
    ),
    "idn-hostname": _Format(
        _idn_hostname, r"[-.A-Za-z0-9\x80-\x{10ffff}]+", "short labels in common scripts"
    ),
    "ipv4": _Format(_IPV4),
    "ipv6": _Format(_IPV6),
    "uuid": _Format(_uuid()),
    "uri": _Format(lambda: _uri(False)),
    "uri-reference": _Format(lambda: _uri(True)),
    "iri": _Format(lambda: _uri(False, _UCS, _PRIVATE)),
    "iri-reference": _Format(lambda: _uri(True, _UCS, _PRIVATE)),
    "uri-template": _Format(
        lambda: _uri_template("+#./;?&", ""),
        lambda: _uri_template("+#./;?&=,!@|", r"'\x7f-\x{10ffff}"),
        "no apostrophe or reserved operator",
    ),
    "json-pointer": _Format(_POINTER),
    "relative-json-pointer": _Format(
        f"(0|[1-9][0-9]{{0,8}})(#|{_POINTER})",
        f"(0|[1-9][0-9]*)([+-][0-9]+)?(#|{_POINTER})",
        "at most 9 digits, and no index adjustment",
    ),
    "regex": _Format(_safe_regex, "(?s).*", "a portable subset, with groups three deep"),
    "byte": _Format("(@{4})*(@{2}==|@{3}=)?".replace("@", "[A-Za-z0-9+/]")),
    # pydantic's
    **{f"uuid{version}": _Format(_uuid(version, "[89ABab]")) for version in "1345678"},
    "ipvanyaddress": _Format(f"{_IPV4}|{_IPV6}"),
}


def format_regex(name: str) -> Regex | None:
    """The strings that are generated for a format, all valid. None if the format is unknown."""
    return _built(_FORMATS[name].generated) if name in _FORMATS else None


def format_superset(name: str) -> Regex | None:
    """A language that holds every valid string: what a negated format must stay out of."""
    if name not in _FORMATS:
        return None
    return _built(_FORMATS[name].superset or _FORMATS[name].generated)


def format_narrowing(name: str) -> str:
    """How the generated strings fall short of the valid ones, or "" if they do not."""
    return _FORMATS[name].narrowing if name in _FORMATS else ""


@cache
def _built(source: str | Callable[[], Regex | str]) -> Regex:
    built = source if isinstance(source, str) else source()
    return parse_regex(built) if isinstance(built, str) else built
