"""Every constant that changes only speed, memory or the order of rounding, and never an answer.

They were tuned on two Zen 5 cores. Read one as ``tuning.NAME`` where it is used, so that a test can
lower it to send small data down the route of large data. Work is counted in multiply-adds.
"""

# Threads and shards

READ_COST = 8  # of one value from memory
WORK_PER_THREAD = 2**21  # about 50 µs: with less, waking a thread costs more than it saves
WORK_PER_BLOCK = 2**32  # about 0.1 s: Python sees Ctrl-C between blocks
MAX_SHARDS = 64  # enough to balance dozens of threads, few enough to merge cheaply
SHARD_BYTES = 2**27  # for the partial sums of all shards together
# Rows of a square matrix from which BLAS starts threads, and from which they pay.
BLAS_THREADED, BLAS_WORTHWHILE = 16, 1200

# Tables and streams

# k-means

# Fuzzy clusters, maps, quantizers and silhouettes

# Mixtures

# Decompositions and autoencoders

# Networks

# Series
