"""Rewrites the table of Unicode scripts and binary properties from the `regex` package's data."""

from collections import defaultdict
from pathlib import Path

import regex
from regex._regex_core import PROPERTIES

TABLE = Path(__file__).parents[1] / "src/handrail/grammar/frontends/regex/properties.txt"
HEADER = """\
# Names, then ranges of code points. Written by scripts/unicode_table.py.
# Derived from the Unicode Character Database, copyright Unicode, Inc. (Unicode License v3).
"""
BINARY = [
    "alphabetic alpha",
    "asciihexdigit ahex",
    "dash",
    "emoji",
    "emojicomponent ecomp",
    "emojimodifier emod",
    "emojipresentation epres",
    "extendedpictographic extpict",
    "hexdigit hex",
    "ideographic ideo",
    "lowercase lower",
    "math",
    "quotationmark qmark",
    "regionalindicator ri",
    "uppercase upper",
    "whitespace wspace space",
    "xidcontinue xidc",
    "xidstart xids",
]


def main() -> None:
    scripts = defaultdict(list)
    for name, number in PROPERTIES["SCRIPT"][1].items():
        scripts[number].append(f"sc={name.lower()}")
    everything = "".join(map(chr, range(0x110000)))
    lines = []
    for names in BINARY + sorted(" ".join(names) for names in scripts.values()):
        runs = regex.finditer(rf"\p{{{names.split()[0]}}}+", everything)
        ends = [sorted({run.start(), run.end() - 1}) for run in runs]
        ranges = " ".join("-".join(f"{point:x}" for point in pair) for pair in ends)
        if ranges and "sc=unknown" not in names:
            lines.append(f"{names}: {ranges}\n")
    TABLE.write_text(HEADER + "".join(lines), "ascii")


if __name__ == "__main__":
    main()
