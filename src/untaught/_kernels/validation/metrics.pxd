# The silhouette's metrics, numbered as in cluster/_silhouette_sums.py.
cdef enum:
    EUCLIDEAN
    SQEUCLIDEAN
    MANHATTAN
    COSINE
