"""SchemaGen: the schema that was given, the one that is published, or an inferred one."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from tfctr.data import read
from tfctr.data.files import DATE_PARTS
from tfctr.data.presets import load_schema
from tfctr.data.rows import AbsentColumnError
from tfctr.errors import InputError
from tfctr.names import listed, match_names, no_such_column, shorten
from tfctr.pipeline.inheritance import READING
from tfctr.pipeline.schema_options import (
    check_roles,
    with_added_columns,
    with_column_options,
    with_encoding_options,
    without_unset,
)
from tfctr.preprocessing.inference import LEFT_OUT, Column, Inference, describe, infer_schema, label_names
from tfctr.preprocessing.label_survey import surveyed
from tfctr.registry import DEFAULT_TASK
from tfctr.saved_model.published import Published
from tfctr.schema import ROLES, Schema
from tfctr.settings import Settings
from tfctr.tasks.retrieval import Retrieval
from tfctr.terminal import render_table


def schema_gen(
    data: Any,
    settings: Settings,
    kept: Schema | None = None,
    needs_label: bool = True,
    earlier: Mapping[str, Any] | None = None,
) -> Inference:
    """`kept` is the schema of the model that is being retrained, and `earlier` has that model's options.

    Options override any schema.
    """
    given = kept if settings.schema is None else load_schema(settings.schema)
    task = Retrieval.name if settings.item else settings.task
    if settings.item and settings.task not in (None, Retrieval.name):
        raise InputError("--item samples negatives for ranking, so it needs --task ranking.")
    if given is None:
        found = _infer(data, settings, task or DEFAULT_TASK)
        schema, columns = with_encoding_options(found.schema, settings), found.columns
    else:
        schema = given.read_with(positive=settings.positive, encoding=settings.encoding)

        def inferred() -> Schema:
            told = dataclasses.replace(
                settings, label=settings.label or schema.label, encoding=schema.encoding
            )
            return _infer(data, told, task or schema.task).schema

        if settings.schema is None:
            schema = without_unset(schema, settings, earlier or {}, inferred)
        if settings.label:
            labels = label_names(data, settings.label, schema.encoding)
            settings = dataclasses.replace(settings, label=labels)
        schema = with_column_options(schema, settings, task, inferred)
        if (
            settings.label_delay and not schema.time
        ):  # A first day's only date partition may not have been one.
            schema = dataclasses.replace(schema, time=inferred().time)
        schema = with_encoding_options(with_added_columns(schema, kept) if kept else schema, settings)
        columns = describe(schema)
    if needs_label:
        check_roles(schema, settings)
    choose_tasks = not task and (given is None or given.label != schema.label)
    schema = surveyed(data, schema, choose_tasks, settings.skip_bad_rows)
    if given is not None:
        listed = {column.name for column in columns}
        unused = _unused_columns(data, schema, given, settings, needs_label)
        columns = [*columns, *(Column(n, LEFT_OUT, "not in the schema") for n in unused if n not in listed)]
        return Inference(schema, columns)
    guessed = [name for name in found.guessed if name not in schema.training_only]
    return Inference(schema, columns, guessed, found.unsure)


def new_columns(
    unread: Sequence[str], settings: Settings, kept: Published | None
) -> tuple[list[str], list[str]]:
    """The columns that are knowingly left out, and a warning of those that have appeared since."""
    if kept is None:
        return list(unread), []
    # The first release did not record them, so they are announced once.
    ignored = kept.metadata["settings"].get("ignore", ()) if kept.training else ()
    recorded = kept.data.get("left_out", [*kept.schema.columns, *DATE_PARTS, *ignored])
    dropped = [*settings.ignore, *(column.name for column in describe(kept.schema))]
    known = list(dict.fromkeys([*recorded, *match_names(dropped, unread).values()]))
    if not (new := [name for name in unread if name not in known]):
        return known, []
    names, first = ", ".join(f'"{shorten(name)}"' for name in new), shlex.quote(new[0])
    warning = (
        f"The data has {'a new column' if len(new) == 1 else 'new columns'}, {names}, which the model does "
        f"not use. To add one, pass --categorical {first} --force (or --numeric, or --multi-valued): "
        f"requests must then hold it. To leave it out for good, pass --ignore {first}."
    )
    return known if "left_out" in kept.data else [*known, *new], [warning]


def _infer(data: Any, settings: Settings, task: str) -> Inference:
    return infer_schema(
        data,
        task=task,
        categorical=[*settings.categorical, *filter(None, [settings.item])],
        **{
            name: getattr(settings, name)
            for name in (*ROLES, *READING, "ignore", "numeric", "multi_valued", "sequence")
        },
        skip_bad_rows=settings.skip_bad_rows,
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
    for name in (feature.name for feature in schema.features if feature not in given.features):
        if name in schema.optional and not rows.has(name):
            raise InputError(no_such_column(rows.name, name, rows.unread))
    known = list(dict.fromkeys([*rows.unread, *(column.name for column in describe(given))]))
    if unknown := [name for name in settings.ignore if not match_names([name], known)]:
        raise InputError(no_such_column(rows.name, unknown[0], known))
    return rows.unread


def describe_labels(schema: Schema) -> list[str]:
    """What there is to say of the labels besides their names."""
    lines = [f"Classes: {listed(schema.classes)}."] if schema.classes else []
    if schema.labels[1:]:
        lines.append(
            f"Labels: {', '.join(f'{own.name} ({own.task.name})' for own in schema.objective.labels)}."
        )
    return lines + [
        f'"{child}" occurs only with "{parent}", so its prediction is the product: that of "{parent}", times '
        f'that of "{child}" given "{parent}".'
        for child, parent in (schema.nested or {}).items()
    ]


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
