import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import tfctr
from tests import oracles
from tfctr import FM, FeatureLayout, Field, InputError
from tfctr.chunks import take
from tfctr.native import sampling
from tfctr.solvers import gibbs

LAYOUT = FeatureLayout([Field("user", 30), Field("item", 20), Field("tags", 8, slots=2)])


def planted(rows, seed=0):
    """Rows, and their true scores under an FM of rank 2."""
    world, random = np.random.default_rng(1), np.random.default_rng(seed)
    theta = world.normal(0, 0.6, (LAYOUT.num_rows, 3))
    ids = random.integers([30, 20, 4, 4], size=(rows, 4)) + np.array([0, 0, 0, 4])
    ids[::3, 3] = -1
    chunk = {"ids": ids.astype(np.int32), "values": random.uniform(0.5, 1, ids.shape).astype(np.float32)}
    return chunk, scores_of(theta, chunk)


def scores_of(theta, chunk):
    x = np.where(chunk["ids"] < 0, 0, chunk["values"])[..., None]
    scaled = theta[chunk["ids"] + LAYOUT.offsets[LAYOUT.slot_fields]] * x
    return scaled[..., -1].sum(axis=1) + oracles.fm_pairs(scaled[..., :-1]).ravel()


def test_a_sweep_draws_each_id_from_its_posterior_given_the_rest():
    random, (chunk, targets) = np.random.default_rng(0), planted(60)
    theta, noise = random.normal(0, 0.5, (2, LAYOUT.num_rows, 8)).astype(np.float32)
    means, priors = random.uniform(0.5, 2, (2, 3, 8)).astype(np.float32)
    precisions, groups = random.uniform(0.5, 2, 60).astype(np.float32), gibbs._groups(LAYOUT)
    expected, entries = theta.astype(float), gibbs._entries(LAYOUT, chunk)
    for j in np.flatnonzero(np.diff(entries.starts)):
        expected[j] = 0
        without, slopes = scores_of(expected, chunk), []
        for expected[j] in np.eye(8):
            slopes.append(scores_of(expected, chunk) - without)
        slopes, prior = np.array(slopes), priors[groups[j]]
        precision = slopes * precisions @ slopes.T + np.diag(prior)
        mean = np.linalg.solve(
            precision, slopes * precisions @ (targets - without) + prior * means[groups[j]]
        )
        expected[j] = mean + np.linalg.solve(np.linalg.cholesky(precision).T, noise[j])

    sampling.score_rows(entries, theta, sums := np.empty((60, 8), np.float32))
    assert_allclose(sums[:, -1], scores_of(theta, chunk), atol=1e-4)
    sums[:, -1] = targets - sums[:, -1]
    sampling.sweep(7)(entries, theta, noise, groups, means, priors, sums, precisions)
    assert_allclose(theta, expected, atol=2e-3)
    assert_allclose(sums[:, -1], targets - scores_of(expected, chunk), atol=5e-3)


@pytest.mark.parametrize("mean", [-6.0, -0.5, 0.0, 2.0])
def test_truncated_normals_have_their_distribution(mean):
    draws = sampling.positive_normals(np.full(5000, mean, np.float32), np.random.default_rng(0))
    assert scipy.stats.kstest(draws, scipy.stats.truncnorm(-mean, np.inf, mean).cdf).pvalue > 0.01


