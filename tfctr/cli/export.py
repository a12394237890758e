"""`tfctr export`"""

from typing import Annotated

import typer

from tfctr.cli.options import Model
from tfctr.storage.paths import as_path


def export(
    model: Model,
    output: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The model folder to publish in. By default MODEL's own."),
    ] = None,
    quantize: Annotated[
        str | None, typer.Option(metavar="float16|int8", help="Store the embedding tables in fewer bits.")
    ] = None,
    keep: Annotated[
        int | None, typer.Option(metavar="N", help="Then keep only the newest N versions.")
    ] = None,
    deploy: Annotated[
        bool, typer.Option("--deploy", help="Write models.config and compose.yaml too.")
    ] = False,
) -> None:
    """Export a model again as a new version, perhaps with smaller tables."""
    from tfctr.machine import start_tensorflow
    from tfctr.serving import deployment, folders, versions

    source = versions.resolve(model)
    folder = as_path(output) if output else folders.model_folder(source)
    versions.check_publishable(folder, keep)
    if deploy:
        deployment.check_deployable(folder)

    start_tensorflow()
    from tfctr.saved_model.exporter import export_again

    version = export_again(source, folder, quantize=quantize, keep=keep)
    if deploy:
        deployment.deploy(version.parent)
    print(version)
