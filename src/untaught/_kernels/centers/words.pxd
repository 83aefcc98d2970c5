# What encoding and searching share: the types of a code, and the exact distance to a word.
from cython cimport floating
from libc.stdint cimport uint8_t, uint16_t, uint32_t

ctypedef fused code:
    uint8_t
    uint16_t
    uint32_t


cdef inline double square_to_word(const floating* x, const double* word, Py_ssize_t n_columns,
                                  double scale) noexcept nogil:
    """The sum of ((x - word) scale)², in float64."""
    cdef double total = 0, gap
    cdef Py_ssize_t j
    for j in range(n_columns):
        gap = (x[j] - word[j]) * scale
        total += gap * gap
    return total
