from handrail.grammar.meter cimport spend
from handrail.grammar.terms cimport (
    NEVER, Alt, Captured, Lazy, Limited, Repeat, Rule, Seq, Term, Words, alt, seq,
)
