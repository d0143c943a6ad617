# Reads a list of `bytes` without touching reference counts, which would slow every walk of words.
# Invariant: each index is checked, and a borrowed item is used before any other code can run.

from cpython.ref cimport PyObject

cdef extern from "Python.h":
    PyObject* item_of "PyList_GET_ITEM"(object items, Py_ssize_t index)
    Py_ssize_t size_of_list "PyList_GET_SIZE"(object items)
    bint is_bytes "PyBytes_CheckExact"(PyObject* item)
    Py_ssize_t size_of_bytes "PyBytes_GET_SIZE"(PyObject* item)
    char* data_of "PyBytes_AS_STRING"(PyObject* item)


cdef inline Py_ssize_t length_at(list words, size_t index) noexcept:
    """`len(words[index])`, or 0 if there is no such word."""
    if index >= <size_t>size_of_list(words) or not is_bytes(item_of(words, index)):
        return 0
    return size_of_bytes(item_of(words, index))


cdef inline int byte_at(list words, size_t index, size_t depth) noexcept:
    """`words[index][depth]`, or -1 past the word's end."""
    if depth >= <size_t>length_at(words, index):
        return -1
    return <unsigned char>data_of(item_of(words, index))[depth]
