cimport cython

cdef struct TrieNode:
    int first_child
    int child_end
    int first_token
    int own_end
    int token_end
    int longest

cdef struct Kinds:
    unsigned long long bits[3]

cdef struct Step:
    unsigned int letters  # a bit for each child from a to z
    int first_letter
    int token

cdef struct Spelling:
    unsigned char size  # at most SHORT_TOKEN + 1
    unsigned char text[15]

@cython.final
cdef class Trie:
    cdef list storage
    cdef TrieNode* nodes
    cdef Kinds* kinds
    cdef Step* steps
    cdef Spelling* spellings
    cdef unsigned char* labels
    cdef int* ids
    cdef unsigned int* with_kind
    cdef unsigned int* with_later_kind
    cdef int second_start
    cdef int second_end
    cdef unsigned int* up_to_length
    cdef int weights[192]
    cdef readonly int size
    cdef int token_count
    cdef readonly int width
    cdef readonly int longest
    cdef object __weakref__
    cdef void* reserve(self, Py_ssize_t size) except NULL
    cdef int link(self, list tokens) except -1
    cdef int describe(self, bytes word, int token) except -1
    cdef int summarise(self, int* lengths) except -1
    cdef int join_masks(self) except -1
    cdef bytes short_text(self, int token)
    cdef int longest_of(self, Kinds kinds, int node) noexcept
    cdef int child(self, int node, int byte) noexcept

cdef int LENGTHS, SHORT_TOKEN, HAS_CHILDREN, NO_TOKEN, SEVERAL_TOKENS
cdef int kind_of(int byte) noexcept
cdef int group_of(int start, int size) noexcept
