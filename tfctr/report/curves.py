"""The charts of a run: how it learnt, and how its predictions relate to the labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tfctr import metrics
from tfctr.chunks import Chunk, thin
from tfctr.evaluation.intervals import Z
from tfctr.evaluation.raw_sample import SCORED_ROWS
from tfctr.metrics.exact import columns
from tfctr.report.charts import Chart, Line
from tfctr.report.run import PUBLISHED, Run

Curve = tuple[np.ndarray, ...]  # x, y and perhaps y's margins
_POINTS, _BINS, _CUTOFFS = 150, 10, (1, 2, 3, 5, 10, 20)


def charts(run: Run) -> list[Chart]:
    found = [] if run.label and run.label.index else [_learning(run)]
    if run.main_rows is None:
        return found
    models = {"this model": thin(run.scored[run.main_rows], SCORED_ROWS)}
    if PUBLISHED in run.scored:
        models["published before"] = thin(run.scored[PUBLISHED], SCORED_ROWS)
    models = {name: run.task.as_one_number(scored) for name, scored in models.items()}
    labels, _, weights = _arrays(models["this model"])
    if not weights.size:
        return found

    rate, means = float(np.average(labels, weights=weights)), calibration(models["this model"])[0][[0, -1]]
    sampled, both = "sampled " * run.task.positives_only, list(models.values())
    perfect = Line("perfect", "guide", means, means)

    def chance(start: float, end: float) -> Line:
        return Line("chance", "guide", [0, 1], [start, end])

    kinds: dict[str, tuple[Callable[[Chunk], Curve], tuple[str, str, str, str], Line | None, str]] = {
        "roc": (roc, _ROC, chance(0, 1), "xy"),
        "precision": (precision_recall, _PRECISION, chance(rate, rate), "xy"),
        "rate calibration": (calibration, (*_CALIBRATION, "predicted rate", "actual rate"), perfect, "xy"),
        "confidence": (
            calibration,
            (*_CALIBRATION, "chance of the likeliest class", "accuracy"),
            perfect,
            "xy",
        ),
        "lift": (lift, _LIFT, chance(1, 1), "x"),
        "rates": (_histogram(lambda y, p: p, both), _PREDICTIONS, None, "xy"),
        "calibration": (calibration, (*_CALIBRATION, "mean prediction", "mean label"), perfect, ""),
        "errors": (_histogram(lambda y, p: p - y, both), _ERRORS, None, "y"),
        "recall": (_by_cutoff(metrics.recall), (*_RECALL, f"{sampled}recall@k"), None, "y"),
        "ndcg": (_by_cutoff(metrics.ndcg), (*_NDCG, f"{sampled}NDCG@k"), None, ""),
    }
    for curve, texts, guide, percent in map(kinds.__getitem__, run.task.charts):
        if guide and run.task.has_classes and not 0 < rate < 1:  # Rows of one class have no such curve.
            continue
        styled = zip(models.items(), ("main", "other"), strict=False)
        lines = [Line(name, style, *curve(scored)) for (name, scored), style in styled]
        if lines := [line for line in lines if len(line.x) and np.isfinite(np.r_[line.x, line.y]).all()]:
            found.append(Chart(*texts, [*lines, *filter(None, [guide])], percent))
    return found


_ROC = "ROC", "The area under it is the AUC.", "false positive rate", "true positive rate"
_PRECISION = "Precision and recall", "As the threshold falls, from left to right.", "recall", "precision"
_CALIBRATION = "Calibration", "Rows binned by prediction, with 95% intervals."
_LIFT = "Lift", "The top rows' rate, over that of all rows.", "top share of rows", "lift"
_PREDICTIONS = "Predictions", "Where the middle 99% of them lie.", "predicted rate", "share of rows"
_ERRORS = "Errors", "Where the middle 99% of them lie.", "prediction − label", "share of rows"
_RECALL = "Recall", "The share of a group's relevant rows in its top k.", "k"
_NDCG = "NDCG", "The gain in a group's top k, over the best order's.", "k"


def roc(scored: Chunk) -> Curve:
    positives, rows = _above_thresholds(scored)
    negatives = rows - positives
    return np.r_[0, negatives / negatives[-1]], np.r_[0, positives / positives[-1]]


def precision_recall(scored: Chunk) -> Curve:
    positives, rows = _above_thresholds(scored)
    return positives / positives[-1], positives / rows


def lift(scored: Chunk) -> Curve:
    positives, rows = _above_thresholds(scored)
    return rows / rows[-1], positives / rows / (positives[-1] / rows[-1])


def calibration(scored: Chunk) -> Curve:
    y, p, w = _arrays(scored)
    edges = np.quantile(p, np.linspace(0, 1, int(np.clip(len(p) // 20, 2, _BINS)) + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, p), return_inverse=True)[1]
    sizes = np.bincount(bins, w)
    predicted, actual = (np.bincount(bins, w * x) / sizes for x in (p, y))
    return predicted, actual, Z * np.sqrt(np.bincount(bins, np.square(w * (y - actual[bins])))) / sizes


def _arrays(scored: Chunk) -> list[np.ndarray]:
    y, p, w = columns(scored["labels"], scored["predictions"], scored.get("weights"))
    return [array[w > 0] for array in (y, p, w)]


def _above_thresholds(scored: Chunk) -> Curve:
    """The weight of the positives, and of all rows, at or above each of some falling thresholds."""
    y, p, w = _arrays(scored)
    levels = np.unique(-p, return_inverse=True)[1]
    positives, rows = (np.cumsum(np.bincount(levels, x)) for x in (w * (y > 0), w))
    # Even steps along the ROC curve, so that rare positives get as many points as the negatives.
    travelled = positives / positives[-1] + rows / rows[-1]
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, 2, _POINTS + 1)[1:]))
    return positives[kept], rows[kept]


def _histogram(
    values: Callable[[np.ndarray, np.ndarray], np.ndarray], models: Iterable[Chunk]
) -> Callable[[Chunk], Curve]:
    pooled = np.concatenate([values(*_arrays(scored)[:2]) for scored in models])
    low, high = np.quantile(pooled, [0.005, 0.995]).tolist()
    edges = np.linspace(low, high, int(np.clip(len(pooled) ** 0.5, 2, 30)) + 1)

    def steps(scored: Chunk) -> Curve:
        y, p, w = _arrays(scored)
        shares = np.histogram(values(y, p), edges, weights=w)[0] / w.sum()
        return np.repeat(edges, 2), np.r_[0, np.repeat(shares, 2), 0]

    return steps


def _by_cutoff(measure: Callable[..., float]) -> Callable[[Chunk], Curve]:
    def curve(scored: Chunk) -> Curve:
        arrays = scored["labels"], scored["predictions"], scored["groups"]
        return np.array(_CUTOFFS), np.array([measure(*arrays, k) for k in _CUTOFFS])

    return curve


def _learning(run: Run) -> Chart:
    history, (name, training, validation) = run.trained.history, run.learning
    epochs, best = [point[0] for point in history.points], history.best_check - 1
    lines, note = [Line("training", "main", epochs, training)], "There were no validation rows."
    if validation:
        lines += [
            Line("validation", "second", epochs, validation),
            Line("best", "mark", [epochs[best]], [validation[best]]),
        ]
        note = f"The best weights are those of epoch {epochs[best]:.3g}."
    if run.data.task.has_classes and run.data.calibration[1]:
        note += " These losses are of the down-sampled rows."
    return Chart("Learning", note, "epoch", name, lines)
