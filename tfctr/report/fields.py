"""Which columns and pairs of fields the model leans on, and how well the vocabularies cover the columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfctr.chunks import Chunk, batch_of, thin, thinned
from tfctr.explain import pair_strengths, permutation_importance
from tfctr.models import CTRModel
from tfctr.models.scorer import Scorer, numbers_a_slot
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.report.run import Run, Unseen

_BUDGET = 120_000_000  # numbers looked up, over all the shuffles
_FEWEST_ROWS, _MOST_ROWS = 24, 1024
_MOST_FIELDS, _MAPPED_FIELDS, _LISTED_PAIRS = 150, 40, 10


@dataclass(frozen=True)
class Pairs:
    names: list[str]
    strengths: np.ndarray  # [names, names]

    @property
    def strongest(self) -> dict[tuple[str, str], float]:
        rows, columns = np.triu_indices(len(self.names))
        order = np.argsort(-self.strengths[rows, columns], kind="stable")[:_LISTED_PAIRS]
        cells = zip(rows[order], columns[order], strict=True)
        return {
            (self.names[f], self.names[g]): self.strengths[f, g] for f, g in cells if self.strengths[f, g]
        }


def affordable_rows(run: Run, unseen: Unseen) -> Chunk | None:
    """As many encoded rows as can be scored once for each field in a moment. None if those are too few."""
    layout, task = run.data.encoder.layout, run.task
    most = min(_BUDGET // ((layout.num_fields + 1) * _work_a_row(run.trained.model)), _MOST_ROWS)
    if most < _FEWEST_ROWS:
        return None
    groups = unseen.scored["groups"] if task.by_group and not task.positives_only else None
    places = thinned(len(unseen.raw), most, groups)[:most]
    chunk = encode_chunk(run.data.encoder.encode, unseen.raw.take(places))
    if task.positives_only:
        return thin(task.for_training(chunk, np.random.default_rng(0)), most)
    return chunk


def _work_a_row(model: CTRModel) -> int:
    """In numbers looked up, each of which takes about as long as 100 multiplications in a dense layer."""
    dense = sum(np.prod(w.shape) for w in model.weights if w.name.startswith("kernel"))
    return int(model.layout.num_slots * (numbers_a_slot(model) + 4) + dense // 100)


def importance(run: Run, rows: Chunk) -> dict[str, float]:
    """A few hundred labels would be mostly noise, so the model's own predictions stand in for them."""
    model, encoder = run.trained.model, run.data.encoder
    predict, name = Scorer(model, encoder), run.label.name if run.label else None
    targets = rows["labels"] if run.task.by_group else predict(batch_of(rows))
    rises = permutation_importance(
        predict, encoder, batch_of(rows), targets, groups=rows.get("groups"), label=name
    )
    return {name: rise for name, rise in rises.items() if np.isfinite(rise)}


def pairs(run: Run, rows: Chunk) -> Pairs | None:
    """The fields with the strongest pairs, in the layout's order."""
    layout = run.data.encoder.layout
    if layout.num_fields > _MOST_FIELDS:
        return None
    strengths = pair_strengths(run.trained.model, batch_of(rows), (run.label and run.label.index) or 0)
    if strengths is None or not strengths.max() > 0:
        return None
    kept = np.sort(np.argsort(-strengths.max(axis=1), kind="stable")[:_MAPPED_FIELDS])
    return Pairs([layout.names[field] for field in kept], strengths[np.ix_(kept, kept)])


def coverage(run: Run) -> list[dict[str, Any]]:
    encoder = run.data.encoder
    return [
        {
            "name": feature.name,
            "kind": feature.kind.replace("_", " "),
            "ids": encoder.fields_of[feature.name][0].size if feature.vocabulary else None,
            **{
                key: encoder.statistics["features"][feature.name].get(key)
                for key in ("missing", "distinct", "coverage")
            },
        }
        for feature in encoder.schema.features
    ]
