"""Every constant that changes only speed, memory or the order of rounding, and never an answer.

They were tuned on two Zen 5 cores. Read one as ``tuning.NAME`` where it is used, so that a test can
lower it to send small data down the route of large data. Work is counted in multiply-adds.
"""

# Threads and shards

READ_COST = 8  # of one value from memory
WORK_PER_THREAD = 2**21  # about 50 µs: with less, waking a thread costs more than it saves
WORK_PER_BLOCK = 2**32  # about 0.1 s: Python sees Ctrl-C between blocks
MAX_SHARDS = 64  # enough to balance dozens of threads, few enough to merge cheaply
MERGE_COST = 64  # of one shard's partial sum, which is in another core's cache
SHARD_BYTES = 2**27  # for the partial sums of all shards together
# Rows of a square matrix from which BLAS starts threads, and from which they pay.
BLAS_THREADED, BLAS_WORTHWHILE = 16, 1200
SCORED_CELLS = 2**18  # that an outlier detector scores at once, on one thread and within its cache
SIDE_BY_SIDE_ROWS = 100_000  # the fits of a scan on more rows each use all threads, and much memory

# Tables and streams

# Blocks of 8 MB stay in the cache from conversion to kernel. Wide rows get up to eight times as
# much, since their statistics are large too.
BLOCK_BYTES, WIDE_BLOCK_ROWS, WIDE_FACTOR = 2**23, 8192, 8
OPEN_BYTES = 2**27  # of all the blocks that are worked on at once
KEPT_BYTES = 2**25  # what `Rows.apply` makes of a file is stored if it is no larger
CONVERTED_BYTES = 448e6  # a larger float copy of narrow numbers would break the memory promise
DENSE_BYTES = 2**26  # a sparse table that is no larger as floats is made dense at once
FILE_SHARE = 1 / 6  # of a file's size, for caches: little enough for a file of twice the memory
DASK_CACHE_SHARE = 1 / 2  # of the size of Dask's blocks, likewise
DASK_FAN_IN = 32  # the statistics of more blocks are added up on the workers, so many at once
UNTYPED_ROWS = 256  # asking pandas for the columns' types takes longer than converting this many
RANK_COST = 64  # of sorting one entry of a sparse row
COPIED_BYTES = 2**16  # a larger attribute is watched for edits by a fingerprint, and not a copy
HASH_COST = 64  # of looking up one label

# k-means

KMEANS_ROW_COST = 300  # of assigning a row, beside its distances
KMEANS_RATED_ROWS = 2**23  # whose chances of being sampled are worked out at once, at 32 bytes each
KMEANS_SERVED_ROWS = 256  # so few always use a model's packed centres, in their type
KMEANS_BATCH_BOUND_BYTES = 2**26  # for the bounds that spare most of a batch's second assignment

# Fuzzy clusters, maps, quantizers and silhouettes

MEMBERSHIP_COST, POWER_COST = 12, 60  # of one fuzzy membership, and of one power
CONVERSION_COST = 1024  # of a value that is converted, which makes blocks of four million
HELD_CELLS = 2**20  # of distances or differences that NumPy works on at once
ROOT_COST = 16  # of a silhouette's square root and sums, for one pair of rows
# A cluster of so many rows fills enough tiles to measure each of its pairs once. From so many
# columns on, half the rows repay the extra calls.
MIRRORED_ROWS, MIRRORED_COLUMNS = 192, 128
ENTRY_COST = 2  # of a sparse row's entry, for each centre
PACKING_COST = 32  # of packing one value of a centre for sparse rows
LOOKUP_COST = 16  # of one entry of a query's table of distances
TABLE_BYTES = 2**23  # the most for the tables of a vector of queries; beyond, they go one by one
CODED_COLUMNS = 32  # wider subspaces are encoded one by one, with the screens of k-means

# Mixtures

