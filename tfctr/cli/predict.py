"""`tfctr predict`"""

from typing import Annotated

import typer

from tfctr.cli.options import Data, Encoding, Model, SkipBadRows
from tfctr.settings import split_names


def predict(
    model: Model,
    data: Data,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="A .csv or .parquet file, in place of standard output.")
    ] = None,
    keep: Annotated[str, typer.Option(metavar="COLS", help="Columns to copy beside the predictions.")] = "",
    skip_bad_rows: SkipBadRows = False,
    encoding: Encoding = None,
) -> None:
    """Write a prediction for each row, in order."""
    from tfctr.saved_model.bulk import write_predictions

    write_predictions(model, data, output, split_names(keep), skip_bad_rows, encoding)
