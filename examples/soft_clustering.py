"""Give each row a distribution over clusters: two ways for measurements, one for categories."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

from untaught import (
    CategoricalMixture,
    FuzzyCMeans,
    GaussianMixture,
    compare_with_classes,
    plot,
    scan_clusters,
)

iris = load_iris(as_frame=True)
species = iris.target_names[iris.target]

fuzzy = FuzzyCMeans(3, random_state=0).fit(iris.data)
print(fuzzy.summary())
memberships = fuzzy.predict_proba(iris.data)
torn = memberships.max(axis=1).argmin()
print(f"\nFlower {torn} is the hardest to place: {memberships[torn].round(2)}\n")

# Gaussians can be long and tilted, as the species are.
gaussians = GaussianMixture(3, random_state=0).fit(iris.data)
print(compare_with_classes(gaussians.predict(iris.data), species))

# Invented patients with one of three illnesses. A tenth of their symptoms were not recorded.
rng = np.random.default_rng(0)
symptoms = ["fever", "cough", "rash", "nausea", "headache", "cramps"]
chances = np.array(
    [
        [0.9, 0.9, 0.1, 0.1, 0.7, 0.1],
        [0.8, 0.1, 0.9, 0.1, 0.2, 0.1],
        [0.2, 0.1, 0.1, 0.9, 0.3, 0.8],
    ]
)
illness = rng.choice(3, 2000, p=[0.5, 0.3, 0.2])
answers = np.where(rng.random((2000, 6)) < chances[illness], "yes", "no")
patients = pd.DataFrame(answers, columns=symptoms).mask(rng.random(answers.shape) < 0.1)

scan = scan_clusters(CategoricalMixture(random_state=0), patients, range(1, 5))
best = scan.best_model
print(f"\n{best.summary()}")

newcomer = pd.DataFrame([["yes", None, "yes", None, "no", None]], columns=symptoms)
print("\nA new patient's classes:", best.predict_proba(newcomer)[0].round(2))
print(f"With the gaps filled in:\n{best.impute(newcomer)}")

figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
plot.clusters(fuzzy, iris.data, ax=axes[0, 0]).set_title("Fuzzy c-means")
plot.clusters(gaussians, iris.data, ax=axes[0, 1]).set_title("A mixture of Gaussians")
plot.profiles(best, ax=axes[1, 0]).set_title("Three illnesses")
plot.scan(scan, ax=axes[1, 1]).set_title("How many illnesses?")
figure.savefig("soft-clustering.png")
