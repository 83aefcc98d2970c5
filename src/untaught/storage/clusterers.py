"""What files keep of the clusterers. "k" is the number of clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from untaught.storage.fields import (
    COUNT,
    FINITE,
    FLAG,
    REAL,
    SIZE,
    Array,
    Depending,
    Field,
    Known,
    Labels,
    List,
    Maybe,
    Record,
    Tuple,
    choice,
    positions,
    require,
)
from untaught.storage.schema import FLOAT, TABLE, D, Schema, State

MOST_LEVELS = 2**16 - 1  # that the kernel's codes can tell apart

CENTERS = Array(FLOAT, "k", D)
LABELS = positions("k", None)
TOTALS = "i8 f8"  # counts of rows, or sums of their weights
EM_RUN = {"converged": Maybe(FLAG), "lower_bounds": List(REAL)}  # empty if built by hand
EM_PARTS = {
    "converged": lambda model: getattr(model, "converged_", None),
    "lower_bounds": lambda model: getattr(model, "lower_bounds_", []),
}
GAUSSIAN_ARRAYS = "weights", "means", "covariances", "precisions_cholesky"


def _n_parts(known: Known) -> int:
    return 2 * known["k"]


PER_PART = Array("f8", _n_parts).where(lambda array, _: array.min() >= 0, "must not be negative.")


def shares(*shape: Any, types: str = "f8") -> Field:
    return Array(types, *shape).where(
        lambda array, _: ((array >= 0) & (array < 1.001)).all(), "must hold probabilities."
    )


def _note_run(model: Any, state: State) -> None:
    if bounds := state["lower_bounds"]:
        model.converged_, model.n_iter_ = bool(state["converged"]), len(bounds)
        model.lower_bounds_, model.lower_bound_ = bounds, bounds[-1]


def _spreads(known: Known) -> Field:
    """Covariances, or triangular roots of precisions, in the type of the means."""
    shapes = {"full": ("k", D, D), "tied": (D, D), "diag": ("k", D), "spherical": ("k",)}
    square = known["kind"] in ("full", "tied")
    return Array(known["means"].dtype.str[1:], *shapes[known["kind"]]).where(
        lambda array, _: ((array.diagonal(0, -2, -1) if square else array) > 0).all(),
        "must have a positive diagonal.",
    )


def _gaussian_array(position: int) -> Callable[[Any], np.ndarray]:
    return lambda model: model._arrays()[position]


def _rebuild_gaussians(model: Any, state: State) -> None:
    model._keep(state["kind"], state["dtype"], *(state[name] for name in GAUSSIAN_ARRAYS))
    _note_run(model, state)


def _rebuild_classes(model: Any, state: State) -> None:
    n_levels = list(map(len, model.categories_))
    require(0 < max(n_levels) <= MOST_LEVELS, "categories: there are none, or too many.")
    model.probabilities_ = np.split(state["probabilities"], np.cumsum(n_levels)[:-1], axis=1)
    _note_run(model, state)


def _rebuild_map(model: Any, state: State) -> None:
    lattice = state["lattice"]
    require(lattice.n_units == len(model.cluster_centers_), "lattice: it has other units.")
    model.unit_coordinates_, model.neighbors_ = lattice.coordinates(), lattice.neighbors()


def _grid(types: str) -> Field:
    return Array(
        types,
        lambda known: known["lattice"].n_rows,
        lambda known: known["lattice"].n_columns,
        finite=False,
    )


SCHEMAS = {
    "KMeans": Schema(
        {
            **TABLE,
            "_cosine_": FLAG,
            "cluster_centers_": CENTERS,
            "labels_": LABELS,
            "cluster_sizes_": Array(TOTALS, "k", finite=False),
            "cluster_inertia_": Array("f8", "k", finite=False),
            "_column_inertia_": Array("f8", D, finite=False),
            "_parts_": Maybe(Tuple(PER_PART, Array("f8", _n_parts, D), PER_PART, Array("f8", D))),
            "inertia_": REAL,
            "n_iter_": COUNT,
        }
    ),
    "FuzzyCMeans": Schema(
        {
            **TABLE,
            "_m_": FINITE.where(lambda m, _: m > 1, "must be above 1."),
            "cluster_centers_": CENTERS,
            "labels_": LABELS,
            "_shares_": Array(TOTALS, "k", finite=False),
            "_radii_": Array("f8", "k", finite=False),
            "objective_": REAL,
            "partition_coefficient_": REAL,
            "n_iter_": COUNT,
            "converged_": FLAG,
        }
    ),
    "GaussianMixture": Schema(
        {
            **TABLE,
            "kind": choice("full", "tied", "diag", "spherical"),
            "dtype": choice("float32", "float64"),  # of the attributes; the arrays may be wider
            "weights": shares("k", types=FLOAT),
            "means": CENTERS,
            "covariances": Depending(_spreads),
            "precisions_cholesky": Depending(_spreads),
            "_floor_": Maybe(Array("f8", D).where(lambda a, _: a.min() > 0, "must be positive.")),
            "_n_collapsed_": COUNT,
            **EM_RUN,
        },
        {
            "kind": lambda model: model._kind,
            "dtype": lambda model: model._dtype.name,
            **{name: _gaussian_array(i) for i, name in enumerate(GAUSSIAN_ARRAYS)},
            "_floor_": lambda model: model._floor_,
            "_n_collapsed_": lambda model: model._n_collapsed_,
            **EM_PARTS,
        },
        _rebuild_gaussians,
    ),
    "CategoricalMixture": Schema(
        {
            **TABLE,
            "_library_": choice("numpy", "pandas", "polars"),
            "weights_": shares("k"),
            "categories_": List(Labels(), D),
            "probabilities": shares("k", lambda known: sum(map(len, known["categories"]))),
            **EM_RUN,
        },
        {"probabilities": lambda model: np.hstack(model.probabilities_), **EM_PARTS},
        _rebuild_classes,
    ),
    "SelfOrganizingMap": Schema(
        {
            **TABLE,
            "_lattice_": Record("Lattice", n_rows=SIZE, n_columns=SIZE, hexagonal=FLAG),
            "cluster_centers_": CENTERS,
            "labels_": LABELS,
            "hits_": _grid(TOTALS),
            "u_matrix_": _grid(FLOAT),
            "n_iter_": COUNT,
        },
        rebuild=_rebuild_map,
    ),
    "VectorQuantizer": Schema(
        {
            **TABLE,
            "codebook_": CENTERS,
            "subspace_edges_": Array("i8", "n_edges").where(
                lambda edges, known: (
                    (edges[0], edges[-1]) == (0, known[D]) and (edges[1:] > edges[:-1]).all()
                ),
                "must rise from 0 to the number of columns.",
            ),
            "distortion_": REAL,
            "compression_ratio_": REAL,
            "n_iter_": COUNT,
        }
    ),
}
