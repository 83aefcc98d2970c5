"""Forges files with valid checksums, and uses every model that loads. A crash ends this process.

python -m tests.storage.forgery [number of forgeries of each case] [seed]
"""

import contextlib
import copy
import faulthandler
import sys
import warnings

import numpy as np
from polars.exceptions import PanicException

from tests.storage.files import forged, loaded, saved, tree_of
from tests.storage.models import CASES, fitted, questions

INTEGERS = [-(2**63), -1, 0, 1, 2, 3, 4, 5, 17, 70, 72, 1000, 19_999, 2**31 - 1, 2**31, 2**63 - 1]
REALS = [np.nan, np.inf, -np.inf, 0.0, -1.0, 1.0, 5e-324, 1e-300, 1 + 1e-15, 1e30, 1e308, -1e308]
TEXTS = "full tied diag spherical elman gru lstm float32 float64 month day tick offset s ns count"
STRANGERS = [None, True, 3, 0.5, "", "os.system", [], [[]], {}, (1,), np.zeros(0), np.zeros((3, 3))]
TYPES = ["f2", "f4", "f8", ">f8", "i1", "i4", "i8", "u8", "?", "U2", "M8[s]", object]


def places(tree):
    """Every (container, key) in a tree. Long lists give only their first items."""
    for key in tree if isinstance(tree, dict) else range(min(len(tree), 11)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def pick(rng, options):
    return copy.deepcopy(options[rng.integers(len(options))])


def altered(value, rng):
    """Mostly of the same type, which is what gets past the first checks."""
    if value is None or rng.random() < 0.1:
        return pick(rng, STRANGERS)
    if isinstance(value, np.ndarray):
        return altered_array(value, rng)
    if isinstance(value, list):
        return pick(rng, [value[:-1], value + value[:1], value[::-1], value * 30])
    if isinstance(value, dict):
        return pick(rng, [dict(list(value.items())[1:]), {**value, "extra": 1}, None])
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return pick(rng, [value - 1, value + 1, *INTEGERS])
    return pick(rng, REALS if isinstance(value, float) else TEXTS.split())


def altered_array(array, rng):
    kind, axis = rng.integers(6), rng.integers(max(array.ndim, 1))
    with contextlib.suppress(ValueError, TypeError, OverflowError, IndexError):
        if kind == 0:
            return array.astype(pick(rng, TYPES))
        if kind == 1:
            return array.take(range(pick(rng, [0, 1, 2, 3, 200])), axis, mode="wrap")
        if kind == 2:
            return pick(rng, [array.T, array[None], array.ravel(), np.asfortranarray(array)])
        array, cells = array.copy(), rng.random(array.shape) < pick(rng, [0.2, 0.9, 1])
        array[cells] = pick(rng, REALS if array.dtype.kind == "f" else INTEGERS)
    return array


def reorder(state, rng):
    """Another ARIMA process that agrees with itself, over a series with other gaps."""
    p, d, q, P, D, Q = (pick(rng, [0, 0, 1, 1, 2, 4]) for _ in range(6))
    process = state["process"]
    if "estimate" not in state and rng.random() < 0.5:
        process["conditional"][0], p, d, q, P, D, Q = True, pick(rng, [0, 1, 35, 71]), 0, 0, 0, 0, 0
    order = [p, d, q, P, D, Q, pick(rng, [1, 2, 4, 17, 35, 71, 300]), rng.random() < 0.5]
    coefs = rng.normal(size=p + q + P + Q) * pick(rng, [0, 0.2, 0.2, 2, 1e200])
    process |= {"orders": np.array([order], np.int32), "coefs": coefs[None]}
    process["states"] = [np.zeros(0), np.zeros(2, np.int64)]  # so that the series is filtered again
    if "estimate" in state:
        state["estimate"] |= {"order": order, "coefs": coefs.tolist(), "curvature": []}
    values = state["series"]["values"]
    gaps = rng.random(len(values)) < pick(rng, [0, 0.1, 0.5, 0.9])
    gaps[:: order[6] + rng.integers(2)] |= rng.random() < 0.3
    values[gaps] = np.nan


def use(model, name):
    case = CASES[name]
    going_on = [
        lambda: model.partial_fit(case.X),
        lambda: model.set_params(warm_start=True).fit(case.X),
    ]
    calls = list(questions(model, name).values())
    for call in [*calls, *going_on, *calls[-4:]]:
        with contextlib.suppress(Exception, PanicException):  # polars' is a BaseException
            call()


def main(count=60, seed=0):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    n_loaded = 0
    for number, name in enumerate(CASES):
        faulthandler.dump_traceback_later(120 + count, exit=True)  # a hang counts as a crash
        original = tree_of(saved(fitted(name)))
        for trial in range(count):
            rng, tree = np.random.default_rng([seed, number, trial]), copy.deepcopy(original)
            n_changes = pick(rng, [1, 1, 1, 2, 3])
            if "errors" in tree["state"] and trial % 2:
                print(name, trial, "reordered", flush=True)
                reorder(tree["state"], rng)
                n_changes -= 1
            for _ in range(n_changes):
                spots = list(places(tree if rng.random() < 0.1 else tree["state"]))
                container, key = spots[rng.integers(len(spots))]
                container[key] = altered(container[key], rng)
                print(name, trial, key, f"{container[key]!r:.60}".split("\n")[0], flush=True)
                if not isinstance(tree.get("state"), dict) or not tree["state"]:
                    break
            try:
                model = loaded(forged(tree))
            except ValueError:
                continue
            use(model, name)
            n_loaded += 1
    print(f"{n_loaded} of {count * len(CASES)} forgeries loaded")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
