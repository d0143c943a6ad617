cdef long long cached_bytes

cdef int range_count(bytes partition) noexcept
cdef tuple partition_of(list ranges, object elsewhere)
cdef tuple overlay(bytes left, bytes right)
cdef tuple coarsened(bytes partition, list labels)
cdef int forget_partitions() except -1
