cimport cython

@cython.final
cdef class Rows:
    cdef Py_buffer view
    cdef bint held
    cdef char* start
    cdef Py_ssize_t step
    cdef Py_ssize_t count
    cdef Py_ssize_t width
    cdef unsigned int* at(self, Py_ssize_t row, int width) except NULL
    cdef int allow_all(self, Py_ssize_t row) except -1

cdef Rows rows_of(object bitmask)
