"""`tfctr tune`"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from tfctr.cli.options import Data, Json, with_settings
from tfctr.cli.printing import print_json, print_table
from tfctr.errors import InputError
from tfctr.model_names import is_function
from tfctr.registry import MODELS
from tfctr.settings import COUNT, DURATION, Settings, parse_option, split_names


@with_settings("Data", "Model", "Training")
def tune(
    data: Data,
    settings: Settings,
    save_to: Annotated[
        Path, typer.Option("--output", metavar="FILE", help="The best settings, for `train --config`.")
    ] = Path("tuned.toml"),
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="How long to search, such as 90s or 2h.")
    ] = "5m",
    trials: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N|COL",
            help="The most trials for a model, earlier runs' too. "
            "Given again with a column, it is train's --trials.",
        ),
    ] = None,
    models: Annotated[
        str, typer.Option(metavar="NAMES", help="The models to compare, unless --model.")
    ] = "fm,ffm,deepfm",
    folder: Annotated[
        str | None, typer.Option("--workdir", metavar="DIR", help="Where encoded rows and trials are kept.")
    ] = None,
    json: Json = False,
) -> None:
    """Search for better settings, and compare models. Run it again to search further."""
    seconds = parse_option("budget", DURATION, budget)
    most = None
    for text in trials or ():
        if text.lstrip("-").isdecimal():
            most = parse_option("trials", COUNT, text)
        else:
            settings = dataclasses.replace(settings, trials=text)
    names = [settings.model] if settings.model else _model_names(models)
    if save_to.suffix != ".toml" or save_to.is_dir():  # So it can never replace a log.
        raise InputError(f"--output is the settings file to write, so it must end in .toml: {save_to}.")
    from tfctr.pipeline.artifacts import Store
    from tfctr.pipeline.runner import open_job
    from tfctr.pipeline.work_folder import claim_work_folder

    workdir = folder or str(save_to.parent / ".tfctr" / save_to.name)
    alone = dataclasses.replace(settings, output=None, warm_start=None, forget_after=None, distribute=False)
    with (store := Store(claim_work_folder(dataclasses.replace(alone, workdir=workdir)))).locked():
        job = open_job(data, alone, store)
        from tfctr.pipeline import tuning

        results = tuning.tune(job, names, seconds, most)
    trees = True if job.wants_trees else settings.trees  # Naming the best model would otherwise end them.
    dataclasses.replace(settings, unset=(), trees=trees, **results[0].options).save(save_to)
    if json:
        print_json({"settings_file": save_to, "models": list(map(vars, results))})
        return
    rows = [(r.model, r.trials, f"{r.default_loss:.4f}", f"{r.loss:.4f}", _shown(r.options)) for r in results]
    print_table(["model", "trials", "first loss", "best loss", "best settings"], rows)
    named_again = " --model FILE.py:FUNCTION" * is_function(settings.model)
    print(f"To use the best: tfctr train DATA --config {save_to}{named_again} --output DIR")


def _model_names(text: str) -> list[str]:
    if not (names := list(dict.fromkeys(split_names(text.lower())))) or not set(names) <= set(MODELS):
        raise InputError(f'--models takes some of {",".join(MODELS)}, not "{text}".')
    return names


def _shown(options: dict[str, object]) -> str:
    def text(value: object) -> str:
        if isinstance(value, tuple):
            return ",".join(map(str, value))
        return f"{value:.2g}" if isinstance(value, float) else str(value)

    never_tuned = ("model", "solver", "l2_scaling")
    return " ".join(f"{name}={text(value)}" for name, value in options.items() if name not in never_tuned)
