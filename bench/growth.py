"""Time and peak memory of each fit at its usual size and at ten times that.

Run it as `python -m bench.growth [JOB ...]`, on Linux with glibc, for the peak memory.
"""

import ctypes
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import untaught as u
from bench import data
from untaught._tables.rows import MEMORY_FLOOR

PATIENCE = 10  # seconds, after which a fit is not repeated
FIXED = {"max_iter": 20, "tol": 0, "random_state": 0}
JOBS = {
    "pixels": (u.KMeans(64, **FIXED), data.pixels),
    "table": (u.KMeans(20, **FIXED), data.table),
    "patches": (u.KMeans(256, **FIXED), data.patches),
    "embeddings": (u.KMeans(1024, **FIXED), data.embeddings),
    "bytes": (u.KMeans(20, **FIXED), lambda: (16 * data.table(1_000_000) + 128).astype("u1")),
    "fuzzy": (u.FuzzyCMeans(10, **FIXED), lambda: data.table(100_000)),
    "gaussian": (u.GaussianMixture(8, **FIXED), lambda: data.table(100_000)),
    "categorical": (
        u.CategoricalMixture(8, n_init=1, **FIXED),
        lambda: data.table(100_000, 30) > 0,
    ),
    "map": (u.SelfOrganizingMap((20, 20), max_iter=10), lambda: data.table(100_000)),
    "pca": (u.PCA(), lambda: data.table(1_000_000, 32)),
    "autoencoder": (u.Autoencoder(2, hidden_sizes=32, max_epochs=2), lambda: data.table(100_000)),
    "arima": (u.ARIMA((2, 1, 1)), lambda: data.table(10_000)[:, 0].cumsum()),
    "rnn": (u.RNNForecaster(max_epochs=1), lambda: data.table(10_000)[:, 0].cumsum()),
}


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(model, X):
    """The seconds of a fit, and the bytes by which it raised the process's memory at most."""
    ctypes.CDLL(None).malloc_trim(0)  # or else the fit could reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    model.fit(X)
    return time.perf_counter() - start, resident("VmHWM") - before


def warmed_up(model, X):
    """The best time and the highest peak of up to three fits.

    The first also pays for memory that the process touches for the first time, which in a virtual
    machine can take as long as the fit.
    """
    fits = [measure(model, X)]
    while len(fits) < 3 and sum(seconds for seconds, _ in fits) < PATIENCE:
        fits.append(measure(model, X))
    return min(seconds for seconds, _ in fits), max(peak for _, peak in fits)


def main(names):
    warnings.simplefilter("ignore", ConvergenceWarning)  # the iterations are fixed
    print("| Job | Usual shape | Time | At 10× | Ratio | Peak at 10× | Promise |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        model, load = JOBS[name]
        usual, large = load(), np.concatenate([load()] * 10)
        (seconds, _), (longer, peak) = (warmed_up(model, X) for X in (usual, large))
        print(
            f"| {name} | {' × '.join(f'{n:,}' for n in usual.shape)} | {seconds:.3g} s | "
            f"{longer:.3g} s | {longer / seconds:.1f} | {peak / 1e6:.0f} MB | "
            f"{max(MEMORY_FLOOR, 2 * large.nbytes) / 1e6:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or JOBS)
