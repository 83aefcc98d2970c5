"""Number the distinct cells of each column.

A cell is a fixed number of machine words, so one hash table serves booleans, numbers and text.
"""
from cython.parallel cimport prange
from libc.stdint cimport int16_t, uint8_t, uint32_t, uint64_t

from untaught._kernels.simd cimport prefetch

ctypedef fused word:
    uint8_t
    uint32_t
    uint64_t

cdef enum:
    MOST = 256  # distinct cells in a column, whose codes are bytes
    SLOT_BITS = 10  # the table stays sparse, so that probes seldom collide
    BUNDLE = 16  # columns that are read together, as they may share cache lines
    STRETCH = 128  # rows that stay in the cache while a bundle is read

MOST_CELLS = MOST


cdef inline Py_ssize_t number_stretch(
    Py_ssize_t n_words, const word* column, Py_ssize_t step, Py_ssize_t start, Py_ssize_t stop,
    int16_t* slots, Py_ssize_t* firsts, Py_ssize_t n_found, uint8_t* codes,
) noexcept nogil:
    """Return how many distinct cells there are so far; above MOST, the column is given up."""
    cdef Py_ssize_t i, w, slot, found
    cdef uint64_t mixed, difference
    for i in range(start, stop):
        prefetch(column + (i + STRETCH) * step)
        mixed = 0
        for w in range(n_words):
            mixed = (mixed + column[i * step + w]) * 0x9E3779B97F4A7C15ULL
        slot = mixed >> (64 - SLOT_BITS)
        while True:
            found = slots[slot]
            if found < 0:
                if n_found == MOST:
                    return MOST + 1
                found = slots[slot] = n_found
                firsts[found] = i
                n_found += 1
            difference = 0
            for w in range(n_words):
                difference |= column[i * step + w] ^ column[firsts[found] * step + w]
            if difference == 0:
                break
            slot = (slot + 1) & ((1 << SLOT_BITS) - 1)
        codes[i] = found
    return n_found


cdef void number_bundle(
    const word[:, :, :] cells, Py_ssize_t left, uint8_t[:, ::1] codes, Py_ssize_t[:, ::1] firsts,
    Py_ssize_t[::1] n_found,
) noexcept nogil:
    cdef int16_t slots[BUNDLE << SLOT_BITS]
    cdef Py_ssize_t n_samples = cells.shape[0], n_words = cells.shape[2], start = 0, stop, j
    cdef Py_ssize_t step = cells.strides[0] // <Py_ssize_t>sizeof(word)
    cdef Py_ssize_t right = min(left + BUNDLE, cells.shape[1])
    cdef int16_t* table
    for j in range((right - left) << SLOT_BITS):
        slots[j] = -1
    while start < n_samples:
        stop = min(start + STRETCH, n_samples)
        for j in range(left, right):
            table = slots + ((j - left) << SLOT_BITS)
            if n_found[j] <= MOST and n_words == 1:
                n_found[j] = number_stretch(1, &cells[0, j, 0], step, start, stop, table,
                                            &firsts[j, 0], n_found[j], &codes[j, 0])
            elif n_found[j] <= MOST:
                n_found[j] = number_stretch(n_words, &cells[0, j, 0], step, start, stop, table,
                                            &firsts[j, 0], n_found[j], &codes[j, 0])
        start = stop


def number(
    const word[:, :, :] cells, uint8_t[:, ::1] codes, Py_ssize_t[:, ::1] firsts,
    Py_ssize_t[::1] n_found, int n_threads,
):
    """Cell [i, j] equals cell [firsts[j, codes[j, i]], j]. `n_found` starts at zero.

    A column that ends with n_found[j] > MOST_CELLS has no valid codes.
    """
    cdef Py_ssize_t bundle
    for bundle in prange((cells.shape[1] + BUNDLE - 1) // BUNDLE, nogil=True, schedule="dynamic",
                         num_threads=n_threads):
        number_bundle(cells, bundle * BUNDLE, codes, firsts, n_found)
