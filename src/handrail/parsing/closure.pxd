from handrail.grammar.deferred cimport Deferred
from handrail.grammar.regular.lexemes cimport GREEDY, State
from handrail.grammar.meter cimport spend
from handrail.native.table cimport untrack
from handrail.grammar.terms cimport (
    NEVER, Alt, Captured, Distinct, Lazy, Lexeme, Limited, Recorded, Repeat, Rule, Seq, Term,
    Tokens, Words,
)
from handrail.native.tokensets cimport Ints
from handrail.parsing.parts cimport Part, part_of
from handrail.parsing.starts cimport ANY_START, START
from handrail.parsing.stacks cimport Arena, Countdown, Recording, Stack

cpdef Stack resolved(Arena arena, Stack stack)
cdef tuple close(Arena arena, Stack stack)
cdef Stack settled(Arena arena, Stack stack)
cdef tuple heads_for(Arena arena, Stack stack, unsigned char byte)
