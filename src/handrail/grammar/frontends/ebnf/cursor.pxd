cimport cython
from handrail.grammar.meter cimport spend
from handrail.grammar.cfg.nodes cimport Named, Node, loop

@cython.final
cdef class Cursor:
    cdef public object context, scanner
    cdef public str source
    cdef public list tokens
    cdef public Py_ssize_t index, depth, deepest

    cpdef str peek(self, Py_ssize_t ahead=*)
    cpdef str take(self)
    cpdef bint accept(self, str token) except -1
    cpdef expect(self, str token)
    cpdef enter(self)
    cpdef leave(self, str closer)
    cpdef str string(self)
    cpdef Node quantified(self, Node node)

@cython.final
cdef class Rules:
    cdef public dict nodes, mentions, definitions
    cdef Cursor cursor

    cpdef Node mention(self, str name, Py_ssize_t index)
    cpdef define(self, str name, object index, Node body)
