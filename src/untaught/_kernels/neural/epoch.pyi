from typing import Any

import numpy as np

def shuffle(examples: np.ndarray, seed: int) -> int: ...

class Stepper:
    n_steps: int
    n_skipped: int
    def __init__(
        self,
        network: Any,
        state: np.ndarray,
        batch_size: int,
        decay: float,
        max_norm: float,
        seed: int,
    ) -> None: ...
    def refresh(self) -> None: ...
    def learn(self, examples: np.ndarray, rate: float, first: float, last: float) -> float: ...
    def evaluate(self, examples: np.ndarray) -> float: ...
