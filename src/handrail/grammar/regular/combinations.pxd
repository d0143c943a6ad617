from handrail.grammar.regular.expressions cimport Regex

cpdef Regex union(object options)
cpdef Regex intersection(object parts)
