import base64
import datetime
import ipaddress
import random
import re
import warnings

import idna
import jsonschema_rs
import pytest
from walks import random_member

from handrail.grammar.frontends.schema.formats import (
    format_narrowing,
    format_regex,
    format_superset,
)
from handrail.grammar.regular.languages import matches

USUAL = {
    "date": ["2024-02-29", "2000-02-29", "0001-01-01", "1999-12-31"],
    "time": ["23:59:60Z", "08:30:06.283185+05:30", "00:00:00z"],
    "date-time": ["1963-06-19T08:30:06.283185Z", "1990-12-31t15:59:59-08:00"],
    "duration": ["P4DT12H30M5S", "PT36H", "P1Y2M", "P2W", "PT0S"],
    "email": ["joe.o'neil+tag@mail.example.co.uk", '"a b"@c.d', "a@[127.0.0.1]", "a@[IPv6:::1]"],
    "idn-email": ["실례@실례.테스트", "josé@bücher.example", "a" * 64 + "@example.com"],
    "hostname": ["www.example.com", "a", "1host", "a--b.my-site--preview.app", "a" * 63],
    "idn-hostname": ["bücher.example", "例え.テスト", "пример.рф", "a.b.c.d.e"],
    "ipv4": ["192.168.0.1", "0.0.0.0", "255.255.255.255"],
    "ipv6": ["::", "::1", "1:2:3:4:5:6:7:8", "1:2:3:4:5:6:7::", "::ffff:1.2.3.4", "fe80::a:B"],
    "uuid": ["2EB8AA08-aa98-11EA-B4AA-73B441D16380"],
    "uri": ["https://u:p@a.b:80/c%20d?e=f&g#h", "urn:a:b", "ldap://[::7]/c", "file:///etc"],
    "uri-reference": ["", "#a", "//a/b", "../a:b?c", "http://a"],
    "iri": ["http://ƒøø.ßår/?∂é=πîx#πîüx"],
    "iri-reference": ["âππ", "#ƒrägmênt", "//ƒøø.ßår/😀"],
    "uri-template": ["http://example.com/dictionary/{term:1}/{+a.b,c*}{?q}"],
    "json-pointer": ["", "/", "/a~0b/~1/0/ é"],
    "relative-json-pointer": ["0", "1/a/0", "120#"],
    "regex": [r"^[a-zA-Z0-9_.+-]{3,16}@(?:[^\s/]+\.)+(com|org)$", r"\d{10,20}?[!@#$%^&*]", ""],
    "byte": ["", "SGVsbG8=", "SGVsbA==", "ab+/"],
}


def validator(name):
    if name == "byte":
        return lambda text: len(text) % 4 == 0 and succeeds(base64.b64decode, text, validate=True)
    return jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid


def succeeds(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (ValueError, re.error):
        return False
    return True


SECOND_ORACLES = {
    "date": datetime.date.fromisoformat,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "idn-hostname": lambda text: idna.encode(text, uts46=True),
    "regex": re.compile,
}


@pytest.mark.parametrize("name", USUAL)
def test_what_is_generated_is_valid(name):
    rng, is_valid = random.Random(0), validator(name)
    for index in range(300):
        text = random_member(format_regex(name), rng, *((0.2, 40) if index % 10 else (0, 300)))
        assert is_valid(text), text
        assert matches(format_superset(name), text), text
        with warnings.catch_warnings(action="error"):
            assert succeeds(SECOND_ORACLES.get(name, str), text), text


@pytest.mark.parametrize("name", USUAL)
def test_near_misses_are_judged_as_a_validator_does(name):
    rng, is_valid = random.Random(0), validator(name)
    generated, superset = format_regex(name), format_superset(name)
    assert [text for text in USUAL[name] if not matches(generated, text)] == []
    # Every schema with a date would have a note, were there one for the year 0000.
    assert (generated is not superset) == (bool(format_narrowing(name)) or name == "date")
    for _ in range(1500):
        text = rng.choice(USUAL[name])
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(text))
            inserted = rng.choice(["", *"01239afzTé -.:/@%~#[]{}\\\n"])
            text = text[:at] + inserted + text[at + rng.randint(0, 1) :]
        if matches(generated, text):
            assert is_valid(text), text
        elif not matches(superset, text):
            assert not is_valid(text), text


def test_the_calendar_is_real():
    date = format_regex("date")
    for year in range(1, 2500):
        assert matches(date, f"{year:04}-02-29") == succeeds(datetime.date, year, 2, 29)
    for month in range(14):
        for day in range(33):
            expected = succeeds(datetime.date, 2023, month, day)
            assert matches(date, f"2023-{month:02}-{day:02}") == expected
    assert matches(format_superset("date"), "0000-02-29") and not matches(date, "0000-01-01")


def test_an_unknown_format_is_none():
    assert format_regex("color") is None and format_superset("color") is None
