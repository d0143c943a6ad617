# What kernels.py takes from the compiler: its vector types, sized by the build, and a prefetch.
cdef extern from * nogil:
    ctypedef float Floats "__typeof__(float __attribute__((vector_size(4 * LANES))))"
    ctypedef unsigned int Words "__typeof__(unsigned __attribute__((vector_size(4 * LANES))))"
    enum:
        LANES
        TILE_ROWS
    void prefetch "__builtin_prefetch"(const void *address, int write, int locality)
