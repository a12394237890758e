"""Train on a log in Avazu's format, and export the model to saved_models/avazu.

    python pipelines/avazu_train.py train.csv --time hour --model ffm

It takes every option of `tfctr train`.
"""

from tfctr.cli import script
from tfctr.data.synthetic import write_avazu
from tfctr.settings import Settings


def main(settings: Settings, data: script.OptionalData = None, json: script.Json = False) -> None:
    """Train on Avazu's mobile-ads log or, without DATA, on a synthetic one."""
    settings = script.with_defaults(settings, schema="avazu", output="saved_models/avazu")
    if data:
        script.train_and_print(data, settings, json)
    else:
        script.train_on_synthetic(write_avazu, settings, json)


if __name__ == "__main__":
    script.run(main)
