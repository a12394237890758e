"""Predict MovieLens ratings, or recommend movies, and export the model under saved_models/.

    python pipelines/movielens_train.py ml-latest-small
    python pipelines/movielens_train.py ml-latest-small --task ranking --user 1

It takes every option of `tfctr train`.
"""

from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import typer

import tfctr
from tfctr.cli import printing, script
from tfctr.data import movielens
from tfctr.data.presets import load_schema
from tfctr.pipeline import runner
from tfctr.settings import Settings
from tfctr.terminal import logger


def main(
    settings: Settings,
    data: Annotated[str | None, typer.Argument(help="A folder with ratings.csv and movies.csv.")] = None,
    tfds: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Let TFDS fetch latest-small, 100k, 1m, 20m or 25m.")
    ] = None,
    ids_only: Annotated[bool, typer.Option("--ids-only", help="Use the user and the movie alone.")] = False,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Recommend movies to this user.")] = None,
    top: Annotated[int, typer.Option(metavar="K", min=1, help="The length of a recommended list.")] = 10,
    json: script.Json = False,
) -> None:
    """Train on MovieLens ratings or, with --task ranking, on who rated what."""
    if data and tfds:
        raise tfctr.InputError("Pass DATA or --tfds, not both.")
    if not (data or tfds):
        logger.warning("There is no DATA and no --tfds, so the ratings and the results are synthetic.")
    if data:
        ratings = movielens.from_folder(data, settings.skip_bad_rows)
    else:
        ratings = movielens.from_tfds(tfds) if tfds else movielens.synthetic()
    ranking = settings.task == "ranking" or user is not None
    output = "saved_models/movielens" + "_ranking" * ranking + "_ids" * ids_only
    settings = script.with_defaults(
        settings, model="fm", schema=movielens.schema(ranking, ids_only), output=output
    )
    if ranking:
        (printing.print_json if json else print_recommendations)(recommend(ratings, settings, user, top))
    else:
        train, test = movielens.every_fifth(ratings)
        settings = script.with_defaults(settings, test=movielens.with_features(test, train))
        script.train_and_print(movielens.with_features(train, train), settings, json)


def recommend(ratings: pa.Table, settings: Settings, user: str | None, k: int) -> dict[str, Any]:
    """Learn from each user's earlier ratings, and rank the whole catalogue against the later ones."""
    train, test = movielens.latest_fifth(ratings)
    visits, movies = movielens.next_visits(train), movielens.catalogue(ratings)
    users = visits["userId"].to_pylist()
    if settings.model != "fm" or settings.order not in (None, 2):
        raise tfctr.InputError("Ranking a whole catalogue by vectors needs --model fm, of order 2.")
    if user is not None and user not in users:
        raise tfctr.InputError(f'No rating is by the user "{user}".')
    names = [feature.name for feature in load_schema(settings.schema or "").features]
    of_movie = [name for name in movies.column_names if name in names and name not in settings.ignore]
    tuned = {"embedding_dim": 16, "l2": 2 / len(train), "learning_rate": 0.01, "batch_size": 4096}
    settings = script.with_defaults(settings, item="movieId", item_features=of_movie[1:], **tuned)
    result = runner.run(movielens.with_features(train, train, past_only=True), settings)

    model, encoder = tfctr.restore(str(result.version))
    retriever = tfctr.explain.Retriever(model, encoder, of_movie)
    queries, items = retriever.query_vectors(visits), retriever.item_vectors(movies)
    seen, later = (movielens.rated_by(visits, part, movies) for part in (train, test))
    popular = np.ones((len(users), 1)), np.bincount(np.concatenate(seen), minlength=len(movies))[:, None]
    found: dict[str, Any] = {"version": result.version, "lists": {}}
    for name, vectors in {"model": (queries, items), "most popular": popular}.items():
        found["lists"][name] = tfctr.explain.top_k_metrics(tfctr.explain.top_k(*vectors, k, seen)[0], later)
    if user is not None:
        visit = movielens.next_visits(ratings.filter(pc.equal(ratings["userId"], user)))
        (best,), _ = tfctr.explain.top_k(
            retriever.query_vectors(visit), items, k, movielens.rated_by(visit, ratings, movies)
        )
        found["recommended"] = movies.take(best[best >= 0]).to_pylist()
    return found


def print_recommendations(found: dict[str, Any]) -> None:
    rows = [[name, *(f"{x:.4f}" for x in measures.values())] for name, measures in found["lists"].items()]
    printing.print_table(["list", *found["lists"]["model"]], rows)
    if movies := found.get("recommended"):
        print()
        printing.print_table(list(movies[0]), [list(movie.values()) for movie in movies])
    print(f"model: {found['version']}")


if __name__ == "__main__":
    script.run(main)
