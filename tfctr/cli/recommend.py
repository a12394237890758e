"""`tfctr recommend`"""

from typing import Annotated

import typer

from tfctr.cli.options import Data, Encoding, Model, SkipBadRows
from tfctr.settings import split_names


def recommend(
    model: Model,
    data: Data,
    top: Annotated[int, typer.Option(metavar="K", help="Items for each row.")] = 10,
    exclude: Annotated[
        str | None,
        typer.Option(metavar="COL", help="A column that lists the items to leave out, such as a history."),
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="A .csv or .parquet file, in place of standard output.")
    ] = None,
    keep: Annotated[str, typer.Option(metavar="COLS", help="Columns to copy beside the items.")] = "",
    skip_bad_rows: SkipBadRows = False,
    encoding: Encoding = None,
) -> None:
    """Write the best items of an --item model's catalogue for each row of a user's columns."""
    from tfctr.saved_model.bulk import write_recommendations

    write_recommendations(model, data, output, top, exclude, split_names(keep), skip_bad_rows, encoding)
