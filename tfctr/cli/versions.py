"""`tfctr versions`"""

from typing import Annotated

import typer

from tfctr.cli.options import Json
from tfctr.errors import InputError
from tfctr.storage.paths import as_path


def versions(
    folder: Annotated[str, typer.Argument(metavar="MODEL", help="A model folder.")],
    rollback: Annotated[bool, typer.Option("--rollback", help="Publish the previous model again.")] = False,
    rollback_to: Annotated[int | None, typer.Option(metavar="N", help="Publish version N again.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="Label version N. NAME= removes the label.")
    ] = None,
    keep: Annotated[
        int | None,
        typer.Option(metavar="N", help="Delete all but the newest N versions and the labelled ones."),
    ] = None,
    readmit: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Let training use a file that is set aside again."),
    ] = None,
    deploy: Annotated[bool, typer.Option("--deploy", help="Write models.config and compose.yaml.")] = False,
    json: Json = False,
) -> None:
    """Show a model's versions and lineage, roll back, label, prune, or write the files that deploy it."""
    from tfctr.cli.lineage import print_lineage, readmit_files
    from tfctr.serving import deployment, folders
    from tfctr.serving import versions as store

    folders.require_model_folder(model := as_path(folder))
    store.check_keep(keep)
    labels = dict(map(_parse_label, label or []))
    if readmit:
        readmit_files(model, readmit)
    if rollback or rollback_to is not None:
        store.rollback(model, rollback_to)
    if deploy or labels:
        deployment.deploy(model, labels)
    if keep is not None:
        store.prune(folder, keep)

    print_lineage(as_path(folder), json)  # A bucket is listed anew.


def _parse_label(text: str) -> tuple[str, int | None]:
    name, equals, number = text.partition("=")
    if not equals or not (number == "" or number.isdecimal()):
        raise InputError(f'--label takes NAME=VERSION, such as stable=3, not "{text}".')
    return name, int(number) if number else None
