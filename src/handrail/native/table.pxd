cimport cython
from cpython.ref cimport PyObject

cdef struct Slot:
    unsigned long long a
    unsigned long long b
    unsigned long long c
    PyObject* value

@cython.final
cdef class Table:
    cdef Slot* slots
    cdef size_t capacity
    cdef size_t count
    cdef Slot* find(self, unsigned long long a, unsigned long long b, unsigned long long c) noexcept
    cdef object get(self, unsigned long long a, unsigned long long b, unsigned long long c)
    cdef int put(self, unsigned long long a, unsigned long long b, unsigned long long c, object value) except -1
    cdef int resize(self, size_t capacity) except -1
    cdef int clear(self) except -1

cdef extern from "Python.h":
    # Hides a container from the garbage collector, for one whose cycles its owner breaks.
    void untrack "PyObject_GC_UnTrack"(object container)
