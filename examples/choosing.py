"""From a raw table to named, explained clusters; outliers; a map; and a product quantizer."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits, load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from untaught import (
    KMeans,
    OutlierDetector,
    SelfOrganizingMap,
    VectorQuantizer,
    compare_with_classes,
    describe_clusters,
    plot,
    scan_clusters,
    silhouette_score,
)

wine = load_wine(as_frame=True)
X = wine.data

scan = scan_clusters(make_pipeline(StandardScaler(), KMeans(random_state=0)), X)
labels = scan.best_model.predict(X)
description = describe_clusters(labels, X, n_traits=3)
print(scan, description, sep="\n\n")

strongest = description.to_frame().groupby("cluster").first()
names = strongest["strength"].gt(0).map({True: "high ", False: "low "}) + strongest["trait"]
named = names[labels].to_numpy()
scaled = scan.best_model[:-1].transform(X)
comparison = compare_with_classes(named, wine.target_names[wine.target])
print(f"\nThe clusters have a silhouette of {silhouette_score(scaled, labels):.3f}.")
print(comparison)

figure, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
plot.scan(scan, ax=axes[0])
plot.silhouettes(scaled, named, ax=axes[1])
plot.contingency(comparison, ax=axes[2])
figure.savefig("choosing.png")

mistyped = X.copy()
mistyped.loc[17, "alcohol"] *= 10
print(f"\n{OutlierDetector(random_state=0).fit(mistyped).explain(mistyped, n_rows=3)}")

digits, numbers = load_digits(return_X_y=True)
som = SelfOrganizingMap((8, 10), topology="hexagonal").fit(digits)
print(f"\n{som.summary()}")
print(f"Quantization error {som.quantization_error(digits):.1f}", end=", ")
print(f"topographic error {som.topographic_error(digits):.1%}")
plot.u_matrix(som, digits, numbers).figure.savefig("map.png")

quantizer = VectorQuantizer(64, n_subspaces=8, rotate=True, random_state=0).fit(digits)
print(f"\n{quantizer.summary()}")
codes = quantizer.transform(digits)
print("The first digit's codes:", codes[0])
_, neighbors = quantizer.search(digits[:3], codes, n_neighbors=8)
print(f"The digits whose codes are nearest to a 0, a 1 and a 2:\n{numbers[neighbors]}")
