"""The accuracy of PCA.impute and of the default autoencoder, beside the usual methods.

python -m bench.reduction
"""

import numpy as np
from sklearn import datasets
from sklearn.impute import KNNImputer, SimpleImputer

from untaught import PCA, Autoencoder


def imputation(rng):
    print("| Table | Hidden | `PCA(5)` | `PCA()` | `KNNImputer` |\n" + "|---" * 5 + "|")
    for name, share in ("wine", 0.1), ("breast_cancer", 0.1), ("digits", 0.1), ("digits", 0.5):
        X = getattr(datasets, f"load_{name}")().data
        X = X if name == "digits" else X / X.std(axis=0)
        holes = np.where(rng.random(X.shape) < share, np.nan, X)
        filled = [model.fit(holes).impute(holes) for model in (PCA(5), PCA())]
        filled += [model.fit_transform(holes) for model in (KNNImputer(), SimpleImputer())]
        *errors, of_means = (np.linalg.norm(each - X) for each in filled)
        print(f"| {name} | {share:.0%} |", *(f"{error / of_means:.2f} |" for error in errors))


def compression(rng):
    print("\n| Table | Code | `Autoencoder` | `PCA` |\n" + "|---" * 4 + "|")
    x, y = rng.uniform(-1, 1, (2, 1000))
    bowl = np.column_stack([x, y, 2 * x**2 + 3 * y**2 + rng.uniform(-0.2, 0.2, 1000)])
    digits, iris = datasets.load_digits().data / 16, datasets.load_iris().data
    cases = ("digits", digits, 2), ("digits", digits, 8), ("iris", iris, 2), ("bowl", bowl, 2)
    for name, X, size in cases:
        held = np.arange(len(X)) % 5 == 0
        models = [*(Autoencoder(size, random_state=seed) for seed in range(3)), PCA(size)]
        *ours, linear = (m.fit(X[~held]).reconstruction_error(X[held]).mean() for m in models)
        print(f"| {name} | {size} | {np.median(ours):.4f} | {linear:.4f} |")


if __name__ == "__main__":
    imputation(np.random.default_rng(0))
    compression(np.random.default_rng(0))
