"""Which kind of feature a column is. docs/data.md states the rules."""

from tfctr.data.formats.header import UNNAMED
from tfctr.features.profile import Choice, Profile
from tfctr.registry import FEATURES


def choose_feature(column: Profile) -> Choice:
    if column.name.startswith(UNNAMED):
        return None, "has no name, like a saved index"
    if column.lists is None and column.whole and column.distinct + (column.missing > 0) <= 1:
        return None, "constant" if column.distinct else "always empty"
    kinds = [FEATURES[name] for name in FEATURES][::-1]
    feature, reason = next(
        filter(None, (kind.recognise(column) for kind in kinds if column.form in kind.forms))
    )
    left_out = feature and feature.why_left_out(column)
    return (None, left_out) if left_out else (feature, reason)
