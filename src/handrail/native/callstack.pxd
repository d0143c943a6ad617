cdef bint has_small_stack() except -1
