from handrail.grammar.regular.derivatives cimport derive
from handrail.grammar.regular.expressions cimport BOUNDED, NOTHING, Edges, Regex
from handrail.grammar.regular.lexemes cimport BOUNDARY, GREEDY, JSON_STRING, State
from handrail.grammar.terms cimport Tokens, Words, first_with
from handrail.parsing.stacks cimport Stack

cdef unsigned long long ANY_START, QUOTING
cdef unsigned long long START[256]

cdef unsigned long long state_starts(State state) except? 0
cdef unsigned long long word_starts(list words, int low, int high, int depth) noexcept
cdef unsigned long long head_starts(Stack head) except? 0
