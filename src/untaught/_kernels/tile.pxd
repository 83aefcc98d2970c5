# The register tile that every product-shaped kernel builds on:
#
#     sums[s, v] += sum over j of a[s, j] * panel[j, v]
#
# where a[s, j] is the scalar at a + s * a_row + j * a_step, and panel[j, v] is the vector at
# panel + j * panel_step + v * lanes. Pass constants for `scalars` and `vectors`: once inlined, the
# loops over them unroll and `sums` stays in registers.
from cython cimport floating
from libc.stdint cimport int32_t

from untaught._kernels.simd cimport absolute, batch, dot_bytes, fma, load, select

ctypedef fused element:
    float
    double
    int32_t  # four bytes

cdef enum Term:
    PRODUCT
    VNNI_PRODUCT
    SQUARED_DIFFERENCE
    KNOWN_SQUARED_DIFFERENCE  # 0 where the panel has NaN, which is a gap
    ABSOLUTE_DIFFERENCE


cdef extern from *:
    """
    #if defined(__AVX512F__) || defined(__aarch64__)
    enum { VECTORS = 4, SCALARS = 4 };  // 32 vector registers
    #else
    enum { VECTORS = 2, SCALARS = 4 };  // 16
    #endif
    """
    enum: VECTORS
    enum: SCALARS


cdef inline void accumulate(
    Term term, int scalars, int vectors, Py_ssize_t depth,
    const element* a, Py_ssize_t a_row, Py_ssize_t a_step,
    const element* panel, Py_ssize_t panel_step, batch[element]* sums,
) noexcept nogil:
    cdef Py_ssize_t lanes = sizeof(batch[element]) // sizeof(element), j
    cdef batch[element] left, right
    cdef int s, v
    for j in range(depth):
        for s in range(scalars):
            for v in range(vectors):
                left = load(panel + j * panel_step + v * lanes)
                right = batch[element](a[s * a_row + j * a_step])
                if term == SQUARED_DIFFERENCE:
                    left = left - right
                    right = left
                if term == KNOWN_SQUARED_DIFFERENCE:
                    left = select(left == left, left - right, batch[element](0))
                    right = left
                if element is int32_t:
                    sums[s * vectors + v] = dot_bytes(term == VNNI_PRODUCT, left, right,
                                                      sums[s * vectors + v])
                elif term == ABSOLUTE_DIFFERENCE:
                    sums[s * vectors + v] = sums[s * vectors + v] + absolute(left - right)
                else:
                    sums[s * vectors + v] = fma(left, right, sums[s * vectors + v])


cdef inline void multiply_add(
    int scalars, int vectors, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step,
    const floating* panel, Py_ssize_t panel_step, batch[floating]* sums,
) noexcept nogil:
    """sums[s, v] += sum over j of a[s, j] * panel[j, v]."""
    accumulate(PRODUCT, scalars, vectors, depth, a, a_row, a_step, panel, panel_step, sums)


cdef inline void add_squared_differences(
    int scalars, int vectors, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step,
    const floating* panel, Py_ssize_t panel_step, batch[floating]* sums,
) noexcept nogil:
    """sums[s, v] += sum over j of (panel[j, v] - a[s, j])², which no offset can spoil."""
    accumulate(SQUARED_DIFFERENCE, scalars, vectors, depth, a, a_row, a_step, panel, panel_step,
               sums)
