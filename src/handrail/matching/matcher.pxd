from handrail.masks.budget cimport Budget, completions_of, first_budget
from handrail.parsing.forcing cimport first_bytes, forced_text
from handrail.masks.forced_tokens cimport forced_ids
from handrail.masks.tokenization cimport Tokenization
from handrail.matching.position cimport Position
from handrail.native.buffers cimport Matrix, bitmask_to_fill
from handrail.native.callstack cimport has_small_stack
from handrail.parsing.closure cimport resolved
from handrail.parsing.stacks cimport Arena, Stack
from handrail.parsing.stepping cimport after_text
from handrail.native.tokensets cimport TokenSet, dense_copy
