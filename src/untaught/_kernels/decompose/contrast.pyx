"""FastICA's pass over whitened rows z. With y = unmixing @ z, and g the contrast's derivative:

    out[i, j] = sum of g(y[i]) * z[j]        out[-1, i] = sum of g'(y[i])

Each block is packed twice: with rows across the lanes for y and g, and as it is for the sum.
A narrow one needs only the first.
`out` has a zeroed layer for each shard, padded to whole tiles.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid

from untaught._kernels.decompose.blocks cimport (
    BLOCK, STRIDE, Lookahead, Window, look_at, pack_window, pieces,
)
from untaught._kernels.decompose.narrow cimport NARROW, dot_lanes, pack_narrow
from untaught._kernels.decompose.products cimport add_outer_products, apply_matrix
from untaught._kernels.neural.activations cimport tanh_of
from untaught._kernels.powers cimport exp_or_zero
from untaught._kernels.rows cimport shard_start
from untaught._kernels.simd cimport (
    FLOAT_LANES, absolute, batch, fnma, lanes_of, load, load_first, reduce_add,
)

cdef enum Contrast:
    LOGCOSH, EXP, CUBE

cdef enum:
    FAINT = 60  # the exponential of minus this counts as 0

CONTRASTS = {"logcosh": LOGCOSH, "exp": EXP, "cube": CUBE}
SCRATCH = 3 * STRIDE  # values for each thread and each row of a layer of `out`


cdef inline batch[floating] bend(Contrast contrast, floating* values) noexcept nogil:
    """Replace one vector y by g(y), and return g'(y)."""
    cdef batch[floating] y = load(values), one = batch[floating](1), g, bell
    if contrast == LOGCOSH:
        if floating is float:
            g = tanh_of(y, values)
        else:  # xsimd's is three times as slow without AVX-512
            bell = exp_or_zero(absolute(y) * batch[floating](-2), FAINT, values)
            g = (one - bell) / (one + bell) | (y & batch[floating](-0.0))
        g.store(values)
        return fnma(g, g, one)
    if contrast == EXP:
        bell = exp_or_zero(y * y * batch[floating](-0.5), FAINT, values)
        (y * bell).store(values)
        return fnma(y, y, one) * bell
    (y * y * y).store(values)
    return batch[floating](3) * y * y


cdef double bend_all(Contrast contrast, floating* y, Py_ssize_t count) noexcept nogil:
    """Replace y by g(y), and return the sum of g'(y)."""
    cdef Py_ssize_t lanes = lanes_of(y), whole = count // lanes, v
    cdef batch[floating] total = batch[floating](0)
    cdef floating last[FLOAT_LANES]
    for v in range(whole):
        total = total + bend(contrast, y + v * lanes)
    if count % lanes:
        bend(contrast, y + whole * lanes).store(last)
        total = total + load_first(&last[0], count % lanes)
    return reduce_add(total)


cdef void sum_shard(
    const floating[:, :] Z, const floating[:, :] ZT, const floating[:, ::1] terms,
    const floating[:, :] unmixing, Contrast contrast, Py_ssize_t start, Py_ssize_t stop,
    floating* lanes, double* out, Py_ssize_t width,
) noexcept nogil:
    cdef Py_ssize_t size = Z.shape[1], n_sources = unmixing.shape[0], block, top, count, i, j
    cdef floating* y = lanes + width * STRIDE
    cdef floating* rows = y + width * STRIDE
    cdef Lookahead[2] ahead
    ahead[1] = Lookahead(NULL, 0, 0, 0)
    for block in range(pieces(stop - start, BLOCK)):
        top = start + block * BLOCK
        count = min(BLOCK, stop - top)
        if size <= NARROW:
            pack_narrow(&Z[top, 0], Z.strides[0], Z.strides[1], count, terms, lanes)
        else:
            pack_window(False, ZT, Window(0, size, top, count), True, terms, lanes, STRIDE,
                        <floating*>NULL)
            pack_window(True, Z, Window(top, count, 0, size), False, terms, rows, width,
                        <floating*>NULL)
        ahead[0] = look_at(Z, Window(top + count, min(BLOCK, stop - top - count), 0, size))
        apply_matrix(unmixing, Window(0, n_sources, 0, size), lanes, count, y, ahead)
        for i in range(n_sources):
            out[width * width + i] += bend_all(contrast, y + i * STRIDE, count)
            for j in range(size if size <= NARROW else 0):
                out[i * width + j] += dot_lanes(y + i * STRIDE, lanes + j * STRIDE, count)
        if size > NARROW:
            add_outer_products(count, y, STRIDE, 1, n_sources, rows, width, size, False, out,
                               width, ahead)


def contrast_sums(
    const floating[:, :] Z, const floating[:, :] ZT, const floating[:, ::1] terms,
    const floating[:, :] unmixing, Contrast contrast, floating[:, ::1] scratch,
    double[:, :, ::1] out,
):
    """Z is stored by rows, and ZT is its transpose."""
    cdef Py_ssize_t n_shards = out.shape[0], n_samples = Z.shape[0], shard
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        sum_shard(Z, ZT, terms, unmixing, contrast, shard_start(shard, n_shards, n_samples),
                  shard_start(shard + 1, n_shards, n_samples), &scratch[threadid(), 0],
                  &out[shard, 0, 0], out.shape[2])
