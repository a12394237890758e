"""`tfctr predict`"""

from typing import Annotated

import typer

from tfctr.cli.options import Data, Encoding, Model, SkipBadRows
from tfctr.settings import CLUSTER, parse_option, split_names


def predict(
    model: Model,
    data: Data,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="A .csv or .parquet file, in place of standard output.")
    ] = None,
    keep: Annotated[str, typer.Option(metavar="COLS", help="Columns to copy beside the predictions.")] = "",
    skip_bad_rows: SkipBadRows = False,
    encoding: Encoding = None,
    cluster: Annotated[
        str | None, typer.Option(metavar=CLUSTER.metavar, help="Predict on this Ray cluster.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The cluster's workers to use.")
    ] = None,
) -> None:
    """Write a prediction for each row, in order."""
    from tfctr.distributed.workers import connected
    from tfctr.saved_model.bulk import write_predictions

    with connected(cluster and parse_option("cluster", CLUSTER, cluster), workers) as own:
        write_predictions(model, data, output, split_names(keep), skip_bad_rows, encoding, own)
