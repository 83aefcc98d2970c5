# The moments of a Gaussian mixture about its means, laid out in one array so that they add up.
#
# The first moments have a row for each component. `second` follows, with a row for each diagonal
# covariance or a square for each matrix, of which only the lower triangle means anything. All rows
# are `padded` long.
from untaught._kernels.simd cimport round_up

ctypedef struct Moments:
    bint diagonal
    Py_ssize_t padded
    Py_ssize_t second  # where it begins
    Py_ssize_t step  # from one component's `second` to the next's; 0 if they share a matrix
    Py_ssize_t size


cdef inline Moments lay_out(Py_ssize_t n_components, const Py_ssize_t* shape) noexcept nogil:
    """`shape` is that of the covariances. The layout is the same on every instruction set."""
    cdef Moments at
    at.diagonal = shape[1] == 1 and shape[0] == n_components
    at.padded = round_up(shape[2], 16)
    cdef Py_ssize_t each = at.padded * (1 if at.diagonal else round_up(shape[2], 8))
    at.second = n_components * at.padded
    at.step = each if shape[0] > 1 else 0
    at.size = at.second + shape[0] * each
    return at
