"""The Gaussian side of a fitted mixture: its attributes, their edits, and what files keep."""

import math
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.linalg import solve_triangular
from sklearn.exceptions import NotFittedError

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import by_rows
from untaught._base.report import MAX_COLUMNS, table
from untaught._checks.parameters import auto_or, check_choice, check_real
from untaught._runtime.blas import blas_threads_for
from untaught._tables.alignment import check_alignment
from untaught._tables.arrays import FLOAT64, as_floats, as_matrix, check_finite, is_finite
from untaught._tables.frames import Table, column_names
from untaught._tables.gaps import without_empty
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_positions
from untaught._tables.suppliers import count_rows, rows_at, weighted_total
from untaught.cluster._starts import weighted_rows
from untaught.cluster.describe import describe_centers
from untaught.cluster.mixture import _gaussian_parameters as forms
from untaught.cluster.mixture._covariance import (
    STEP_ROWS,
    Spreads,
    diagonals,
    rounding_floor,
    smallest_steps,
)
from untaught.cluster.mixture._em import State
from untaught.cluster.mixture._gaussian_kind import (
    RANGES,
    GaussianKind,
    Gaussians,
    overall_variances,
)
from untaught.cluster.mixture._gaussian_start import Partitions
from untaught.cluster.mixture._passes import accumulate, cells_at, passes_for
from untaught.cluster.mixture._ties import cost_of_blur, find_ties
from untaught.cluster.mixture.base import BaseMixture, Label, Part, Saved, Settings, placed
from untaught.storage.fields import COUNT, Array, Depending, Field, Known, Maybe, choice, shares
from untaught.storage.schema import FLOAT

COLLAPSED = "a component has collapsed"
ARRAYS = "weights", "means", "covariances", "precisions_cholesky"


def gaussian_fields(width: str) -> dict[str, Field]:
    """What a file keeps of Gaussians in as many columns as the size called `width`."""

    def spreads(known: Known) -> Field:
        """Covariances, or triangular roots of precisions, in the type of the means."""
        shape = forms.shown_shape(known["kind"], *known["means"].shape)
        square = known["kind"] in ("full", "tied")
        return Array(known["means"].dtype.str[1:], *shape).where(
            lambda array, _: ((array.diagonal(0, -2, -1) if square else array) > 0).all(),
            "must have a positive diagonal.",
        )

    return {
        "kind": choice(*forms.FORMS),
        "dtype": choice("float32", "float64"),  # of the attributes; the arrays may be wider
        "weights": shares("k", types=FLOAT),
        "means": Array(FLOAT, "k", width),
        "covariances": Depending(spreads),
        "precisions_cholesky": Depending(spreads),
        "floor": Maybe(Array("f8", width).where(lambda a, _: a.min() > 0, "must be positive.")),
        "n_collapsed": COUNT,
    }


