"""SchemaGen: the schema that was given, the one that is published, or an inferred one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfctr.data import read
from tfctr.data.names import match_names, no_such_column
from tfctr.data.presets import load_schema
from tfctr.data.rows import AbsentColumnError
from tfctr.errors import InputError
from tfctr.pipeline.schema_options import check_roles, with_column_options, with_encoding_options
from tfctr.preprocessing.inference import LEFT_OUT, Column, Inference, describe, infer_schema
from tfctr.schema import ROLES, Schema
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
        schema, columns = with_encoding_options(found.schema, settings), found.columns
    else:
        schema = with_encoding_options(with_column_options(given, settings, task), settings)
        columns = describe(schema)
    if needs_label:
        check_roles(schema, settings)
    if given is not None:
        listed = {column.name for column in columns}
        unused = _unused_columns(data, schema, given, settings, needs_label)
        columns = [*columns, *(Column(n, LEFT_OUT, "not in the schema") for n in unused if n not in listed)]
    return Inference(schema, columns)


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
