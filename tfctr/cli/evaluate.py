"""`tfctr evaluate`"""

from tfctr.cli.options import Data, Encoding, Json, Model, Positive, SkipBadRows
from tfctr.cli.printing import print_json, print_metrics


def evaluate(
    model: Model,
    data: Data,
    json: Json = False,
    skip_bad_rows: SkipBadRows = False,
    encoding: Encoding = None,
    positive: Positive = None,
) -> None:
    """Score a model on labelled rows."""
    from tfctr.evaluation.exports import evaluate_export

    metrics = evaluate_export(model, data, skip_bad_rows, encoding=encoding, positive=positive)
    if json:
        print_json(metrics)
    else:
        print_metrics(" ".join(data), metrics)
