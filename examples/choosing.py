"""Choosing and judging clusters; a map; and a product quantizer."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits, load_iris

from untaught import (
    KMeans,
    SelfOrganizingMap,
    VectorQuantizer,
    compare_with_classes,
    plot,
    scan_clusters,
    silhouette_score,
)

iris = load_iris()
species = iris.target_names[iris.target]

scan = scan_clusters(KMeans(random_state=0), iris.data, range(1, 21))
print(scan)

labels = scan.models[3].labels_
comparison = compare_with_classes(labels, species)
print(f"\nThree clusters have a silhouette of {silhouette_score(iris.data, labels):.3f}.")
print(comparison, end="\n\n")
for cluster, name in comparison.matching.items():
    center, mean = scan.models[3].cluster_centers_[cluster], iris.data[species == name].mean(axis=0)
    print(f"Centre {cluster} is {center.round(2)}; the mean of {name} is {mean.round(2)}.")

figure, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
plot.scan(scan, ax=axes[0])
plot.silhouettes(iris.data, labels, ax=axes[1])
plot.contingency(comparison, ax=axes[2])
figure.savefig("choosing.png")

digits, numbers = load_digits(return_X_y=True)
som = SelfOrganizingMap((8, 10), topology="hexagonal").fit(digits)
print(f"\n{som.summary()}")
print(f"Quantization error {som.quantization_error(digits):.1f}", end=", ")
print(f"topographic error {som.topographic_error(digits):.1%}")
plot.u_matrix(som, digits, numbers).figure.savefig("map.png")

quantizer = VectorQuantizer(64, n_subspaces=8, random_state=0).fit(digits)
print(f"\n{quantizer.summary()}")
print("The first digit's codes:", quantizer.transform(digits)[0])
