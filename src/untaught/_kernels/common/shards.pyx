"""The merge of a pass's partial sums:

    total[j] = sums[0, j] + sums[1, j] + ..., in that order

Threads divide the columns, so their number changes no bit of the total.
"""
from cython.parallel cimport prange

cdef enum:
    CHUNK = 64  # doubles: whole cache lines, which no two threads share


cdef void merge_chunk(
    double* sums, Py_ssize_t n_shards, Py_ssize_t step, Py_ssize_t count, double* total,
) noexcept nogil:
    cdef double chunk[CHUNK]
    cdef Py_ssize_t shard, j
    for j in range(CHUNK):
        chunk[j] = 0
    for shard in range(n_shards):
        for j in range(CHUNK):
            chunk[j] += sums[shard * step + j]
            sums[shard * step + j] = 0
    for j in range(count):
        total[j] = chunk[j]


def merge(double[:, ::1] sums, double[::1] total, int n_threads):
    """Write the total, and leave zeros for the next pass. Rows of `sums` have a chunk to spare."""
    cdef Py_ssize_t size = total.shape[0], c
    for c in prange((size + CHUNK - 1) // CHUNK, nogil=True, schedule="static",
                    num_threads=n_threads):
        merge_chunk(&sums[0, c * CHUNK], sums.shape[0], sums.shape[1],
                    min(size - c * CHUNK, <Py_ssize_t>CHUNK), &total[c * CHUNK])
