"""MovieLens ratings (GroupLens; Harper and Konstan 2015), with the features of Rendle 2010.

A table of ratings has the columns userId, movieId, timestamp, rating, genres, title and year.
"""

from tfctr.data.movielens.features import HISTORY_LENGTH, schema, with_features
from tfctr.data.movielens.ranking import MOVIE_COLUMNS, catalogue, next_visits, rated_by
from tfctr.data.movielens.ratings import from_folder, from_tfds, synthetic
from tfctr.data.movielens.splits import every_fifth, latest_fifth

__all__ = [
    "HISTORY_LENGTH",
    "MOVIE_COLUMNS",
    "catalogue",
    "every_fifth",
    "from_folder",
    "from_tfds",
    "latest_fifth",
    "next_visits",
    "rated_by",
    "schema",
    "synthetic",
    "with_features",
]
