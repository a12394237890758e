"""The `tfctr` command. Heavy imports wait until a command runs, so that help and typos answer at once."""

import typer

from tfctr.cli import (
    evaluate,
    explain,
    export,
    import_libffm,
    inspect,
    predict,
    recommend,
    request,
    train,
    tune,
    versions,
)
from tfctr.cli.application import new_app, run_app


def build_app() -> typer.Typer:
    app = new_app(help="Train click-through-rate models and export them for TensorFlow Serving.")
    for command in (
        train.train,
        predict.predict,
        recommend.recommend,
        evaluate.evaluate,
        inspect.inspect,
        explain.explain,
        tune.tune,
        export.export,
        versions.versions,
        request.request,
        import_libffm.import_libffm,
    ):
        app.command(no_args_is_help=True)(command)
    return app


def main() -> None:
    run_app(build_app(), "tfctr")
