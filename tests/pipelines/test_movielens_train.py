import json

import pytest

import tfctr
from pipelines.movielens_train import main
from tfctr.data import movielens


@pytest.fixture
def run(tmp_path, capsys):
    def run(options, **arguments):
        main(tfctr.Settings(output=tmp_path / "model", threads=1, **options), json=True, **arguments)
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(("ids_only", "bound"), [(True, 0.845), (False, 0.821)])
def test_the_rmse_on_real_ratings_even_without_a_search(run, real_data, ids_only, bound):
    found = run({"search": False}, data=str(real_data / "movielens"), ids_only=ids_only)
    assert found["rows"] == 20_168
    assert found["rmse"] <= bound


def test_ranking_beats_the_most_popular_list_and_leaves_out_what_was_seen(run):
    found = run({"task": "ranking", "epochs": 8, "refit": False}, user="3", top=20)
    model, popular = found["lists"].values()
    assert all(model[name] > popular[name] for name in ("recall@20", "ndcg@20"))
    rated = {row["movieId"] for row in movielens.synthetic().to_pylist() if row["userId"] == "3"}
    assert len({movie["movieId"] for movie in found["recommended"]} - rated) == 20


@pytest.mark.parametrize(
    ("options", "user", "message"),
    [({"model": "ffm"}, "1", 'needs model="fm"'), ({}, "nobody", "No rating is by")],
)
def test_a_hopeless_ranking_is_refused_before_training(run, options, user, message):
    with pytest.raises(tfctr.InputError, match=message):
        run(options, user=user)
