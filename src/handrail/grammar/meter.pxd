cdef class Meter:
    cdef long long left
    cdef long long until_pause

cpdef int spend(long long steps) except -1
cdef long long begin(long long steps) except? -1
cdef int end(long long outer) except -1
