import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfctr
from tfctr.data import movielens

RATINGS = "userId,movieId,rating,timestamp\n2,10,4.5,300\n10,9,3.0,100\n10,10,1.0,200\n"
MOVIES = 'movieId,title,genres\n9,"Nine, The (1999)",Action|Comedy\n10,Untitled,(no genres listed)\n'
EXPECTED = {
    "userId": ["2", "10", "10"],
    "movieId": ["10", "9", "10"],
    "timestamp": [300, 100, 200],
    "rating": [4.5, 3.0, 1.0],
    "genres": ["(no genres listed)", "Action|Comedy", "(no genres listed)"],
    "title": ["Untitled", "Nine, The (1999)", "Untitled"],
    "year": ["", "1999", ""],
}
events = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(0, 40), st.integers(0, 30)), min_size=1, max_size=90
)


def table(rows):
    users, movies, times = zip(*rows, strict=True)
    return pa.table({"userId": users, "movieId": list(map(str, movies)), "timestamp": times})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ratings.csv").write_text(RATINGS)
    (tmp_path / "movies.csv").write_text(MOVIES)
    return tmp_path


def test_a_folder_is_read_in_order(folder):
    assert movielens.from_folder(folder).to_pydict() == EXPECTED


def test_ids_saved_as_floats_still_find_their_movies(folder):
    (folder / "ratings.csv").write_text(RATINGS.replace("10,", "10.0,"))
    (folder / "movies.csv").write_text(MOVIES.replace("\n9,", "\n9.0,"))
    assert movielens.from_folder(folder).to_pydict() == EXPECTED


def test_bad_ratings_can_be_skipped(folder):
    (folder / "ratings.csv").write_text(RATINGS + "3,9,good,5\n")
    assert movielens.from_folder(folder, skip_bad_rows=True).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("ratings", "message"),
    [
        (RATINGS + "3,9,good,5\n", "line 5"),
        (RATINGS + "3,9,4,\n", "has no time"),
        (None, "not a folder with"),
    ],
)
def test_a_bad_folder_is_refused(folder, ratings, message):
    (folder / "ratings.csv").write_text(ratings) if ratings else (folder / "ratings.csv").unlink()
    with pytest.raises(tfctr.InputError, match=message):
        movielens.from_folder(folder)


def test_tfds_gives_the_folders_table(tmp_path):
    from tfctr.data.tfds import tf, tfds

    def shuffled_rows(builder, *args, **kwargs):
        columns = {
            "user_id": ["10", "2", "10"],
            "movie_id": ["10", "10", "9"],
            "timestamp": np.array([200, 300, 100]),
            "user_rating": [1.0, 4.5, 3.0],
            "movie_genres": tf.ragged.constant([[20], [20], [0, 4]], tf.int64),
            "movie_title": ["Untitled", "Untitled", "Nine, The (1999)"],
        }
        return tf.data.Dataset.from_tensor_slices(columns).map(dict)

    with tfds.testing.mock_data(as_dataset_fn=shuffled_rows, policy=tfds.testing.MockPolicy.USE_CODE):
        assert movielens.from_tfds(data_dir=tmp_path).to_pydict() == EXPECTED


@given(events, events, st.booleans())
def test_history_and_last_movie_leak_nothing(training, others, past_only):
    rows = [*training, *others, ("stranger", 1, 5)]
    found = movielens.with_features(table(rows), table(training), past_only).to_pylist()
    for (user, movie, time), row in zip(rows, found, strict=True):
        own = [(t, str(m)) for u, m, t in training if u == user]
        earlier = [(t, m) for t, m in own if t < time]
        allowed = [m for _, m in (earlier if past_only else own)]
        history = row["history"].split("|") if row["history"] else []
        assert set(history) <= set(allowed) - {str(movie)}
        assert len(history) >= min(len(allowed), movielens.HISTORY_LENGTH) - allowed.count(str(movie))
        latest = {m for t, m in earlier if t == max(earlier)[0]}
        assert row["last_movie"] in ({"" if m == str(movie) else m for m in latest} or {""})


def test_history_is_the_ratings_nearest_in_time():
    training = table([("a", n, n) for n in reversed(range(100))])
    around, before = (
        movielens.with_features(training, training, past)["history"][49] for past in (False, True)
    )
    assert around.as_py() == "|".join(str(n) for n in range(42, 58) if n != 50)
    assert before.as_py() == "|".join(map(str, range(34, 50)))


def test_every_fifth_rating_from_the_first_is_held_out():
    train, test = movielens.every_fifth(table([("a", n, n) for n in range(11)]))
    assert (test["timestamp"].to_pylist(), len(train)) == ([0, 5, 10], 8)


@given(events)
def test_each_users_latest_fifth_is_held_out(rows):
    train, test = (part.to_pylist() for part in movielens.latest_fifth(table(rows)))
    for user in {user for user, _, _ in rows}:
        earlier, later = (
            [row["timestamp"] for row in part if row["userId"] == user] for part in (train, test)
        )
        assert len(later) == (len(earlier) + len(later)) // 5
        assert all(time >= max(earlier) for time in later)


def test_a_visit_follows_the_users_latest_rating():
    ratings = table([("a", 7, 2), ("b", 8, 9), ("a", 9, 1)])
    visits = movielens.next_visits(ratings)
    assert visits.select(["history", "last_movie"]).to_pydict() == {
        "history": ["9|7", "8"],
        "last_movie": ["7", "8"],
    }
    seen = movielens.rated_by(visits, ratings, pa.table({"movieId": ["9", "8"]}))
    assert [positions.tolist() for positions in seen] == [[0], [1]]
