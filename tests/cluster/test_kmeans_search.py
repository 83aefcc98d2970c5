"""Good optima at any size, one column, many centres, and the packed centres that serve them."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from bench.baseline import kmeans as twin
from tests.contract import threads
from untaught import KMeans, load, save
from untaught._runtime import tuning
from untaught.cluster.kmeans import _hierarchy, _lloyd, _mini_batch, _one_column


def groups(n_samples, n_features, n_groups, dtype=np.float32):
    """Well separated groups of unequal size, and the inertia about their own means."""
    rng = np.random.default_rng(n_groups)
    truth = rng.choice(n_groups, n_samples, p=rng.dirichlet(np.full(n_groups, 20)))
    places = 8 * rng.permuted(np.tile(np.arange(n_groups) // 2 % 7, (n_features, 1)), axis=1).T
    places[:, 0] = 8 * rng.permutation(n_groups) ** 0.7
    X = places[truth] + rng.standard_normal((n_samples, n_features))
    means = twin.update_centers(X, truth, n_groups)[0]
    return X.astype(dtype), np.square(X - means[truth]).sum()


@pytest.mark.parametrize("init", ["k-means++", "random", "hierarchical"])
@pytest.mark.parametrize("shape", [(3000, 40, 50), (30_000, 10, 50), (20_000, 16, 600)])
def test_well_separated_groups_are_found_at_any_size(shape, init):
    X, optimum = groups(*shape)
    for seed in range(3):
        assert KMeans(shape[2], init=init, random_state=seed).fit(X).inertia_ < 1.0001 * optimum


@pytest.mark.parametrize(("shape", "apart"), [((5000, 300, 5), 8), ((8000, 100, 20), 10)])
def test_small_groups_are_found_in_the_noise_of_many_columns(shape, apart, rng):
    n_samples, n_features, k = shape
    shares = np.geomspace(1, 0.1, k)
    places = rng.standard_normal((k, n_features)) * apart / np.sqrt(2 * n_features)
    X = rng.normal(places[rng.choice(k, n_samples, p=shares / shares.sum())]).astype(np.float32)
    optimum = KMeans(k, init=places).fit(X).inertia_
    for seed in range(3):
        assert KMeans(k, random_state=seed).fit(X).inertia_ < 1.0001 * optimum


COLUMNS = {
    "normal": lambda rng: rng.standard_normal(300),
    "heavy tails": lambda rng: rng.standard_cauchy(300),
    "timestamps": lambda rng: 1.7e9 + rng.exponential(100, 300),
    "repeats": lambda rng: rng.poisson(30, 300),
    "ties": lambda rng: np.arange(60),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("weighted", [False, True])
def test_one_column_is_solved_exactly(isa, name, weighted, rng):
    x = COLUMNS[name](rng).astype(float)
    weights = rng.random(len(x)) + 0.01 if weighted else None
    least = twin.least_inertias(x, 25, weights)
    for k in range(2, 26):
        model = KMeans(k).fit(x[:, None], sample_weight=weights)
        assert model.inertia_ == pytest.approx(least[k - 1], rel=1e-7)
        assert (np.diff(model.cluster_centers_[:, 0]) > 0).all()


def test_a_long_column_beats_every_restart(rng, monkeypatch):
    X = rng.lognormal(size=(40_000, 1))
    exact = KMeans(12).fit(X).inertia_
    assert exact <= KMeans(12, n_init=5, refine=False, tol=0, random_state=0).fit(X).inertia_
    monkeypatch.setattr(_one_column, "MOST_ROWS", 16_000)
    assert exact <= KMeans(12, random_state=0).fit(X).inertia_ < 1.02 * exact


def test_a_column_whose_totals_hide_its_clusters_is_searched_instead(rng):
    x = np.r_[rng.random(100), 5 + rng.random(100), 1e15]
    found = np.sort(KMeans(3, random_state=0).fit(x[:, None]).cluster_centers_[:, 0])
    assert_allclose(found, [x[:100].mean(), x[100:200].mean(), 1e15])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_features", [7, 50])
def test_local_steps_end_with_exact_labels_near_a_fixed_point(isa, dtype, metric, n_features, rng):
    X = (rng.standard_normal((6000, n_features)) / np.arange(1, n_features + 1) ** 0.5).astype(
        dtype
    )
    model = KMeans(515, metric=metric, refine=False, random_state=0).fit(X)
    centers = model.cluster_centers_
    assert_array_equal(model.labels_, model.predict(X))
    assert_allclose(model.inertia_, -model.score(X))
    finished = KMeans(515, metric=metric, init=centers, tol=0).fit(X)
    assert model.inertia_ < 1.005 * finished.inertia_


def test_a_local_step_follows_its_twin(isa, rng):
    X = rng.standard_normal((5000, 30))
    model = KMeans(600, init=lambda X, k, random_state: X[:k], refine=False, max_iter=2)
    with pytest.warns(UserWarning, match="did not converge"):
        model.fit(X)
    labels = twin.assign(X, X[:600])[0]
    labels_then = twin.assign_locally(X, twin.update_centers(X, labels, 600)[0], labels, 64)
    assert_allclose(model.cluster_centers_, twin.update_centers(X, labels_then, 600)[0])


def test_seeds_in_batches_are_as_good_as_greedy_ones(rng):
    X = groups(4000, 5, 100)[0]
    ours = KMeans(520, max_iter=0, random_state=0).fit(X).inertia_
    assert ours < 1.1 * twin.assign(X, twin.greedy_seeds(X, 520, rng))[1].sum()


def test_a_hierarchical_start_beats_greedy_seeds_and_serves_very_many_clusters(monkeypatch):
    X = groups(6000, 5, 30)[0]
    model = KMeans(200, init="hierarchical", max_iter=0, random_state=0).fit(X)
    assert model.inertia_ < KMeans(200, max_iter=0, random_state=0).fit(X).inertia_
    monkeypatch.setattr(_lloyd, "MOST_FLAT_CLUSTERS", 100)
    assert KMeans(200, max_iter=0, random_state=0).fit(X).inertia_ == model.inertia_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_first_step_among_near_centres_goes_part_of_lloyds_way(metric, monkeypatch, rng):
    X, weights = rng.random((3000, 5)), rng.random(3000)
    model = KMeans(200, init="hierarchical", metric=metric, max_iter=1, tol=0, random_state=0)
    full = model.set_params(refine=False).fit(X, sample_weight=weights).inertia_
    monkeypatch.setattr(_hierarchy, "MOST_TRIED", 100)
    monkeypatch.setattr(_hierarchy, "NEAR", 199)
    assert model.fit(X, sample_weight=weights).inertia_ == pytest.approx(full, rel=1e-5)
    monkeypatch.setattr(_hierarchy, "NEAR", 20)
    near = model.fit(X, sample_weight=weights).inertia_
    assert model.n_iter_ == 1
    assert_array_equal(model.labels_, model.predict(X))
    assert full < near < model.set_params(max_iter=0).fit(X, sample_weight=weights).inertia_


def test_a_bad_start_does_not_loosen_the_stop(rng):
    X = rng.random((6000, 4))
    near, far = (
        KMeans(10, init=lambda X, k, random_state, by=by: X[:k] + by, refine=False).fit(X)
        for by in (0, 30)
    )
    assert far.inertia_ < 1.03 * near.inertia_


@pytest.mark.parametrize("options", [{"init": "hierarchical"}, {"n_init": 5}, {"n_clusters": 520}])
def test_work_side_by_side_gives_the_same_bits(options, rng, monkeypatch):
    monkeypatch.setattr(tuning, "WORK_PER_THREAD", 2**20)
    X, fits = rng.standard_normal((6000, 20)), []
    for count in 1, 3:
        with threads(count):
            fits.append(KMeans(**{"n_clusters": 40} | options, random_state=0).fit(X))
    assert_array_equal(*(model.cluster_centers_ for model in fits))


def test_init_may_be_a_function(iris):
    def first_rows(X, n_clusters, random_state):
        assert isinstance(random_state, np.random.RandomState)
        return X[:n_clusters]

    model = KMeans(3, init=first_rows, refine=False).fit(iris)
    assert_array_equal(model.labels_, KMeans(3, init=iris[:3]).fit(iris).labels_)
    with pytest.raises(ValueError, match=r"init must .*\(3, 4\)"):
        KMeans(3, init=lambda X, n_clusters, random_state: X[:2]).fit(iris)


def test_no_iterations_leave_the_start(iris):
    model = KMeans(3, init=iris[:3], max_iter=0, refine=True).fit(iris)
    assert_array_equal(model.cluster_centers_, iris[:3])
    assert_array_equal(model.labels_, cdist(iris, iris[:3]).argmin(axis=1))
    assert model.n_iter_ == 0
    seeds = KMeans(3, max_iter=0).fit(iris).cluster_centers_
    assert (cdist(seeds, iris).min(axis=1) == 0).all()


@pytest.fixture
def served(rng, dtype):
    """Rows, and a model with enough centres and columns to pack them as bytes."""
    X = rng.standard_normal((1500, 90)).astype(dtype)
    return X, KMeans(300, init=X[:300], max_iter=2, tol=0, refine=False).fit(X)


def nearest(X, model):
    return cdist(X.astype(float), np.array(model.cluster_centers_, float)).argmin(axis=1)


def test_packed_centres_are_exact_for_any_rows(isa, served):
    X, model = served
    for rows in X[:1], X[:33].astype("f4"), X[:70].astype("f8"), X, X[:9] * 1e6, X[:9].astype("f2"):
        assert_array_equal(model.predict(rows), nearest(rows, model))
    assert_array_equal(model.predict(np.asfortranarray(X[:70])), model.labels_[:70])
    assert_array_equal(model.transform(X[:2]), model.transform(X)[:2])


def test_packed_centres_follow_edits_copies_and_files(served, tmp_path):
    X, model = served
    model.predict(X[:1])
    twins = copy.copy(model), pickle.loads(pickle.dumps(model))
    save(model, tmp_path / "model.npz")
    for other in *twins, load(tmp_path / "model.npz"):
        assert_array_equal(other.predict(X[:50]), model.labels_[:50])
    model.cluster_centers_[7] = X[0] + 1
    assert model.predict(X[:1] + 1) == 7
    model.cluster_centers_ = X[::-1][:300].copy()
    assert model.predict(X[-1:]) == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_small_batches_give_the_result_of_the_full_step(served, metric, monkeypatch, tmp_path):
    X, model = served
    model.set_params(metric=metric).fit(X)
    full, before = copy.deepcopy(model), copy.copy(model.partial_fit(X[:0:-40]))
    batches = [X[:0:-40], *np.split(X[:600] + 0.1, 20)]
    for batch in batches[1:]:
        assert_array_equal(model.partial_fit(batch).labels_, model.predict(batch))
    assert_array_equal(before.predict(X[:200]), nearest(X[:200], before))
    save(model, tmp_path / "model.npz")
    monkeypatch.setattr(_mini_batch, "MANY_CELLS", np.inf)
    for batch in batches:
        full.partial_fit(batch)
    model, full = load(tmp_path / "model.npz").partial_fit(X), full.partial_fit(X)
    for name in "cluster_centers_", "cluster_sizes_", "cluster_inertia_", "_column_inertia_":
        assert_allclose(getattr(model, name), getattr(full, name), rtol=1e-6, atol=1e-7)


def test_small_batches_regroup_when_the_stream_moves(served):
    X, model = served
    far = X[:600] * 4 + 6
    for batch in np.split(far, 20):
        model.set_params(refine="auto", random_state=0).partial_fit(batch)
    assert len(np.unique(model.predict(far))) > 1
    assert model.cluster_sizes_.sum() == len(X) + len(far)


def test_threads_may_predict_while_another_learns(served):
    X, model = served
    own = np.array(model.cluster_centers_[:40])  # which only these very rows then join

    def work(task):
        return model.partial_fit(own).labels_ if task % 4 == 0 else model.predict(own)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, range(200))), [np.arange(40)] * 200)
    assert model.cluster_sizes_.sum() == len(X) + 50 * 40
