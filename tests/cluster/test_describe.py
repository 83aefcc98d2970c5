import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from untaught import describe_clusters

LABELS = np.repeat(["new", "loyal", "lapsed"], 100)


@pytest.fixture
def customers(rng):
    return pd.DataFrame(
        {
            "id": [f"c{i}" for i in range(300)],
            "spend": 50 + 40 * (LABELS == "loyal") + rng.normal(size=300),
            "plan": np.where(LABELS == "new", "<b>trial</b>", rng.choice(["basic", "plus"], 300)),
            "email": np.where(LABELS == "lapsed", None, "yes"),
            "seen": pd.Timestamp("2024-06-01") - pd.to_timedelta(300 * (LABELS == "lapsed"), "D"),
            "noise": rng.normal(size=300),
        }
    )


@pytest.mark.parametrize(
    "kind", [pd.DataFrame, pl.from_pandas, lambda X: pl.from_pandas(X).to_arrow()]
)
def test_every_kind_of_column_is_told_in_its_own_units(customers, kind):
    frame = describe_clusters(LABELS, kind(customers)).to_frame()
    traits = frame.set_index("trait", append=True)
    assert traits.loc[("loyal", "spend"), "in cluster"] == pytest.approx(90, abs=0.5)
    assert traits.loc[("loyal", "spend"), "overall"] == pytest.approx(customers["spend"].mean())
    assert traits.loc[("new", "plan = <b>trial</b>"), "in cluster"] == 1
    assert traits.loc[("lapsed", "email is missing"), "overall"] == pytest.approx(1 / 3)
    assert traits.loc[("lapsed", "seen"), "in cluster"] == pd.Timestamp("2023-08-06")
    assert not frame["trait"].str.match("id|noise").any()
    assert set(frame["size"]) == {100}


def test_strength_is_the_correlation_with_belonging(customers):
    frame = describe_clusters(LABELS, customers[["spend"]]).to_frame()
    expected = [np.corrcoef(label == LABELS, customers["spend"])[0, 1] for label in frame.index]
    assert_allclose(frame["strength"], expected, atol=0.005)


def test_documents_are_told_by_the_terms_that_they_have(rng):
    counts = rng.random((300, 50)) < 0.05
    counts[:100, 7] = counts[100:200, 21] = counts[200:, 40] = True
    names = [f"term{j}" for j in range(50)]
    frame = describe_clusters(LABELS, scipy.sparse.coo_array(counts), names=names).to_frame()
    assert frame["trait"].to_dict() == {"new": "term7", "loyal": "term21", "lapsed": "term40"}


def test_weights_count_as_copies(customers, rng):
    weights = rng.integers(3, size=300)
    weighted = describe_clusters(LABELS, customers[["spend"]], sample_weight=weights).to_frame()
    repeated = customers[["spend"]].loc[customers.index.repeat(weights)]
    expected = describe_clusters(LABELS.repeat(weights), repeated).to_frame()
    pd.testing.assert_frame_equal(weighted, expected, check_dtype=False)


def test_chance_is_no_trait(rng):
    frame = describe_clusters(LABELS, rng.normal(size=(300, 200))).to_frame()
    assert set(frame["trait"]) == {"(nothing)"}


def test_a_dask_table_is_described_as_in_memory(customers):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(customers, 3)
    assert describe_clusters(LABELS, lazy) == describe_clusters(LABELS, customers)


def test_users_text_stays_text_in_a_notebook(customers):
    assert "&lt;b&gt;trial" in describe_clusters(LABELS, customers)._repr_html_()


def test_labels_that_do_not_match_the_rows_are_refused(customers):
    with pytest.raises(ValueError, match="300 rows, but labels has 2"):
        describe_clusters([0, 1], customers)
    with pytest.raises(ValueError, match="different order"):
        describe_clusters(pd.Series(LABELS)[::-1], customers)


def test_a_few_rows_are_enough_for_a_stark_trait():
    report = describe_clusters([0, 0, 0, 1, 1, 1], pd.DataFrame({"kg": [1, 2, 1, 10, 11, 12]}))
    assert report.to_frame()["trait"].tolist() == ["kg", "kg"]


def test_a_sparse_table_is_described_from_all_its_rows_and_with_its_gaps(rng, monkeypatch):
    labels = np.arange(300) % 3
    X = (rng.random((300, 5)) < 0.3) * (rng.normal(size=(300, 5)) + 4 * np.eye(3, 5)[labels])
    X[(labels == 1) & (rng.random(300) < 0.5), 0] = np.nan
    expected = describe_clusters(labels, X).to_frame()
    monkeypatch.setattr("untaught.cluster.describe.STREAMED_CELLS", 100)
    for name in "BLOCK_BYTES", "DENSE_BYTES":
        monkeypatch.setattr(f"untaught._runtime.tuning.{name}", 100)
    found = describe_clusters(labels, scipy.sparse.csr_array(X)).to_frame()
    assert "x0 is missing" in found["trait"].tolist()
    pd.testing.assert_frame_equal(found, expected)
