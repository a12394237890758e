"""The search's walk, on loss surfaces whose minimum is known."""

import math
from types import SimpleNamespace

import pytest

from tfctr import FeatureLayout, Settings
from tfctr.pipeline.training import defaults, search


def walk(monkeypatch, loss, seconds=0.0):
    """The best powers of two of l2 and of the rate, and every pair that was tried."""
    tried = []

    def trial(fitter, settings):
        tried.append((round(math.log2(settings.l2)), round(math.log2(settings.learning_rate))))
        return SimpleNamespace(place=tried[-1], history=SimpleNamespace(best_loss=loss(*tried[-1])))

    monkeypatch.setattr(search, "_trial", trial)
    monkeypatch.setattr(search, "_seconds", lambda *_: seconds)
    start = Settings(model="fm", l2=1, learning_rate=1)
    return search._walk(None, start, search._MOVES["fused"]).place, tried


@pytest.mark.parametrize("goal", [(0, 0), (-4, 3), (2, -2), (5, 0), (0, 4)])
def test_the_walk_finds_the_bottom_of_a_bowl_and_repeats_no_trial(monkeypatch, goal):
    found, tried = walk(monkeypatch, lambda l2, rate: 1 + (l2 - goal[0]) ** 2 + (rate - goal[1]) ** 2)
    assert found == goal and len(set(tried)) == len(tried)


def test_the_walk_leaves_the_plateau_on_which_all_factors_are_zero(monkeypatch):
    assert walk(monkeypatch, lambda l2, rate: 9 if l2 > -3 else 1 + abs(l2 + 5) + abs(rate))[0] == (-5, 0)


def test_the_walk_follows_a_valley_along_which_both_options_grow(monkeypatch):
    assert walk(monkeypatch, lambda l2, rate: 1 + 5 * abs(l2 - rate) + abs(l2 - 3))[0] == (3, 3)


def test_the_walk_stops_at_its_budget(monkeypatch):
    assert len(walk(monkeypatch, lambda l2, rate: 100 + l2, seconds=6)[1]) == 3


@pytest.mark.parametrize(
    ("fields", "rows", "small"),
    [(39, 300_000, True), (200, 300_000, True), (39, 400_000, False), (3, 1_500_000, True), (3, 2e6, False)],
)
def test_a_narrow_log_is_small_for_longer(fields, rows, small):
    assert defaults.is_small(FeatureLayout([10] * fields), rows) == small
