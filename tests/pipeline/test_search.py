"""The search's walk, on loss surfaces whose minimum is known."""

import itertools
import math

import pytest

from tests.logs import log
from tfctr import FeatureLayout, Settings
from tfctr.models.kind import ShallowKind
from tfctr.training import defaults, search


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
