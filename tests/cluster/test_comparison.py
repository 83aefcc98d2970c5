import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from untaught import compare_with_classes


@pytest.mark.parametrize(("k", "accuracy"), [(2, 100 / 150), (3, 134 / 150)])
def test_gives_rs_table_however_the_clusters_are_numbered(iris_r, k, accuracy):
    reference, species = iris_r[f"kmeans_k{k}"], iris_r["iris"]["species"]
    labels = (np.array(reference["labels"]) + 1) % k
    result = compare_with_classes(labels, species)
    assert_array_equal(result.table, reference["contingency_species_by_cluster"])
    assert result.classes.tolist() == ["setosa", "versicolor", "virginica"]
    assert result.accuracy == pytest.approx(accuracy)
    assert result.adjusted_rand_index == pytest.approx(adjusted_rand_score(species, labels))
    information = normalized_mutual_info_score(species, labels)
    assert result.normalized_mutual_information == pytest.approx(information)


def test_the_matching_is_the_best_and_not_the_greediest():
    result = compare_with_classes([0] * 5 + [1] * 4 + [0] * 4, ["a"] * 9 + ["b"] * 4)
    assert result.matching == {1: "a", 0: "b"}
    assert result.accuracy == 8 / 13


def test_spare_clusters_come_last():
    result = compare_with_classes([-1, 7, 7, 3, 3], [True, False, False, True, True])
    assert result.clusters.tolist() == [7, 3, -1]
    assert result.matching == {7: False, 3: True}
    assert result.to_frame().loc[True, -1] == 1


def test_text_and_numbers_stay_apart():
    result = compare_with_classes([1, "1", 1.0, "01"], ["x", "y", "x", "z"])
    assert result.matching == {1: "x", "1": "y", "01": "z"}


def test_categories_keep_their_order_and_unused_ones_go():
    classes = pd.Categorical(["high", "low"], categories=["low", "middle", "high"])
    assert compare_with_classes([0, 1], classes).classes.tolist() == ["low", "high"]


def test_prints_a_short_table_with_plain_labels():
    text = str(compare_with_classes(np.arange(500), [f"<b>\x1b{i % 50}" for i in range(500)]))
    assert "<b>\\x1b0" in text
    assert "20 more rows" in text
    assert len(text.splitlines()) < 40


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ([0, 1], [0], "labels has 2 rows, but classes has 1"),
        ([], [], "one label for each row"),
        ([0, 1], ["a", None], "classes has a missing value at row 1"),
        (np.arange(6000), np.arange(6000), "an id or a measurement"),
    ],
)
def test_bad_input_is_named(labels, classes, message):
    with pytest.raises(ValueError, match=message):
        compare_with_classes(labels, classes)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [([0], [0]), ([0, 0, 0], [1, 1, 1]), ([0, 1, 2], [2, 0, 1]), ([0, 0, 0], [0, 1, 2])],
)
def test_trivial_partitions_score_as_in_scikit_learn(labels, classes):
    result = compare_with_classes(labels, classes)
    assert result.adjusted_rand_index == adjusted_rand_score(classes, labels)
    information = normalized_mutual_info_score(classes, labels)
    assert result.normalized_mutual_information == pytest.approx(information)
