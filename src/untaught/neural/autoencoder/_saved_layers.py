"""An autoencoder's weights in a file: plain matrices, without the kernels' padding."""

from itertools import pairwise
from typing import Any

import numpy as np

from untaught.decompose.reducer import K
from untaught.neural.autoencoder._layers import TARGET, Layers
from untaught.storage.fields import (
    FINITE,
    Array,
    Converted,
    Depending,
    Field,
    Group,
    Known,
    Tuple,
    choice,
)
from untaught.storage.schema import D

View = tuple[np.ndarray, Any]  # an array, and the columns of it that are not padding


def _views(layers: Layers) -> tuple[list[View], list[View]]:
    """The matrices and the biases, except those of the output, which the model's decoder holds."""
    output, size = len(layers.nodes) - 1, layers.n_components

    def columns(node: int) -> Any:
        """A variational code has its means at one end, and its log variances at the other."""
        return np.r_[:size, -size:0] if node == layers.code and layers.variational else slice(None)

    links = [(link, node) for link, node in enumerate(layers.links[:, TARGET]) if node != output]
    biased = [node for node in range(1, output) if node != layers.code + 1]
    return (
        [(layers.matrix(link), columns(node)) for link, node in links],
        [(layers.bias(node), columns(node)) for node in biased],
    )


def saved_layers(variational: bool) -> Field:
    """Matrices are inputs × outputs: the encoder's, the decoder's hidden ones, the linear path."""

    def shapes(known: Known) -> tuple[list[tuple[int, int]], list[int]]:
        hidden, code = known["hidden_sizes"], known[K] * (1 + variational)
        chain = [*pairwise([known[D], *hidden, code]), *pairwise([known[K], *hidden[::-1]])]
        return [*(chain if hidden else []), (known[D], code)], [size for _, size in chain]

    def there(layers: Layers) -> dict[str, Any]:
        matrices, biases = ([a[..., at] for a, at in views] for views in _views(layers))
        return vars(layers) | {"matrices": matrices, "biases": biases}

    def back(state: dict[str, Any], known: Known) -> Layers:
        layers = Layers.of_zeros(
            known["hidden_sizes"],
            known[K],
            np.ascontiguousarray(state["input_units"]),
            state["activation"],
            state["threshold"],
            variational,
        )
        for views, name in zip(_views(layers), ("matrices", "biases"), strict=True):
            for (array, at), values in zip(views, state[name], strict=True):
                array[..., at] = values
        return layers

    stored = Group(
        activation=choice("tanh", "logistic", "relu", "elu"),
        threshold=FINITE,
        input_units=Array("f8", 3, D),
        matrices=Depending(lambda known: Tuple(*(Array("f4", *at) for at in shapes(known)[0]))),
        biases=Depending(lambda known: Tuple(*(Array("f4", size) for size in shapes(known)[1]))),
    )
    return Converted(stored, there, back)
