"""A latent class model's M step, and its table of joint levels (see latent.pyx).

Row j of `items` says where item j is packed: its level l adds l × STRIDE to the joint code of a
group, whose rows of the table begin at OFFSET. Digits from N_LEVELS up to RADIX mean "missing".
`chances` has a column for each class and a row for each level.
"""
from libc.stdint cimport int32_t, uint8_t, uint16_t

from untaught._kernels.powers cimport quick_log
from untaught._kernels.simd cimport DOUBLE_LANES, batch, load, maximum, store_first
from untaught._kernels.soft.deviations cimport load_part

cdef enum:
    GROUP, OFFSET, STRIDE, RADIX, N_LEVELS

cdef double LEAST = 1e-250  # stands in for a probability of 0, so that every row has a posterior
IMPOSSIBLE = LEAST


cdef void add_bytes(
    const uint8_t* codes, Py_ssize_t n_samples, const uint16_t* digits, Py_ssize_t n_cells,
    uint16_t* out,
) noexcept nogil:
    cdef uint16_t first = digits[0], rise = digits[n_cells - 1] - first
    cdef Py_ssize_t i
    if n_cells <= 2:  # arithmetic is done in vectors, which look-ups are not
        for i in range(n_samples):
            out[i] += <uint16_t>(first + codes[i] * rise)
    else:
        for i in range(n_samples):
            out[i] += digits[codes[i]]


def pack(
    list codes, list positions, const Py_ssize_t[:, ::1] items, uint16_t[::1] digits,
    uint16_t[:, ::1] out,
):
    """out[group, i] += stride × positions[j][codes[j][i]], for each item j. `digits` is scratch."""
    cdef const uint8_t[::1] narrow
    cdef const int32_t[::1] wide
    cdef Py_ssize_t n_samples = out.shape[1], n_cells, i, j
    for j in range(items.shape[0]):
        n_cells = len(positions[j])
        for i in range(n_cells):
            digits[i] = <Py_ssize_t>positions[j][i] * items[j, STRIDE]
        if codes[j].itemsize == 1:
            narrow = codes[j]
            with nogil:
                add_bytes(&narrow[0], n_samples, &digits[0], n_cells, &out[items[j, GROUP], 0])
        else:
            wide = codes[j]
            for i in range(n_samples):
                out[items[j, GROUP], i] += digits[wide[i]]


cdef inline batch[double] logs_at(
    const double[:, ::1] chances, Py_ssize_t row, Py_ssize_t c,
) noexcept nogil:
    cdef const double* part = &chances[row, c]
    return quick_log(maximum(load_part(part, chances.shape[1] - c), batch[double](LEAST)), part)


def tabulate(const Py_ssize_t[:, ::1] items, const double[:, ::1] chances, double[:, ::1] table):
    """Write the logarithms of each joint level's chances."""
    cdef Py_ssize_t padded = table.shape[1], level, stride, v, c, j, digit, t
    cdef batch[double] term
    cdef double* group
    for v in range((chances.shape[1] + DOUBLE_LANES - 1) // DOUBLE_LANES):
        c, level = v * DOUBLE_LANES, 0
        for j in range(items.shape[0]):
            group, stride = &table[items[j, OFFSET], c], items[j, STRIDE]
            if j == 0 or items[j, GROUP] != items[j - 1, GROUP]:
                batch[double](0).store(group)
            for digit in range(items[j, RADIX] - 1, -1, -1):  # the rows of digit 0 are read by all
                term = batch[double](0)
                if digit < items[j, N_LEVELS]:
                    term = logs_at(chances, level + digit, c)
                for t in range(stride):
                    (load(group + t * padded) + term).store(group + (digit * stride + t) * padded)
            level += items[j, N_LEVELS]


def count_levels(
    const Py_ssize_t[:, ::1] items, double[:, ::1] counts, double alpha, double[:, ::1] chances,
):
    """Turn the counts of joint levels, which this spoils, into each level's count plus `alpha`."""
    cdef Py_ssize_t n_components = chances.shape[1], padded = counts.shape[1]
    cdef Py_ssize_t level, stride, v, c, j, digit, t
    cdef batch[double] share, count
    cdef double* group
    for v in range((n_components + DOUBLE_LANES - 1) // DOUBLE_LANES):
        c, level = v * DOUBLE_LANES, chances.shape[0]
        for j in range(items.shape[0] - 1, -1, -1):
            group, stride = &counts[items[j, OFFSET], c], items[j, STRIDE]
            level -= items[j, N_LEVELS]
            for digit in range(items[j, RADIX]):
                count = batch[double](alpha)
                for t in range(stride):
                    share = load(group + (digit * stride + t) * padded)
                    count = count + share
                    if digit > 0:
                        (load(group + t * padded) + share).store(group + t * padded)
                if digit < items[j, N_LEVELS]:
                    store_first(&chances[level + digit, c],
                                min(n_components - c, <Py_ssize_t>DOUBLE_LANES), count)


def normalize(const Py_ssize_t[:, ::1] items, double[:, ::1] chances):
    """Scale positive chances to sum to 1 over each item's levels."""
    cdef Py_ssize_t n_components = chances.shape[1], first = 0, j, c, level
    cdef double total
    for j in range(items.shape[0]):
        for c in range(n_components):
            total = 0
            for level in range(first, first + items[j, N_LEVELS]):
                total += chances[level, c]
            for level in range(first, first + items[j, N_LEVELS]):
                chances[level, c] /= total
        first += items[j, N_LEVELS]
