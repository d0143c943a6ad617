cdef Py_ssize_t MANY

cdef int release_later(object pieces) except -1
cdef int release_some() except -1
