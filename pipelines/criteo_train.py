"""Train on a log in Criteo's format, and export the model to saved_models/criteo.

    python pipelines/criteo_train.py train.txt --test test.txt --model ffm

It takes every option of `tfctr train`.
"""

from tfctr.cli import script
from tfctr.data.synthetic import write_criteo
from tfctr.settings import Settings


def main(settings: Settings, data: script.OptionalData = None, json: script.Json = False) -> None:
    """Train on Criteo's display-ads log or, without DATA, on a synthetic one."""
    settings = script.with_defaults(settings, schema="criteo", output="saved_models/criteo")
    if data:
        script.train_and_print(data, settings, json)
    else:
        script.train_on_synthetic(write_criteo, settings, json)


if __name__ == "__main__":
    script.run(main)
