cdef class Cursor:
    cdef public object context, scanner
    cdef public str source
    cdef public list tokens
    cdef public Py_ssize_t index, depth

    cpdef str peek(self, Py_ssize_t ahead=*)
    cpdef str take(self)
    cpdef bint accept(self, str token) except -1

cdef class Rules:
    cdef public dict nodes, mentions, definitions
    cdef Cursor cursor

    cpdef mention(self, str name, Py_ssize_t index)
