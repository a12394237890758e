"""What a run's options change in a schema, and what they need of it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfctr.errors import InputError
from tfctr.features.base import Feature
from tfctr.names import column_names, match_names, one_or_more_names
from tfctr.pipeline.inheritance import COLUMN_KINDS, READING
from tfctr.registry import DEFAULT_TASK, FEATURES, KINDS_WITH_OPTIONS, PRODUCT_MODEL
from tfctr.schema import NEVER_FEATURES, ROLES, Schema
from tfctr.settings import Settings


def feature_names(schema: Schema, names: Sequence[str]) -> list[str]:
    """The features that the user means by these names."""
    spelt = match_names(names, [feature.name for feature in schema.features])
    return [schema[spelt.get(name, name)].name for name in names]


def without_unset(
    schema: Schema, settings: Settings, earlier: Mapping[str, Any], inferred: Callable[[], Schema]
) -> Schema:
    """A kept schema, as if the `earlier` options that are now unset had not been given."""
    unset = [name for name in settings.unset if name in earlier]
    features = {feature.name: feature.with_settings(dict.fromkeys(unset)) for feature in schema.features}
    if columns := [column for name in unset if name in COLUMN_KINDS for column in earlier[name]]:
        anew = {feature.name: feature for feature in inferred().features}
        for name in match_names(columns, [*features | anew]).values():
            features[name] = anew.get(name)  # type: ignore[assignment]
    defaults: dict[str, Any] = {
        **dict.fromkeys([*ROLES, *READING]),
        "task": DEFAULT_TASK,
        "training_only": {},
    }
    return _with(
        schema, list(filter(None, features.values())), **{k: v for k, v in defaults.items() if k in unset}
    )


def _with(schema: Schema, features: Sequence[Feature], **options: Any) -> Schema:
    """What was found out about labels or columns ends with them."""
    kinds = {feature.name: feature.kind for feature in features}
    gone = [feature.name for feature in schema.features if kinds.get(feature.name) != feature.kind]
    features = [feature.without(gone) if feature in schema.features else feature for feature in features]
    if (
        options.get("label", schema.label) != schema.label
        and "," in options.get("task", schema.task) == schema.task
    ):
        options["task"] = DEFAULT_TASK
    if any(options.get(name, getattr(schema, name)) != getattr(schema, name) for name in ("label", "task")):
        options |= {"nested": None, "classes": ()}
    return dataclasses.replace(schema, features=features, **options)


def with_added_columns(schema: Schema, kept: Schema) -> Schema:
    """Features that the previous model lacks come last, for a warm start, and old files may lack them."""
    known = [feature.name for feature in kept.features]
    features = sorted(schema.features, key=lambda feature: feature.name not in known)
    optional = [
        f.name for f in features if f.name not in known or f.name in (*kept.optional, *schema.optional)
    ]
    is_another = all(feature.name in optional for feature in features)
    return schema if is_another else dataclasses.replace(schema, features=features, optional=optional)


def with_column_options(
    schema: Schema, settings: Settings, task: str | None, inferred: Callable[[], Schema]
) -> Schema:
    """With the roles and kinds that the options give to columns. An inferred schema has them already."""
    roles = {role: column_names(getattr(settings, role)) for role in ROLES if getattr(settings, role)}
    features = {feature.name: feature for feature in schema.features}
    known = [*features, *(name for _, name in schema.roles)]
    named = [*itertools.chain(*roles.values()), *settings.ignore, *settings.categorical, *settings.numeric]
    spelt = match_names(named, known)
    roles = {role: tuple(spelt.get(name, name) for name in names) for role, names in roles.items()}
    for kind in KINDS_WITH_OPTIONS:
        for name in (spelt.get(name, name) for name in getattr(settings, kind)):
            if name not in features or features[name].kind != kind:
                features[name] = inferred()[name] if FEATURES[kind].needs_sample else FEATURES[kind](name)
    if settings.sequence:
        found = inferred()
        for feature in map(found.__getitem__, feature_names(found, list(settings.sequence))):
            old = features.get(feature.name)
            if not old or (old.kind, old.vocabulary) != (feature.kind, feature.vocabulary):
                features[feature.name] = feature.without(
                    [
                        f.name
                        for f in found.features
                        if features.get(f.name, f).kind != f.kind and f.name not in settings.sequence
                    ]
                )
    dropped = {*map(spelt.get, settings.ignore), *(n for role in NEVER_FEATURES for n in roles.get(role, ()))}
    kept = [feature for feature in features.values() if feature.name not in dropped]
    return _with(
        schema, kept, task=task or schema.task, **{r: one_or_more_names(n) for r, n in roles.items()}
    )


def with_encoding_options(schema: Schema, settings: Settings) -> Schema:
    items = [schema[name] for name in feature_names(schema, [settings.item] if settings.item else [])]

    def adjusted(feature: Feature) -> Feature:
        feature = feature.with_settings(
            {name: x for name in feature.set_by if (x := getattr(settings, name))}
        )
        if items and settings.model == PRODUCT_MODEL:
            feature = feature.without_matches()
        if any(feature.name == item.vocabulary for item in items):
            # Rare items would share a row, and look like one popular item.
            return feature.with_settings({"min_count": 1}, as_defaults=True)
        return feature

    names = feature_names(schema, list(settings.training_only))
    fixed = {**schema.training_only, **dict(zip(names, settings.training_only.values(), strict=True))}
    return dataclasses.replace(schema, features=list(map(adjusted, schema.features)), training_only=fixed)


def check_roles(schema: Schema, settings: Settings) -> None:
    if not schema.labels and not settings.item:
        other = "--item to rank from positives alone" if schema.objective.by_group else "--schema"
        raise InputError(f"Name the column to predict, as in --label click, or pass {other}.")
    if schema.objective.by_group and not (schema.group or settings.item):
        raise InputError("Ranking compares the rows of a group: pass --group, or --item to sample negatives.")
    if settings.label_delay and not schema.time:
        raise InputError("--label-delay needs the rows' time: pass --time.")
    if not schema.objective.has_classes and (
        settings.platt or settings.negative_rate * settings.downsample < 1
    ):
        raise InputError("--platt, --negative-rate and --downsample are for one binary label.")
    if settings.item:
        item, *_ = feature_names(schema, [settings.item, *(settings.item_features or ())])
        if not schema[item].is_id or any(feature.is_whole_row for feature in schema.features):
            raise InputError(f'--item needs a categorical column, and "{item}" is {schema[item].kind}.')
