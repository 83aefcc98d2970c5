from numpy import ndarray

class Panel:
    def __init__(self, n_clusters: int, n_features: int) -> None: ...
    def place(self, centers: ndarray, scale: float, n_threads: int) -> None: ...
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
