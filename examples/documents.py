"""Documents as a sparse table: their themes, their clusters, and a search by meaning."""

import inspect

import matplotlib.pyplot as plt
import numpy as np
from scipy import integrate, interpolate, linalg, optimize, signal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from untaught import PCA, KMeans, plot

# The documents are the help texts of SciPy's functions, and their modules are the true topics.
functions = [
    (module.__name__, name, function.__doc__.split("Notes")[0])
    for module in (integrate, interpolate, linalg, optimize, signal)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__doc__ and not name.startswith("_")
]
modules, names, texts = map(np.array, zip(*functions, strict=True))
vectorizer = TfidfVectorizer(stop_words="english", token_pattern="[a-z]{3,}", sublinear_tf=True)
X, terms = vectorizer.fit_transform(texts), vectorizer.get_feature_names_out()
print(f"{X.shape[0]} documents and {X.shape[1]} terms, in {X.nnz / np.prod(X.shape):.1%} of cells")

kmeans = KMeans(8, metric="cosine", random_state=0).fit(X)
for cluster, center in enumerate(kmeans.cluster_centers_):
    size, leading = np.sum(kmeans.labels_ == cluster), terms[np.argsort(-center)[:6]]
    print(f"{size:4} documents on {', '.join(leading)}")

# Latent semantic analysis: documents are near if they use words that go together.
meanings = PCA(60, center=False).fit(X)
query = "remove noise with a lowpass filter"
matches = normalize(meanings.transform(X)) @ meanings.transform(vectorizer.transform([query]))[0]
print(f"\nNearest to {query!r}: {', '.join(names[np.argsort(-matches)[:5]])}")

plot.codes(PCA(2).fit(X), X, modules).set_title("SciPy's functions, by the words of their help")
plt.savefig("documents.png")
