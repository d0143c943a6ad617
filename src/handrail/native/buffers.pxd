cimport cython
from handrail.native.tokensets cimport TokenSet

cdef enum:
    OTHER, INT32, FLOAT16, BFLOAT16, FLOAT32, FLOAT64

@cython.final
cdef class Matrix:
    cdef object source
    cdef Py_buffer view
    cdef bint has_view
    cdef bint on_cpu
    cdef int element
    cdef char* data
    cdef Py_ssize_t height, width, row_step, step
    cdef unsigned int* row(self, Py_ssize_t row) except? NULL
    cdef int write(self, Py_ssize_t row, TokenSet tokens, int width) except -1
    cdef int allow_all(self, Py_ssize_t row) except -1
    cdef bint allows(self, Py_ssize_t row, int token) except -1
    cdef int set_allowed(self, Py_ssize_t row, int token, bint allowed) except -1

cdef Matrix matrix_of(object source, str name, bint writable)
cdef Matrix bitmask_to_fill(object source)
