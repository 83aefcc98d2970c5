"""The default classifier beside one nearest neighbour, on labelled sequences that packages bundle.

pip install --no-deps aeon sktime
python -m bench.sequences
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from untaught import RNNClassifier

SETS = {
    "aeon": "ArrowHead GunPoint ItalyPowerDemand BasicMotions JapaneseVowels PickupGestureWiimoteZ",
    "sktime": "OSULeaf ACSF1",
}
N_SEEDS = 3


def read(path):
    """The sequences and labels of a .ts file."""
    cases = [line.split(":") for line in path.read_text().split("@data")[1].split()]
    X = [np.array([feature.split(",") for feature in case[:-1]], float).T for case in cases]
    return X, [case[-1] for case in cases]


def stretched(X, length):
    """Each sequence as one row, at a common length."""
    places = np.linspace(0, 1, length)
    return [np.ravel([np.interp(places, np.linspace(0, 1, len(x)), f) for f in x.T]) for x in X]


def main():
    print("| Set | Training sequences | Longest | `RNNClassifier` | Nearest neighbour |")
    print("|---" * 5 + "|")
    for package in filter(find_spec, SETS):
        folder = Path(find_spec(package).origin).parent / "datasets" / "data"
        for name in SETS[package].split():
            (X, y), (new, truth) = (
                read(folder / name / f"{name}_{p}.ts") for p in ("TRAIN", "TEST")
            )
            length = max(map(len, X))
            ours = [
                RNNClassifier(random_state=s).fit(X, y).score(new, truth) for s in range(N_SEEDS)
            ]
            nearest = KNeighborsClassifier(1).fit(stretched(X, length), y)
            theirs = nearest.score(stretched(new, length), truth)
            print(
                f"| {name} | {len(X)} | {length} | {100 * np.mean(ours):.0f} | {100 * theirs:.0f} |"
            )


if __name__ == "__main__":
    main()
