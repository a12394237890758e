"""A schema from a sample of the data, with the reason for each column."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfctr.data.files import DATE_PARTS
from tfctr.data.formats.libsvm import LibsvmTable
from tfctr.data.names import match_names, no_such_column, shorten
from tfctr.data.sample import draw_sample
from tfctr.data.sources import name_of, open_tables
from tfctr.data.table import Table
from tfctr.errors import InputError
from tfctr.preprocessing.column_kinds.choice import choose_feature
from tfctr.preprocessing.column_kinds.lists import as_multi_valued
from tfctr.preprocessing.column_kinds.profile import Choice, Profile
from tfctr.preprocessing.column_kinds.times import as_time
from tfctr.preprocessing.column_names import names_a_row
from tfctr.schema import ROLES, Categorical, Numeric, Schema, column_name, column_names

LEFT_OUT = "left out"


@dataclass(frozen=True)
class Column:
    """One line of the printed schema.

    `role` is a feature's kind, "label", "weight", "group", "time" or "left out", or two of them joined by
    a comma. The last three fields describe the sample, and are None or "" without one.
    """

    name: str
    role: str
    reason: str
    missing: float | None = None
    distinct: int | None = None
    example: str = ""


@dataclass(frozen=True)
class Inference:
    schema: Schema
    columns: list[Column]


def infer_schema(
    source: Any,
    *,
    label: str | None = None,
    task: str = "binary",
    weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    multi_valued: Sequence[str] = (),
    skip_bad_rows: bool = False,
) -> Inference:
    """Decide what each column is. `source` is anything that `tfctr.data.read` takes.

    >>> log = {"click": [0, 1, 0], "site_id": [7, 9, 7], "price": [1.5, 20.0, 3.25]}
    >>> [(column.name, column.role) for column in infer_schema(log, label="click").columns]
    [('click', 'label'), ('site_id', 'categorical'), ('price', 'numeric')]
    """
    told = {"ignore": ignore, "categorical": categorical, "numeric": numeric, "multi-valued": multi_valued}
    kinds = [(name, kind) for kind, given in told.items() for name in column_names(given)]
    steering = zip(ROLES, (label, weight, group, time), strict=True)
    roles = {role: column_name(name) for role, name in steering if name not in (None, "")}
    named = list(dict.fromkeys([*roles.values(), *(name for name, _ in kinds)]))
    opened = open_tables(source, None, named)
    tables = [table for table in opened if table.columns]
    if not tables:
        raise InputError(f"{name_of(opened)} is empty: it has no rows.")
    first = tables[0]
    if isinstance(first, LibsvmTable):
        return _infer_libsvm(first, task, named)

    spelt = _resolve(named, first)
    roles = {role: spelt[name] for role, name in roles.items()}
    forced = _one_kind_each([(spelt[name], kind) for name, kind in kinds], roles)
    names, absent = _common_columns(tables, forced, needed=[*roles.values()])
    sample = draw_sample(tables, names, skip_bad_rows)
    profiles = {name: Profile(name, column, sample.whole) for name, column in sample.columns.items()}
    dates = _date_partitions(tables)
    if dates and "time" not in roles and len({table.partitions.get(dates[0]) for table in tables}) > 1:
        roles["time"] = dates[0]

    def choose(name: str) -> Choice:
        if name in absent:
            return None, absent[name]
        if name in forced:
            return _as_told(profiles[name], forced[name])
        if name in dates:
            return None, "the partition's date"
        if name in first.partitions and len({table.partitions.get(name) for table in tables}) == 1:
            return None, "constant"
        return _choose_with_roles(profiles[name], roles)

    choices = {name: choose(name) for name in dict.fromkeys(first.all_columns)}
    features = [feature for feature, _ in choices.values() if feature]
    if not features:
        reasons = "; ".join(f"{name}: {reason}" for name, (_, reason) in list(choices.items())[:20])
        raise InputError(f"{first.name} has no column to predict from ({reasons}).")
    options: dict[str, Any] = {"task": task, "columns": () if first.has_header else first.columns, **roles}
    schema = Schema(features=features, **options)
    return Inference(
        schema, [_report(schema, name, choices[name][1], profiles.get(name)) for name in choices]
    )


def describe(schema: Schema) -> list[Column]:
    """The records of `Inference.columns` for a schema that was given."""
    roles = [getattr(schema, role) for role in ROLES]
    names = dict.fromkeys(filter(None, [*schema.columns, *roles, *(f.name for f in schema.features)]))
    return [_report(schema, name, "by the schema", None) for name in names]


def _report(schema: Schema, name: str, reason: str, profile: Profile | None) -> Column:
    kinds = [feature.kind for feature in schema.features if feature.name == name]
    role = ", ".join(kinds + [role for role in ROLES if getattr(schema, role) == name]) or LEFT_OUT
    if profile is None:
        return Column(name, role, reason)
    example = shorten(profile.text[0].as_py(), 40) if profile.distinct else ""
    return Column(name, role, reason, profile.missing, profile.distinct, example)


def _infer_libsvm(table: LibsvmTable, task: str, named: Sequence[str]) -> Inference:
    schema = table.schema(task)
    if others := [name for name in named if name.lower() not in (schema.label, schema.group)]:
        raise InputError(
            f'{table.name} is libffm or libsvm text, so it has no column "{others[0]}". Drop that option.'
        )
    reason = "libffm text" if table.field_aware else "libsvm text"
    return Inference(schema, [dataclasses.replace(column, reason=reason) for column in describe(schema)])


def _resolve(named: Sequence[str], table: Table) -> dict[str, str]:
    """The user's names as the data spells them."""
    spelt = {}
    for name in named:
        spelt.update(match_names([name], table.all_columns))
        if name in spelt:
            continue
        if not table.has_header:
            raise InputError(
                f'{table.name} has no header, so no column "{name}". Its columns are called column_1 to '
                f"column_{len(table.columns)}. Name one of those, or pass --schema."
            )
        raise InputError(no_such_column(table.name, name, table.all_columns))
    return spelt


