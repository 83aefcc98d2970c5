"""Cluster a table as it comes: numbers in any units, text, flags and gaps."""

import io

import numpy as np
import pandas as pd

from untaught import Mixture, describe_clusters, plot, scan_clusters

# Invented customers of three kinds, written to a file and read back.
rng = np.random.default_rng(0)
kind = rng.choice(3, 1500, p=[0.5, 0.3, 0.2])
usual = np.where(rng.random(1500) < 0.8, kind, rng.integers(3, size=1500))
customers = pd.DataFrame(
    {
        "id": np.arange(1500) + 10_000,
        "age": rng.normal(np.array([26, 44, 67])[kind], 6).round(),
        "income": rng.normal(np.array([28_000, 74_000, 35_000])[kind], 9000).round(-2),
        "channel": np.array(["app", "web", "shop"])[usual],
        "has_children": rng.random(1500) < np.array([0.1, 0.8, 0.3])[kind],
    }
).set_index("id")
text = customers.mask(rng.random(customers.shape) < 0.08).to_csv()
table = pd.read_csv(io.StringIO(text), index_col="id")
print(table.head(), end="\n\n")

scan = scan_clusters(Mixture(random_state=0), table, range(1, 6))
model = scan.best_model
print(model.summary(), end="\n\n")
print(describe_clusters(model.predict(table), table), end="\n\n")

print(model.parameter_table(table).query("component == 0").round(2), end="\n\n")
print("Rows with their gaps filled in:")
print(model.impute(table)[table.isna().any(axis=1)].head().round())

plot.profiles(model).figure.savefig("messy-table.png")
