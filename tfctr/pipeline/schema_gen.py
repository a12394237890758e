"""SchemaGen: the schema that was given, the one that is published, or an inferred one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from tfctr.data import read
from tfctr.data.names import match_names, no_such_column
from tfctr.data.presets import load_schema
from tfctr.data.rows import AbsentColumnError
from tfctr.errors import InputError
from tfctr.preprocessing.inference import LEFT_OUT, Column, Inference, describe, infer_schema
from tfctr.schema import ROLES, Categorical, Feature, MultiValued, Numeric, Schema, SparseRow, Tokens
from tfctr.settings import Settings
from tfctr.terminal import render_table


def schema_gen(
    data: Any, settings: Settings, kept: Schema | None = None, needs_label: bool = True
) -> Inference:
    """`kept` is the schema of the model that is being retrained. Options override any schema."""
    given = kept if settings.schema is None else load_schema(settings.schema)
    task = "ranking" if settings.item else settings.task
    if settings.item and settings.task not in (None, "ranking"):
        raise InputError("--item samples negatives for ranking, so it needs --task ranking.")
    if given is None:
        found = infer_schema(
            data,
            task=task or "binary",
            categorical=[*settings.categorical, *filter(None, [settings.item])],
            **{name: getattr(settings, name) for name in (*ROLES, "ignore", "numeric", "multi_valued")},
            skip_bad_rows=settings.skip_bad_rows,
        )
        schema = _with_encoding_options(found.schema, settings)
    else:
        schema = _with_encoding_options(_with_column_options(given, settings, task), settings)
        found = Inference(schema, describe(schema))
    if needs_label:
        _check_roles(schema, settings)
    if given is None:
        return Inference(schema, found.columns)
    listed = {column.name for column in found.columns}
    unused = [
        name for name in _unused_columns(data, schema, given, settings, needs_label) if name not in listed
    ]
    return Inference(
        schema, [*found.columns, *(Column(name, LEFT_OUT, "not in the schema") for name in unused)]
    )


def _unused_columns(data: Any, schema: Schema, given: Schema, settings: Settings, labels: bool) -> list[str]:
    """The data's other columns. It must have those of the schema, and those that --ignore names."""
    try:
        rows = read(data, schema, labels=labels or None)
    except AbsentColumnError as error:
        if settings.schema is not None:
            raise
        raise InputError(
            f"{error}\nThe schema is kept from the model that is being retrained. To infer a new one, choose "
            "another --output, or run `tfctr inspect DATA --output schema.toml` and pass that as --schema."
        ) from None
    known = list(dict.fromkeys([*rows.unread, *(column.name for column in describe(given))]))
    if unknown := [name for name in settings.ignore if not match_names([name], known)]:
        raise InputError(no_such_column(rows.name, unknown[0], known))
    return rows.unread


def feature_names(schema: Schema, names: Sequence[str]) -> list[str]:
    """The features that the user means by these names."""
    spelt = match_names(names, [feature.name for feature in schema.features])
    return [schema[spelt.get(name, name)].name for name in names]


def schema_table(columns: Sequence[Column]) -> str:
    if all(column.missing is None for column in columns):
        roles = {role: [c.name for c in columns if c.role == role] for role in (c.role for c in columns)}
        return "\n".join(f"{role}: {', '.join(names)}" for role, names in roles.items())
    rows = [
        (
            c.name,
            c.role,
            "" if c.missing is None else f"{c.missing:.0%}",
            c.distinct or "",
            c.example,
            c.reason,
        )
        for c in columns
    ]
    return render_table(["column", "used as", "missing", "distinct", "example", "why"], rows)


def _with_column_options(schema: Schema, settings: Settings, task: str | None) -> Schema:
    roles = {role: getattr(settings, role) for role in ROLES if getattr(settings, role)}
    features = {feature.name: feature for feature in schema.features}
    known = [*features, *filter(None, (getattr(schema, role) for role in ROLES))]
    spelt = match_names([*roles.values(), *settings.ignore, *settings.categorical, *settings.numeric], known)
    roles = {role: spelt.get(name, name) for role, name in roles.items()}
    kinds = {Categorical: settings.categorical, Numeric: settings.numeric, MultiValued: settings.multi_valued}
    for kind, names in kinds.items():
        for name in (spelt.get(name, name) for name in names):
            if not isinstance(features.get(name), kind):
                features[name] = kind(name)
    dropped = {*(spelt.get(name) for name in settings.ignore), roles.get("label"), roles.get("weight")}
    return dataclasses.replace(
        schema,
        features=[feature for feature in features.values() if feature.name not in dropped],
        task=task or schema.task,
        **roles,
    )


def _with_encoding_options(schema: Schema, settings: Settings) -> Schema:
    items = [schema[name] for name in feature_names(schema, [settings.item] if settings.item else [])]
    item_vocabulary = [item.vocabulary for item in items if isinstance(item, Tokens)]

    def adjusted(feature: Feature) -> Feature:
        options: dict[str, Any] = {}
        if isinstance(feature, Tokens):
            options = {"min_count": settings.min_count, "max_size": settings.max_vocabulary}
            options["hash_buckets"] = settings.hash_buckets
            if (
                feature.name in item_vocabulary
            ):  # Rare items would share a row, and look like one popular item.
                options["min_count"] = settings.min_count or feature.min_count or 1
        elif isinstance(feature, Numeric):
            options = {"encoding": settings.numeric_encoding}
        return dataclasses.replace(feature, **{name: value for name, value in options.items() if value})

    names = feature_names(schema, list(settings.training_only))
    fixed = {**schema.training_only, **dict(zip(names, settings.training_only.values(), strict=True))}
    return dataclasses.replace(schema, features=list(map(adjusted, schema.features)), training_only=fixed)


def _check_roles(schema: Schema, settings: Settings) -> None:
    if schema.label is None and not settings.item:
        other = "--item to rank from positives alone" if schema.task == "ranking" else "--schema"
        raise InputError(f"Name the column to predict with --label, or pass {other}.")
    if schema.task == "ranking" and not (schema.group or settings.item):
        raise InputError("Ranking compares the rows of a group: pass --group, or --item to sample negatives.")
    if settings.label_delay and not schema.time:
        raise InputError("--label-delay needs the rows' time: pass --time.")
    if schema.task != "binary" and (settings.platt or settings.negative_rate * settings.downsample < 1):
        raise InputError("--platt, --negative-rate and --downsample are for the binary task.")
    if settings.item:
        item, *_ = feature_names(schema, [settings.item, *(settings.item_features or ())])
        if not isinstance(schema[item], Categorical) or any(
            isinstance(f, SparseRow) for f in schema.features
        ):
            raise InputError(f'--item needs a categorical column, and "{item}" is {schema[item].kind}.')
