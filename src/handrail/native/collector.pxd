# The switch of Python's cycle collector, which Cython does not declare. Each returns the old state.
cdef extern from "Python.h":
    int PyGC_Enable()
    int PyGC_Disable()
