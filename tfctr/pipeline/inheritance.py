"""The options that a retrain takes over from the model before it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfctr.model_names import require_named_again
from tfctr.settings import Settings, as_flags, without_unused
from tfctr.terminal import logger

# About one run, or the machine that it is on. The schema is kept with the model, and not as an option.
_NEVER = (
    *("force", "test", "validation", "keep_versions", "unset", "schema", "warm_start"),
    *("output", "workdir", "tensorboard", "threads", "distribute", "cluster", "workers"),
)
COLUMN_LISTS = ("ignore", "categorical", "numeric", "multi_valued")
COLUMN_KINDS = (*COLUMN_LISTS, "sequence")
READING = ("positive", "encoding")
# A kept schema has these already.
_IN_SCHEMA = (*COLUMN_KINDS, "label", "task", "weight", "trials", "group", "time", "training_only", *READING)
_ENCODING = ("numeric_encoding", "min_count", "max_vocabulary", "hash_buckets")
_WITH_ITEM = ("item_features", "negatives")


def inherit(given: Settings, earlier: Mapping[str, Any], new_schema: bool) -> tuple[Settings, dict[str, Any]]:
    """The run's settings, and the options to record. A `new_schema` ends those that changed the old one."""
    own = {name: value for name, value in given.given.items() if name not in _NEVER}
    ended = list(given.unset)
    if "item" in ended:
        ended += _WITH_ITEM
    if new_schema:
        ended += _IN_SCHEMA + _ENCODING
    if "model" not in (*own, *ended):
        require_named_again(
            earlier.get("model"),
            "The previous model",
            " To change the model, name another, or pass --unset model.",
        )
    kept = without_unused({name: value for name, value in earlier.items() if name not in ended}, own)
    named = {column for name in COLUMN_KINDS for column in own.get(name, ())}
    options = kept | own
    for name in kept.keys() & COLUMN_LISTS:  # Naming one more column leaves the others as they were.
        options[name] = [*(column for column in kept[name] if column not in named), *own.get(name, ())]
    options = {name: value for name, value in options.items() if value != []}
    if histories := kept.pop("sequence", None):
        kept["sequence"] = {column: x for column, x in histories.items() if column not in named}
    for name in kept.keys() & ("training_only", "sequence"):
        options[name] = {**kept[name], **own.get(name, {})}
    if inherited := {name: value for name, value in options.items() if name not in own}:
        logger.info(f"Inherited (to drop one, pass --unset NAME): {as_flags(inherited)}")
    unused = [] if given.warm_start else ["forget_after"]
    if given.schema is None:
        unused += _IN_SCHEMA
    return dataclasses.replace(
        given, **{name: v for name, v in options.items() if name not in unused}
    ), options
