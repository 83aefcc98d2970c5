from typing import Any

from numpy import ndarray

def has_bfloat16() -> bool: ...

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
        pairs: ndarray | None,
    ) -> None: ...
    def objective(self) -> object: ...
