from typing import Any

from numpy import ndarray

class Learner:
    def __init__(
        self,
        layers: Any,
        loss: Any,
        X: ndarray,
        parts: ndarray,
        shard_size: int,
        values: ndarray,
        deltas: ndarray,
        transposed: ndarray,
    ) -> None: ...
    def objective(self) -> object: ...