def _one_kind_each(kinds: Sequence[tuple[str, str]], roles: dict[str, str]) -> dict[str, str]:
    uses = {name: role for role, name in roles.items() if role == "label"}
    for name, use in [*((name, role) for role, name in roles.items() if role == "weight"), *kinds]:
        if uses.setdefault(name, use) != use:
            raise InputError(f'Column "{name}" is given to both --{uses[name]} and --{use}. Choose one.')
    return dict(kinds)


def _common_columns(
    tables: Sequence[Table], forced: dict[str, str], needed: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The columns to sample, and why any other is not. Every file must have those of the first."""
    first = tables[0]
    absent = {name: "ignored" for name, kind in forced.items() if kind == "ignore" and name not in needed}
    names = [name for name in first.all_columns if name not in absent]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'{first.name} has two columns named "{repeated[0]}". Rename one, or ignore both.')
    if not names:
        raise InputError(f"{first.name} has no column to predict from: all are ignored.")
    for table in tables[1:]:
        found = match_names(names, table.all_columns)
        if lacking := [name for name in names if name not in found]:
            raise InputError(
                f"{no_such_column(table.name, lacking[0], table.all_columns)}\n"
                f"{first.name} has it. Pass files with the same columns, or --ignore {lacking[0]}."
            )
    return names, absent


def _date_partitions(tables: Sequence[Table]) -> list[str]:
    """The partitions that hold the date: first the one with the whole of it, then its parts."""
    for name in tables[0].partitions:
        values = pa.array([table.partitions.get(name) for table in tables], pa.string())
        if as_time(Profile(name, values, whole=True)):
            return [name, *(part for part in DATE_PARTS if part in tables[0].partitions and part != name)]
    return []


def _as_told(column: Profile, kind: str) -> Choice:
    if kind == "ignore":
        return None, "ignored"
    if kind == "multi-valued":
        return as_multi_valued(column), "as told"
    return (Numeric if kind == "numeric" else Categorical)(column.name), "as told"


def _choose_with_roles(column: Profile, roles: dict[str, str]) -> Choice:
    if column.name in (roles.get("label"), roles.get("weight")):
        return None, "as told"
    if column.name == roles.get("time"):
        return as_time(column, known=True) or (None, "orders the rows, but holds no dates")
    if column.name != roles.get("group"):
        return choose_feature(column)
    if any(map(names_a_row, (column.name, f"{column.name} id"))) or column.distinct > 0.9 * column.present:
        return None, "its values will not come again"
    return Categorical(column.name), "ids that come again"
