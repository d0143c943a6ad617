from handrail.grammar.lexemes cimport trim
from handrail.matching.budget cimport Plan, completions_of, first_plan
from handrail.matching.forcing cimport first_bytes, forced_ids, forced_text
from handrail.matching.masks cimport Tokenization, mask_of
from handrail.matching.rows cimport Rows, rows_of
from handrail.matching.closure cimport resolved
from handrail.matching.stacks cimport Arena, Stack
from handrail.matching.stepping cimport after_text
from handrail.matching.tokensets cimport TokenSet, dense_set