@pytest.mark.parametrize("probit", [False, True])
def test_the_model_comes_close_to_the_truth_and_to_the_mean_of_the_samples(probit, monkeypatch):
    chunk, truth = planted(12_000)
    noisy = truth + np.random.default_rng(5).normal(size=len(truth))
    chunk["labels"] = (noisy > 0 if probit else noisy).astype(np.float32)
    train, test = take(chunk, np.arange(8000)), take(chunk, np.arange(8000, 12_000))
    sampler, samples, add = (
        gibbs.GibbsSampler(FM(LAYOUT, 32, activation=None), probit),
        [],
        gibbs.GibbsSampler._sweep,
    )
    entries, sums = gibbs._entries(LAYOUT, test), np.empty((4000, 8), np.float32)

    def recording(*given):
        found = add(*given)
        sampling.score_rows(entries, sampler.theta, sums)
        samples.append(sums[:, -1] + sampler.bias)
        return found

    def loss(scores):
        if probit:
            return tfctr.metrics.log_loss(test["labels"], scipy.stats.norm.cdf(scores).mean(axis=0))
        return np.mean((np.mean(scores, axis=0) - test["labels"]) ** 2)

    monkeypatch.setattr(gibbs.GibbsSampler, "_sweep", recording)
    for _ in range(8):
        sampler.learn([train])
    assert sampler.loss([test]) == pytest.approx(loss(samples[32:]), abs=0.002)
    assert sampler.loss([test]) < 1.04 * loss([truth[8000:]])


def ratings(rows, seed=0):
    chunk, truth = planted(rows, seed)
    columns = {name: [f"x{i}" for i in ids] for name, ids in zip("abc", chunk["ids"].T, strict=False)}
    return {**columns, "stars": 3 + truth + np.random.default_rng(seed).normal(0, 0.3, rows)}


def test_the_pipeline_exports_an_ordinary_fm_that_repeats_and_takes_a_warm_start(tmp_path):
    options = {"label": "stars", "task": "regression", "solver": "gibbs", "epochs": 3, "embedding_dim": 32}
    first, test = tfctr.train(ratings(4000), output=tmp_path / "m", **options), ratings(500, 1)
    loaded = tfctr.load(first.version)
    assert type(loaded.model) is FM
    assert np.std(loaded.predict(test) - test["stars"]) < 0.7 * np.std(test["stars"])
    assert_array_equal(tfctr.train(ratings(4000), **options).predict(test), first.predict(test))
    second = tfctr.train(ratings(4000, 2), output=tmp_path / "m", warm_start=tmp_path / "m", force=True)
    assert (second.settings.model, second.settings.solver) == ("fm", "fused")
    assert second.settings.learning_rate == 0.05 / 8
    assert np.std(second.predict(test) - test["stars"]) < 0.7 * np.std(test["stars"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "ffm"}, "trains fm of order 2"),
        ({"order": 3}, "trains fm of order 2"),
        ({"l2": 0.1}, "no use for l2"),
        ({"model": "deepfm"}, 'solver="gibbs" needs model'),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        tfctr.train(ratings(200), label="stars", task="regression", solver="gibbs", **options)


def test_rows_that_repeat_an_id_add_up_and_train():
    random, layout = np.random.default_rng(0), FeatureLayout([8, Field("seen", 8, 20, "field_0")])
    ids = random.integers(8, size=(3000, 21)).astype(np.int32)
    chances = 1 / (1 + np.exp(2.5 - (ids[:, 1:] == ids[:, :1]).sum(axis=1) / 2 - ids[:, 0] / 3))
    rows = {"ids": ids, "labels": (random.random(3000) < chances).astype(np.float32)}
    sampler, entries = gibbs.GibbsSampler(FM(layout, 32, activation=None), True), gibbs._entries(layout, rows)
    counts = [np.bincount(row, minlength=8) for row in ids]
    assert_array_equal(scipy.sparse.csc_array(tuple(entries[::-1])).toarray(), counts)
    losses = [sampler.learn([rows]) for _ in range(3)]
    assert losses[-1] < tfctr.metrics.log_loss(rows["labels"], np.full(3000, rows["labels"].mean()))


def test_a_search_tries_it_and_outlives_its_failure(monkeypatch, caplog):
    caplog.set_level("INFO", "tfctr")
    monkeypatch.setattr(gibbs, "_LARGEST_SCORE", 0)
    result = tfctr.train(ratings(600), label="stars", task="regression", model="fm", epochs=2)
    assert result.settings.solver == "fused"
    assert "Gave up fm by Gibbs sampling" in caplog.text