class HasGaussians(BaseMixture):
    """A mixture in which some or all of the columns are jointly Gaussian."""

    covariance_type: str
    reg_covar: float | str
    means_: Editable[np.ndarray] = Editable()
    covariances_: Editable[np.ndarray] = Editable()
    precisions_: Editable[np.ndarray] = Editable()
    precisions_cholesky_: Editable[np.ndarray] = Editable()
    _edited_ = ""  # the one of those three that counts, once the user has changed any parameter
    _floor_: np.ndarray | None = None
    _n_collapsed_ = 0

    def _covariance_settings(self) -> tuple[str, float]:
        form = check_choice("covariance_type", self.covariance_type, forms.FORMS)
        return form, auto_or(check_real, "reg_covar", self.reg_covar, at_least=0) or 0

    def _gaussian_kind(self, numbers: Rows, n_components: int, gaps: bool) -> GaussianKind:
        if n_components > numbers.n_samples:
            raise ValueError(
                f"n_components={n_components} needs as many rows, "
                f"but n_samples={numbers.n_samples}."
            )
        form, ridge = self._covariance_settings()
        least = np.zeros(numbers.n_features) if ridge else rounding_floor(numbers, form)
        return GaussianKind(n_components, numbers.dtype, form, ridge, least, gaps)

    def _fit_numbers(self, settings: Settings, X: Table, sample_weight: ArrayLike | None) -> Self:
        """The fit of a table that has only numbers."""
        rows = self._read_rows(X, sample_weight, gaps=True)
        gaps = rows.missing is not None
        rows, unit = weighted_rows(without_empty(rows))
        kind = self._gaussian_kind(rows, settings.n_components, gaps)
        starter = partial(self._partitions, kind, settings.n_init is None)
        with blas_threads_for(rows.n_features):
            state = self._learn(settings, rows, unit, [kind], [starter], self._start(kind, rows))
            self._keep_gaussians(kind, state.weights, state.parameters[0], rows.n_samples)
        return self

    def _partitions(self, kind: GaussianKind, varied: bool, rows: Rows) -> Partitions:
        return Partitions(kind, "kmeans", varied, rows)

    def _start(self, kind: GaussianKind, rows: Rows) -> State | None:
        """The one start, if the user has given it."""
        return None

    def _keep_gaussians(
        self, kind: GaussianKind, weights: np.ndarray, fit: Gaussians, n_samples: int
    ) -> None:
        """Show the fit in the data's type, unless its variances are beyond that type's range."""
        if not fit.spreads.covariances.size:  # a start, after no iteration
            covariances = forms.covariances_of(fit.spreads.factors)
            fit = fit._replace(spreads=fit.spreads._replace(covariances=covariances))
        (covariances, factors, precisions, self._floor_, _), dtype = fit.spreads, kind.dtype
        self._n_collapsed_ = kind.collapse(fit, weights, n_samples).n_collapsed
        if dtype != fit.dtype and max(precisions.max(), covariances.max()) >= RANGES[dtype]:
            dtype = FLOAT64
        spreads = (forms.for_users(kind.form, each, fit.dtype) for each in (covariances, factors))
        self._show(
            kind.form, dtype, weights.astype(fit.dtype), fit.means.astype(fit.dtype), *spreads
        )

    def _show(self, form: str, dtype: DTypeLike, *arrays: np.ndarray) -> None:
        """Set the attributes from weights, means, covariances and the precisions' roots."""
        shown = (array.astype(dtype, copy=False) for array in arrays)
        self.weights_, self.means_, self.covariances_, self.precisions_cholesky_ = shown
        factors = forms.for_kernels(form, arrays[3], self.means_.shape[1])
        self.precisions_ = forms.for_users(form, forms.precisions_of(factors), dtype)
        self._unrounded_ = () if self.means_ is arrays[1] else arrays  # float32 blurs thin ones
        self._form_, self._edited_ = form, ""

    def _arrays(self) -> tuple[np.ndarray, ...]:
        """What `_show` takes: the attributes, made consistent if edited, or else unrounded."""
        if not self._edited_:
            return self._unrounded_ or tuple(vars(self)[f"{name}_"] for name in ARRAYS)
        means, spreads, _ = self._gaussians[1]
        both = forms.covariances_of(spreads.factors), spreads.factors
        return self._priors, means, *(forms.for_users(self._form_, each, FLOAT64) for each in both)

    def _saved_gaussians(self) -> Saved:
        arrays = dict(zip(ARRAYS, self._arrays(), strict=True))
        notes = {"floor": self._floor_, "n_collapsed": self._n_collapsed_}
        return {"kind": self._form_, "dtype": self._gaussians[0].dtype.name} | arrays | notes

    def _restore_gaussians(self, state: Saved) -> None:
        self._show(state["kind"], state["dtype"], *(state[name] for name in ARRAYS))
        self._floor_, self._n_collapsed_ = state["floor"], state["n_collapsed"]

    def _adopt(self, names: list[str]) -> None:
        if spreads := [name for name in names if name in forms.SPREADS]:
            self._form_ = check_choice("covariance_type", self.covariance_type, forms.FORMS)
            self._edited_, self._floor_, self._n_collapsed_ = spreads[-1], None, 0
        self._edited_, self._unrounded_ = self._edited_ or "precisions_cholesky_", ()

    @derived
    def _gaussians(self) -> tuple[GaussianKind, Gaussians]:
        """The kind of column and its parameters, in the type that they need."""
        if name := self._edited_:
            if not vars(self).keys() >= {"weights_", "means_", name}:
                raise NotFittedError(
                    "Call fit, or assign all of weights_, means_ and covariances_."
                )
            shape = len(self._priors), as_matrix(self.means_, "means_").shape[1]
            means = forms.read_array("means_", self.means_, shape)
            factors = forms.read_factors(name, getattr(self, name), self._form_, *shape)
        else:
            _, means, _, roots = self._arrays()
            factors = forms.for_kernels(self._form_, roots, means.shape[1])
        spreads = Spreads.of_factors(factors.copy(), self._floor_)
        dtype, ridge = as_floats(self.means_, "means_").dtype, self._covariance_settings()[1]
        kind = GaussianKind(len(means), dtype, self._form_, ridge, np.zeros(means.shape[1]), False)
        return kind, Gaussians(means.copy(), spreads, means.dtype)

    def _numeric_part(self, X: Table) -> Part:
        """The part of a table that has only numbers."""
        values = self._read(X, finite=False)
        if gaps := not is_finite(values):
            check_finite(values, "X", column_names(X), gaps=True)
        return self._gaussian_part(values, gaps)

    def _estimate_cells(self, numbers: np.ndarray) -> np.ndarray:
        return self._expected_numbers([self._gaussian_part(numbers, gaps=True)])

    def _gaussian_part(self, numbers: np.ndarray, gaps: bool) -> Part:
        kind, fit = self._gaussians
        if numbers.shape[1] != fit.means.shape[1]:
            raise ValueError(f"means_ must have {numbers.shape[1]} columns, as the rows have.")
        dtype, shown = (np.promote_types(numbers.dtype, t) for t in (fit.dtype, kind.dtype))
        if gaps or numbers.dtype != kind.dtype:
            kind = replace(kind, gaps=gaps, dtype=numbers.dtype)
        return Part(kind, fit, numbers, dtype, shown)

    def _expected_numbers(self, parts: list[Part]) -> np.ndarray:
        """The first part's cells, with each gap's mean given all the known cells of its row."""
        dtype = parts[-1].dtype
        filling = replace(self._gaussians[0], gaps=True, imputing=True)
        values, kinds = placed(
            [parts[0]._replace(kind=filling, cells=parts[0].cells.astype(dtype)), *parts[1:]]
        )
        terms = [kind.term(part.parameters, dtype) for kind, part in zip(kinds, parts, strict=True)]
        passes = passes_for(terms, len(self._priors), len(values), dtype)
        accumulate(passes, terms, self._priors, Block(values))
        return cells_at(values, kinds[0].place)

    def fair_bic(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        if "means_" not in vars(self) or self.flaw() not in ("", COLLAPSED):
            return super().fair_bic(X, sample_weight)
        check_alignment(X, sample_weight, {})
        parts = self._parts(rows_at(X, even_positions(count_rows(X), STEP_ROWS)))
        spiked, coarse = find_ties(values := parts[0].cells)
        kept = np.flatnonzero(~spiked if len(parts) > 1 or not spiked.all() else spiked)
        covariances = forms.for_kernels(self._form_, self._arrays()[2], len(spiked))[:, :, kept]
        covariances = covariances if covariances.shape[1] == 1 else covariances[:, kept]
        kind, (_, spreads, _) = self._gaussians
        steps, floor = smallest_steps(values) * coarse, np.maximum(spreads.floor, kind.ridge)
        cost = len(kept) and cost_of_blur(
            steps[kept], self._priors, covariances, floor[kept], self._n_collapsed_ > 0
        )
        total, count = weighted_total(self._scores_of(X, kept), sample_weight)
        return self.n_parameters_ * math.log(count) - 2 * (total - count * cost)

    fair_bic.__doc__ = BaseMixture.fair_bic.__doc__

    @by_rows
    def _scores_of(self, X: Table, kept: np.ndarray) -> np.ndarray:
        """Each row's log-likelihood, with all numbers but those `kept` taken as missing."""
        numbers, *others = self._parts(X)
        if len(kept) < numbers.cells.shape[1]:
            cells = np.full_like(numbers.cells, np.nan)
            cells[:, kept] = numbers.cells[:, kept]
            numbers = self._gaussian_part(cells, gaps=True)
        return self._evaluate_parts([numbers, *others], "densities")

    def _n_gaussian_parameters(self) -> int:
        k, d = self._gaussians[1].means.shape
        triangle = d * (d + 1) // 2
        return (
            k * d
            + {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}[self._form_]
        )

    def _gaussian_labels(self, columns: list[str]) -> list[Label]:
        pairs = combinations(columns, 2) if self._form_ in ("full", "tied") else ()
        labels = [(name, column, None) for name in ("mean", "variance") for column in columns]
        return [*labels, *(("covariance", f"{a}, {b}", None) for a, b in pairs)]

    def _draw_numbers(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        kind, (means, (_, factors, *_), _) = self._gaussians
        X = rng.standard_normal((len(components), means.shape[1]), kind.dtype)
        for c, mean in enumerate(means):
            rows, factor = np.flatnonzero(components == c), factors[min(c, len(factors) - 1)]
            if len(factor) > 1:
                X[rows] = mean + solve_triangular(factor, X[rows].T, lower=True).T
            else:
                X[rows] = mean + X[rows] / factor
        return X

    def _describe_gaussians(self, columns: list[str]) -> list[str]:
        weights, means, covariances, _ = self._arrays()
        deviations = np.sqrt(diagonals(forms.for_kernels(self._form_, covariances, len(columns))))
        note = (
            f"Note: {self._n_collapsed_} of the components have no spread in some direction. The "
            "floor on variances then sets their likelihood, so bic and aic mean little."
        )
        wide = ""
        if len(columns) > MAX_COLUMNS - 3 and hasattr(self, "_n_rows_"):
            variances = overall_variances(weights, means, deviations**2)
            wide = describe_centers(means, (weights * self._n_rows_).round(), variances, columns)
        return [
            table(
                ["means", "weight", *columns],
                ([c, f"{weights[c]:.1%}", *mean] for c, mean in enumerate(means)),
            ),
            table(
                ["deviations", *columns],
                ([c, *row] for c, row in enumerate(np.broadcast_to(deviations, means.shape))),
            ),
            wide,
            note if self._n_collapsed_ else "",
        ]

    def _flaw(self) -> str:
        return COLLAPSED if self._n_collapsed_ else ""
