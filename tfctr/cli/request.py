"""`tfctr request`"""

from typing import Annotated

import typer

from tfctr.cli.options import Model
from tfctr.settings import split_names
from tfctr.terminal import logger


def request(
    model: Model,
    data: Annotated[
        str | None, typer.Argument(help="Rows to take the values from. By default made up.")
    ] = None,
    rows: Annotated[int, typer.Option(min=1, max=1000, help="Rows in the request.")] = 2,
    rank: Annotated[bool, typer.Option("--rank", help="Show the rank signature.")] = False,
    shared: Annotated[
        str | None,
        typer.Option(metavar="COLS", help="The columns that rank sends once. By default the user's."),
    ] = None,
    url: Annotated[str, typer.Option(help="The server's REST address.")] = "http://localhost:8501",
    name: Annotated[str | None, typer.Option(help="The served name. By default the folder's.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the body alone.")] = False,
) -> None:
    """Print a JSON request that the served model accepts, and the curl line that sends it."""
    from tfctr.preprocessing.catalogue import has_items, read_items
    from tfctr.serving import sample_request
    from tfctr.serving.deployment import model_name
    from tfctr.serving.metadata import assets_path, read_schema

    schema, once = read_schema(model), split_names(shared or "")
    if rank and not once:
        of_item = read_items(assets).column_names if has_items(assets := assets_path(model)) else None
        if not (once := sample_request.users_columns(schema, of_item)):
            logger.info("No column is known to be the user's, so none is shared. Name them with --shared.")
    body = sample_request.sample_body(schema, data, rows, rank, once)
    print(sample_request.readable(body))
    if not json:
        print(f"\n{sample_request.curl_line(body, url, name or model_name(model))}")
