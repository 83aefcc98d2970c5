"""Copies runs of rows between tables: target[to : to + count] = source[first : first + count]."""
from libc.stdint cimport int64_t
from libc.string cimport memcpy


def copy(const double[:, ::1] source, const int64_t[::1] firsts, double[:, ::1] target,
         const int64_t[::1] tos, const int64_t[::1] counts):
    """The tables have the same width. A run whose count is not positive is passed over."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(counts.shape[0]):
            if counts[i] > 0:
                memcpy(&target[tos[i], 0], &source[firsts[i], 0],
                       counts[i] * source.shape[1] * sizeof(double))
