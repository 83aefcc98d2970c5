# What a kind of column gives a mixture's pass (expectation.pyx): two functions of a tile of rows.
#
# Each kind has a module of its own, whose `bind` makes a struct that begins with a `Kind` and goes
# on with pointers to its cells and parameters. A *binding* is a tuple: a bytearray that holds the
# struct, and then the arrays that it points to, which the tuple keeps alive.
from cpython.bytearray cimport PyByteArray_AsString

ctypedef struct Tile:
    Py_ssize_t start, count  # its rows
    Py_ssize_t n_components
    bint first, last  # in its shard
    void* shares  # [c * TILE + i]: the log joint, and later the posterior times the row's weight

cdef struct Kind:
    # Add the log density of the kind's cells, in each component, to `shares`.
    void (*add_log_joint)(const Kind* kind, const Tile* tile, void* scratch) noexcept nogil
    # Add what the kind's M step needs to the shard's `sums`. The scratch is as it was left.
    void (*add_statistics)(const Kind* kind, const Tile* tile, void* scratch,
                           double* sums) noexcept nogil
    bint single  # whether shares and scratch are float32
    double cutoff  # a posterior below exp(-cutoff) may count as 0 in the statistics
    Py_ssize_t scratch_size, n_sums  # both are whole vectors


cdef inline Kind* kind_in(tuple binding):
    return <Kind*>PyByteArray_AsString(binding[0])
