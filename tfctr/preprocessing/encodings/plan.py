"""Which encoding each feature gets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from tfctr.preprocessing.encodings.base import Encoding, Fitted
from tfctr.preprocessing.encodings.categories import Categories
from tfctr.preprocessing.encodings.lists import Lists, SparseRows, fit_list
from tfctr.preprocessing.encodings.lookup import Lookup
from tfctr.preprocessing.encodings.numbers import Bins, Pieces, Values, Vectors, fit_number, fit_vector
from tfctr.preprocessing.encodings.times import Times, fit_time
from tfctr.preprocessing.statistics import Statistics
from tfctr.schema import Categorical, Feature, MultiValued, Numeric, Schema, SparseRow, Timestamp, Vector

_NUMERIC = {"bins": Bins, "piecewise": Pieces, "value": Values}


def fit_feature(feature: Feature, statistics: Statistics, numeric_encoding: str) -> Fitted:
    if isinstance(feature, Numeric):
        return fit_number(feature, statistics, feature.encoding or numeric_encoding)
    if isinstance(feature, Vector):
        return fit_vector(feature, statistics)
    if isinstance(feature, Timestamp):
        return fit_time(feature, statistics)
    lists = fit_list(feature, statistics) if isinstance(feature, MultiValued | SparseRow) else {}
    return {"whole_numbers": statistics.of(feature).get("whole_numbers", False), **lists}


def plan_encodings(schema: Schema, fitted: Mapping[str, Fitted], lookup: Lookup) -> list[Encoding]:
    """As few encodings as cover the schema, ordered by their first column."""
    encodings: list[Encoding] = []
    categories: dict[object, list[Categorical]] = defaultdict(list)
    numbers: dict[str, dict[str, Fitted]] = defaultdict(dict)
    for feature in schema.features:
        learnt = fitted[feature.name]
        match feature:
            case Categorical():
                categories[lookup.treatment(feature)].append(feature)
            case Numeric():
                numbers[learnt["encoding"]][feature.name] = learnt
            case MultiValued():
                encodings.append(Lists(feature, learnt, lookup))
            case SparseRow():
                encodings.append(SparseRows(feature, learnt, lookup))
            case Vector():
                encodings.append(Vectors(feature, learnt))
            case Timestamp():
                encodings.append(Times(feature, learnt))
    encodings += [Categories(features, lookup) for features in categories.values()]
    encodings += [_NUMERIC[name](columns) for name, columns in numbers.items()]
    return sorted(encodings, key=lambda encoding: schema.features.index(schema[encoding.columns[0]]))
