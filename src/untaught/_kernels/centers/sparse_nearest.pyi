from numpy import ndarray

class Panel:
    def __init__(self, n_clusters: int, n_features: int, scale: float) -> None: ...
    def move(
        self, sums: ndarray, factors: ndarray, kept: ndarray, rounds: bool, n_threads: int
    ) -> ndarray: ...
    def as_array(self, n_threads: int) -> ndarray: ...
    def nearest(
        self,
        ends: ndarray,
        columns: ndarray,
        values: ndarray,
        labels: ndarray,
        squares: ndarray | None,
        scratch: ndarray,
    ) -> None: ...
    def distances(
        self, ends: ndarray, columns: ndarray, values: ndarray, out: ndarray, n_threads: int
    ) -> bool: ...