JOINT_LEVELS = 256  # of a group of categorical items, whose table should stay in the cache
ROWS_PER_JOINT_LEVEL = 64  # with fewer, building the tables costs more than they save
MAX_PATTERNS = 2**21  # of levels that are worth tallying, and the rows that are tallied at once
EM_WORK_APART = 2**22  # of a pass: fits with less hold the GIL too much to run side by side
EM_BYTES_APART = 2**28  # of all the fits that run side by side
PROJECTED_FROM = 16  # columns: with fewer, eigenvectors are about as quick as a projection
RAISED_BYTES = 2**24  # of the covariances that are raised to the floor at once

# Decompositions and autoencoders

PCA_SMALL_WORK = 2**18  # below this, float64 costs no more than float32
CONVERTED_VALUES = 2**20  # in a block of rows that is copied to another type
PIECE_VALUES, PIECES_VALUES = 2**19, 2**23  # in rows that NumPy scores: on one thread, and on all
SCATTER_SHARD_ROWS = 2048  # with fewer, clearing and merging a shard's products would show
SCATTER_TASKS = 64  # strips of columns are tasks too, and need no sums of their own
QR_STRIP_VALUES = 2**21  # in the columns of a wide table that are factorised together
EIGEN_WORK = 6  # LAPACK's leading eigenpairs, over size³
EIGEN_SUBSET_RATIO = 6  # for fewer than one pair in so many, LAPACK's subset solver is the faster
EIGEN_LARGE = 1000  # rows: LAPACK solves a smaller matrix within a tenth of a second
EIGEN_LONG_SUBSET = 2500  # rows from which the subset solver would keep the GIL for too long
LAPACK_LONG_WORK = 1500**3  # rows × columns² that take a good part of a second
LANCZOS_SIZE = 600  # rows of a matrix of products from which it can beat LAPACK
LANCZOS_LEAST_STEPS = 8  # it needs about so many on easy data
LANCZOS_BLOCKS, LANCZOS_RESTART_BLOCKS = 8, 3  # at least so many before and after a restart
SPARSE_LANCZOS_SIZE = 500  # rows and columns from which a few axes are not found from products
SPARSE_PRODUCTS_DENSITY = 0.05  # above it, the products of dense blocks are the quicker
AUTOENCODER_STEP_WORK = 2**20  # in a step, for each thread: less is not worth sharing
AUTOENCODER_SHORT_CODE = 4  # units that are computed as dot products: at most one vector
# Rows and weights in a part of a layer: whole tiles, which fit the cache with Adam's state.
AUTOENCODER_PART_ROWS, AUTOENCODER_PART_WEIGHTS = 48, 2**13

# Networks

BATCH_OVERHEAD = 2**16  # work that takes as long as the trainer's smallest step
GATE_COST = 16  # work that takes as long as one activation
AWAKE_ADVANTAGE = 4  # the trainer's threads are already awake, and pay on this much less work
WORK_PER_WORKER = 2**17  # the least of a recurrent step for each thread of a team (see team.pxd)
CACHED_WEIGHTS = 2**18  # of a recurrent matrix: more leave a core's cache between steps
SHARD_COST = 1024  # the least work in a shard for each weight whose gradient it clears and adds
PART_WEIGHTS = 2**14  # that one thread updates at a time
RUN_ROWS = 128  # of deltas in one weight gradient: deep enough for the tile, and still in cache
STRETCH_ROWS = 128  # steps of all of a pack's sequences that a prediction holds at a time
TAPE_BYTES = 2**28  # for all threads together

# Series

SEASON_WORK = 4_000  # for each point, to find or to estimate seasons
OUTLIER_WORK = 200  # for each point
PANEL_GROUP_POINTS = 2**18  # of the series of a panel that are prepared and fitted at once
PANEL_GROUP_SERIES = 256  # long series get larger groups, up to so many, to keep all cores busy
PANEL_GROUPS_AT_ONCE = 4  # that a shared network forecasts, much of which is NumPy on one thread
PANEL_TASKS_PER_THREAD = 4  # on Dask, which evens out series that differ in cost
BACKTEST_POINTS = 2**23  # of the histories that are fitted in one batch

ARIMA_FIT_WORK = 4_000  # for each point and each coefficient
AR_FIT_WORK = 10  # for each point and each lag
FILTER_WORK = 400  # for each point of one pass of a known model
DIRECT_LAGS = 2000  # of autocorrelations: with more, a Fourier transform is quicker
