"""`tfctr train`"""

from typing import Any

from tfctr.cli.options import Data, Json, with_settings
from tfctr.cli.printing import print_json, print_metrics
from tfctr.errors import InputError
from tfctr.settings import Settings
from tfctr.storage.paths import as_path
from tfctr.terminal import logger


@with_settings()
def train(data: Data, settings: Settings, json: Json = False) -> None:
    """Train a model on a log, and publish it as the next version in --output.

    \b
    Examples:
      tfctr train clicks.csv --label click --output models/ctr
      tfctr train 'logs/*.parquet' --label click --output models/ctr \\
          --warm-start models/ctr
      tfctr train stars.csv --label stars --task regression --output models/s
    """
    train_and_print(data, settings, json)


def train_and_print(data: Any, settings: Settings, json: bool) -> None:
    if not settings.output:
        raise InputError("Name the model's folder with --output, such as saved_models/clicks.")
    logger.info(f"Training a model for {as_path(settings.output)}.")
    from tfctr.pipeline.runner import run

    result = run(data, settings)
    if result.version is None:
        return
    if json:
        about = {
            "scores": result.scores,
            "version": result.version,
            "new": result.is_new,
            "gate": result.verdict,
        }
        print_json({**result.metrics, **about, "report": result.report})
        return
    for rows, metrics in result.scores.items():
        print_metrics(rows, metrics)
    if result.is_new:
        print(f"gate: {result.verdict}")
    print(f"model: {result.version}" + ("" if result.is_new else " (unchanged)"))
    if result.report:
        print(f"report: {result.report}")
