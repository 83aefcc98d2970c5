from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from untaught import SelfOrganizingMap, plot


def test_a_pipeline_prepares_the_rows_that_are_placed_on_a_map(iris):
    pipeline = make_pipeline(StandardScaler(), SelfOrganizingMap((3, 4))).fit(iris)
    found, expected = (
        [path.vertices for path in plot.u_matrix(*arguments).collections[1].get_paths()]
        for arguments in [(pipeline, iris), (pipeline[-1], pipeline[0].transform(iris))]
    )
    assert_array_equal(found, expected)
