"""The search's walk, on loss surfaces whose minimum is known."""

import itertools
import math
from types import SimpleNamespace

import pytest

from tests.logs import log
from tfctr import FeatureLayout, Settings
from tfctr.models.kind import ShallowKind
from tfctr.pipeline.components import evaluator
from tfctr.training import defaults, fitting, search
from tfctr.training.fitting import Fit
from tfctr.training.loop import History


def walk(loss):
    """The best powers of two of l2 and of the rate, and every pair that was tried."""
    start, tried = Settings(model="fm", l2=1, learning_rate=1, solver="fused"), []
    for options in (steps := search.Walk(start, search.moves_for(start), {}, leaps=False)):
        tried.append((round(math.log2(options["l2"])), round(math.log2(options["learning_rate"]))))
        steps.loss = loss(*tried[-1])
    return min(tried, key=lambda place: loss(*place)), tried


@pytest.mark.parametrize("goal", [(0, 0), (-4, 3), (2, -2), (5, 0), (0, 4)])
def test_the_walk_finds_the_bottom_of_a_bowl_and_repeats_no_trial(goal):
    found, tried = walk(lambda l2, rate: 1 + (l2 - goal[0]) ** 2 + (rate - goal[1]) ** 2)
    assert found == goal and len(set(tried)) == len(tried)


def test_the_walk_leaves_the_plateau_on_which_all_factors_are_zero():
    assert walk(lambda l2, rate: 9 if l2 > -3 else 1 + abs(l2 + 5) + abs(rate))[0] == (-5, 0)


def test_the_walk_follows_a_valley_along_which_both_options_grow():
    assert walk(lambda l2, rate: 1 + 5 * abs(l2 - rate) + abs(l2 - 3))[0] == (3, 3)


def test_a_wide_walk_keeps_to_its_choices_and_leaps_out_of_a_dip():
    start = Settings(model="fm", l2=1, embedding_dim=16)
    moves = [{"l2": 1}, {"l2": -1}, {"embedding_dim": 1}, {"embedding_dim": -1}]
    steps, tried = search.Walk(start, moves, {"embedding_dim": [8, 32]}, leaps=True), []
    for options in itertools.islice(steps, 25):
        tried.append((options["l2"], options["embedding_dim"]))
        steps.loss = 0.5 if options["l2"] >= 4 else 1 if tried[-1] == (1, 16) else 2
    assert steps.best_loss == 0.5 and len(set(tried)) == len(tried)
    assert {width for _, width in tried} == {8, 16, 32}


def test_the_search_stops_at_its_budget(train, monkeypatch, caplog):
    monkeypatch.setattr(ShallowKind, "search_rows", 1)
    monkeypatch.setattr(search, "_LARGE_GAIN", 1)
    with caplog.at_level("DEBUG", "tfctr"):
        train(log(2000), search=True)
    assert caplog.text.count("Tried fm with") == 3


@pytest.mark.parametrize(
    ("fields", "rows", "small"),
    [(39, 300_000, True), (200, 300_000, True), (39, 400_000, False), (3, 1_500_000, True), (3, 2e6, False)],
)
def test_a_narrow_log_is_small_for_longer(fields, rows, small):
    assert defaults.is_small(FeatureLayout([10] * fields), rows) == small


def test_a_large_log_is_searched_on_a_sample_and_the_penalty_follows_the_rows(train, monkeypatch, caplog):
    monkeypatch.setattr(defaults, "SMALL_LOG", 8 * 3000)
    monkeypatch.setattr(fitting, "_SAMPLE_ROWS", 2000)
    monkeypatch.setattr(evaluator, "MOST_SCORED", 500)
    found, whole_search = [], search.search
    monkeypatch.setattr(
        search, "search", lambda *given: found.append((given[0], whole_search(*given))) or found[0][1]
    )
    result = train(log(10_000), search=True, test=log(2000, 1))
    ((sample, best),) = found
    assert sample.rows == pytest.approx(2000, rel=0.1) and result.scores["test"]["rows"] == 500
    shrunk = math.sqrt(sample.rows / result.predictor.encoder.statistics["rows"])
    assert result.settings.l2 == pytest.approx(best.settings.l2 * shrunk)


def test_a_model_that_starts_badly_is_not_given_up_and_a_hopeless_trial_stops_early():
    def history(*losses):
        return History([(epoch, 0, loss, 1) for epoch, loss in enumerate(losses, 1)], len(losses))

    def fit(settings, stop):
        tried.append(settings.l2)
        return Fit(settings, None, history({1: 0.6, 4: 0.5, 16: 0.4}.get(settings.l2, 0.7)))

    tried, penalties = [], SimpleNamespace(penalties={"l2": 0})
    fitter = SimpleNamespace(
        fit=fit,
        trials=itertools.count(),
        builder=SimpleNamespace(outline=lambda _: penalties),
        data=SimpleNamespace(train=range(10**7), task=SimpleNamespace(copies=1)),
    )
    start = Settings(model="deepfm", l2=1, linear_l2=1, learning_rate=1, solver="graph")
    assert search._best_fit(fitter, Settings(), start, search.moves_for(start), bar=0.45).settings.l2 == 16
    assert tried == [1, 4, 16, 64]
    falling = history(*(0.5 + 0.2 / epoch for epoch in range(1, 5)))
    assert search.cannot_reach(0.49, falling) and not search.cannot_reach(0.51, falling)
