"""`tfctr inspect`"""

from pathlib import Path
from typing import Annotated

import typer

from tfctr.cli.options import Data, with_settings
from tfctr.errors import InputError
from tfctr.settings import Settings
from tfctr.terminal import logger


@with_settings("Data")
def inspect(
    data: Data,
    settings: Settings,
    save_to: Annotated[
        str | None,
        typer.Option("--output", metavar="FILE", help="Save the schema, to edit and pass as --schema."),
    ] = None,
) -> None:
    """Show how each column would be used, without training."""
    from tfctr.pipeline.components.schema_gen import describe_labels, schema_gen, schema_table

    if save_to and Path(save_to).suffix != ".toml":  # So that a slip overwrites no data.
        raise InputError(
            f"--output is the schema file to write, so it must end in .toml. {save_to} does not."
        )
    found = schema_gen(data, settings, needs_label=False)
    print(schema_table(found.columns), *describe_labels(found.schema), sep="\n")
    if save_to:
        found.schema.save(save_to)
        logger.info(f"Saved the schema as {save_to}.")
