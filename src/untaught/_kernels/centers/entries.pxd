# Sparse rows in CSR form: row i has columns[e] and values[e] for e from ends[i] up to ends[i + 1].
# A row's columns rise, and none repeats.
from libc.stdint cimport int32_t, int64_t

ctypedef fused index:
    int32_t
    int64_t
