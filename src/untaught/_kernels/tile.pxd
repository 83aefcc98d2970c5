# The register tile that every product-shaped kernel builds on:
#
#     sums[s, v] += sum over j of a[s, j] * panel[j, v]
#
# where a[s, j] is the scalar at a + s * a_row + j * a_step, and panel[j, v] is the vector at
# panel + j * panel_step + v * lanes. Pass constants for `scalars` and `vectors`: once inlined, the
# loops over them unroll and `sums` stays in registers.
from cython cimport floating

from untaught._kernels.simd cimport batch, fma, lanes_of, load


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
    bint differences, int scalars, int vectors, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step,
    const floating* panel, Py_ssize_t panel_step, batch[floating]* sums,
) noexcept nogil:
    cdef batch[floating] left, right
    cdef Py_ssize_t j
    cdef int s, v
    for j in range(depth):
        for s in range(scalars):
            for v in range(vectors):
                left = load(panel + j * panel_step + v * lanes_of(panel))
                right = batch[floating](a[s * a_row + j * a_step])
                if differences:
                    left = left - right
                    right = left
                sums[s * vectors + v] = fma(left, right, sums[s * vectors + v])


cdef inline void multiply_add(
    int scalars, int vectors, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step,
    const floating* panel, Py_ssize_t panel_step, batch[floating]* sums,
) noexcept nogil:
    """sums[s, v] += sum over j of a[s, j] * panel[j, v]."""
    accumulate(False, scalars, vectors, depth, a, a_row, a_step, panel, panel_step, sums)


cdef inline void add_squared_differences(
    int scalars, int vectors, Py_ssize_t depth,
    const floating* a, Py_ssize_t a_row, Py_ssize_t a_step,
    const floating* panel, Py_ssize_t panel_step, batch[floating]* sums,
) noexcept nogil:
    """sums[s, v] += sum over j of (panel[j, v] - a[s, j])², which no offset can spoil."""
    accumulate(True, scalars, vectors, depth, a, a_row, a_step, panel, panel_step, sums)
