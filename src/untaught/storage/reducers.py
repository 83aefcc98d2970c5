"""What files keep of PCA, its relatives and the autoencoders."""

from itertools import pairwise
from typing import Any

import numpy as np

from untaught.storage.clusterers import shares
from untaught.storage.fields import (
    COUNT,
    FINITE,
    FLAG,
    REAL,
    SIZE,
    Array,
    Converted,
    Depending,
    Field,
    Group,
    Known,
    List,
    Maybe,
    Record,
    Tuple,
    as_tuple,
    choice,
    own_class,
    positions,
    require,
    whole,
)
from untaught.storage.schema import FLOAT, TABLE, TRAINING, D, Schema, State, note_epochs

K = "n_components"
MOST_LAYERS = 100

UNITS = Converted(
    Group(center=Maybe(Array("f8", D)), scale=Maybe(Array("f8", D))),
    vars,
    lambda units, known: own_class("Units")(known[D], **units),
)
REDUCER = {**TABLE, "n_samples_": COUNT, "_constant_": positions(D, None)}
COLUMN_VARIANCES = Array("f8", D)
MOMENTS = Record(
    "Moments",
    n_samples=whole(1),
    origin=Array("f8", D),
    offset=Array("f8", D),
    squares=Array("f8", D),
    scatter=Maybe(Array("f8", D, D)),
    root=Maybe(Array("f8", "n_rows", D)),
).where(lambda kept, _: kept.scatter is not None or kept.root is not None, "it has no products.")


def _units_of(model: Any) -> Any:
    return model._decoder_.target


def _code_units(state: State) -> Any:
    return own_class("Units")(state[K], scale=state["whitening"])


def _rebuild_selector(model: Any, state: State) -> None:
    kept, units = np.unique(model.selected_), state["units"]
    require(len(kept) == len(model.selected_), "selected: a column is there twice.")
    model._kept_, model.n_features_ = kept, len(kept)
    model._decoder_ = own_class("Affine")(units.of_columns(kept), state["regression"], units)


def _layer_views(layers: Any) -> tuple[list[Any], list[Any]]:
    """Where the matrices and the biases lie, as (array, columns), without the kernel's padding.

    Those of the output are left out, since the decoding has them.
    """
    output, size = len(layers.nodes) - 1, layers.n_components

    def columns(node: int) -> Any:
        """A variational code has its means at one end, and its log variances at the other."""
        return np.r_[:size, -size:0] if node == layers.code and layers.variational else slice(None)

    links = [(link, node) for link, (_, node, *_) in enumerate(layers.links) if node != output]
    biased = [node for node in range(1, output) if node != layers.code + 1]
    return (
        [(layers.matrix(link), columns(node)) for link, node in links],
        [(layers.bias(node), columns(node)) for node in biased],
    )


def _layers(variational: bool) -> Field:
    """Matrices are inputs × outputs: the encoder's, the decoder's hidden ones, the linear path."""

    def shapes(known: Known) -> tuple[list[tuple[int, int]], list[int]]:
        hidden, code = known["hidden_sizes"], known[K] * (1 + variational)
        chain = [*pairwise([known[D], *hidden, code]), *pairwise([known[K], *hidden[::-1]])]
        return [*(chain if hidden else []), (known[D], code)], [size for _, size in chain]

    def there(layers: Any) -> State:
        matrices, biases = ([a[..., at] for a, at in views] for views in _layer_views(layers))
        return vars(layers) | {"matrices": matrices, "biases": biases}

    def back(state: State, known: Known) -> Any:
        layers = own_class("Layers").of_zeros(
            known["hidden_sizes"],
            known[K],
            np.ascontiguousarray(state["input_units"]),
            state["activation"],
            state["threshold"],
            variational,
        )
        for views, name in zip(_layer_views(layers), ("matrices", "biases"), strict=True):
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


def _n_decoded(known: Known) -> int:
    """The output is linear in the decoder's last hidden layer and the code."""
    return known[K] + sum(known["hidden_sizes"][:1]) * (known["layers"] is not None)


def _rebuild_coder(model: Any, state: State) -> None:
    note_epochs(model, state)
    affine, decoding = own_class("Affine"), state["decoding"]
    if model._layers_ is None:
        source = _code_units(state)
        model._encoder_ = affine(state["units"], decoding.T, source)
    else:
        source = own_class("Units")(decoding.shape[1])
    model._decoder_ = affine(source, decoding, state["units"])


def _coder(layers: Field) -> dict[str, Field]:
    return {
        **REDUCER,
        "n_components_": SIZE,
        "hidden_sizes_": as_tuple(List(SIZE)).where(
            lambda sizes, _: len(sizes) <= MOST_LAYERS, "there are too many."
        ),
        "_layers_": layers,
        "decoding": Array(FLOAT, D, _n_decoded),
        "units": UNITS,
        **TRAINING,
    }


CODER_PARTS = {"units": _units_of, "decoding": lambda model: model._decoder_.matrix}
WHITENING = {"whitening": lambda model: model._decoder_.source.scale}

SCHEMAS = {
    "PCA": Schema(
        {
            **REDUCER,
            "n_components_": SIZE,
            "components_": Array(FLOAT, K, D),
            "_units_": UNITS,
            "whitening": Maybe(Array("f8", K)),
            "explained_variance_": Array(FLOAT, K),
            "explained_variance_ratio_": Array(FLOAT, K),
            "singular_values_": Array(FLOAT, K, finite=False),
            "noise_variance_": REAL,
            "mean_": Array(FLOAT, D),
            "scale_": Array(FLOAT, D),
            "rank_": COUNT,
            "_variances_": COLUMN_VARIANCES,
            "_moments_": Maybe(MOMENTS),
        },
        WHITENING,
        lambda model, state: setattr(model, "_code_units_", _code_units(state)),
    ),
    "ICA": Schema(
        {
            **REDUCER,
            "n_components_": SIZE,
            "components_": Array(FLOAT, K, D),
            "mixing_": Array(FLOAT, D, K),
            "_units_": UNITS,
            "mean_": Array(FLOAT, D),
            "n_iter_": COUNT,
            "converged_": FLAG,
        },
    ),
    "FeatureSelector": Schema(
        {
            **REDUCER,
            "selected_": positions(D, "k"),
            "regression": Array(FLOAT, D, "k"),
            "units": UNITS,
            "explained_variance_": Array(FLOAT, "k"),
            "explained_variance_ratio_": Array(FLOAT, "k"),
            "_variances_": COLUMN_VARIANCES,
        },
        {"units": _units_of, "regression": lambda model: model._decoder_.matrix},
        _rebuild_selector,
    ),
    "Autoencoder": Schema(
        {**_coder(Maybe(_layers(variational=False))), "whitening": Maybe(Array("f8", K))},
        CODER_PARTS | WHITENING,
        _rebuild_coder,
    ),
    "VariationalAutoencoder": Schema(
        {
            **_coder(_layers(variational=True)),
            "noise_variance_": Array("f8", D),
            "_codes_": Record(
                "CodeMixture",
                weights=shares("k"),
                means=Array("f8", "k", K),
                factors=Array("f8", "k", K, K),
            ),
        },
        CODER_PARTS,
        _rebuild_coder,
    ),
}
