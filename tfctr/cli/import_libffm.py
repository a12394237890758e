"""`tfctr import-libffm`"""

from pathlib import Path
from typing import Annotated

import typer

from tfctr import terminal
from tfctr.registry import MAX_LIST_LENGTH


def import_libffm(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL_FILE", help="The file that ffm-train wrote.")],
    output: Annotated[str, typer.Option(metavar="DIR", help="The model folder to publish in.")],
    max_length: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=MAX_LIST_LENGTH,
            help="The most features in a row. Default: four a field, and at least 128.",
        ),
    ] = None,
) -> None:
    """Export a libffm model for TensorFlow Serving, with libffm's predictions."""
    from tfctr.machine import start_tensorflow

    start_tensorflow()
    from tfctr.saved_model.exporter import export
    from tfctr.serving.libffm_import import read_libffm

    model, encoder = read_libffm(model_file, max_length)
    print(export(model, encoder, output))
    terminal.logger.info(
        f"A row may hold {encoder.layout.num_slots:,} features. For more, pass --max-length."
    )
