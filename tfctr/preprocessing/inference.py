"""A schema from a sample of the data, with the reason for each column."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfctr.data import read
from tfctr.data.files import DATE_PARTS
from tfctr.data.formats.libsvm import LibsvmTable
from tfctr.data.sample import Sample, draw_sample, every_column
from tfctr.data.sources import name_of, open_tables, share_columns
from tfctr.data.table import Table
from tfctr.errors import InputError
from tfctr.features.categorical import Categorical
from tfctr.features.column_names import may_name_a_row, names_a_request
from tfctr.features.multi_valued import MultiValued
from tfctr.features.profile import Choice, Profile
from tfctr.features.separators import likeliest_separator
from tfctr.features.timestamp import as_time
from tfctr.names import column_name, column_names, match_names, no_such_column, shorten
from tfctr.preprocessing.choice import choose_feature
from tfctr.preprocessing.histories import find_histories
from tfctr.preprocessing.one_log import check_one_log, lacking
from tfctr.preprocessing.rechecking import FEW_VALUES, profiles_of
from tfctr.registry import DEFAULT_TASK, FEATURES
from tfctr.schema import NEVER_FEATURES, ROLES, Schema, check_encoding

LEFT_OUT = "left out"


@dataclass(frozen=True)
class Column:
    """One line of the printed schema.

    `role` is a feature's kind, one of `ROLES` or "left out", or two of them joined by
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
    """A schema, and how each of its columns came to be there.

    `guessed` names the features that no option or schema asked for. `unsure` names the categorical ones
    among them that the sample showed too little of, each with the number of its values there.
    """

    schema: Schema
    columns: list[Column]
    guessed: Sequence[str] = ()
    unsure: Mapping[str, int] = dataclasses.field(default_factory=dict)


def infer_schema(
    source: Any,
    *,
    label: str | Sequence[str] | None = None,
    task: str = DEFAULT_TASK,
    weight: str | None = None,
    trials: str | None = None,
    group: str | None = None,
    time: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    multi_valued: Sequence[str] = (),
    sequence: Mapping[str, str] | None = None,
    positive: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> Inference:
    """Decide what each column is. `source` is anything that `tfctr.data.read` takes.

    >>> log = {"click": [0, 1, 0], "site_id": [7, 9, 7], "price": [1.5, 20.0, 3.25]}
    >>> [(column.name, column.role) for column in infer_schema(log, label="click").columns]
    [('click', 'label'), ('site_id', 'categorical'), ('price', 'numeric')]
    """
    told = {"ignore": ignore, "categorical": categorical, "numeric": numeric, "multi-valued": multi_valued}
    histories = dict(sequence or {})
    kinds = [(name, kind) for kind, given in told.items() for name in column_names(given)]
    kinds += [(name, "sequence") for name in histories]
    check_encoding(encoding)
    labels = label_names(source, label, encoding)
    steering = zip(ROLES[1:], (weight, trials, group, time), strict=True)
    roles = {role: column_name(name) for role, name in steering if name not in (None, "")}
    named = list(
        dict.fromkeys(
            [*labels, *roles.values(), *(name for name, _ in kinds), *filter(None, histories.values())]
        )
    )
    opened = open_tables(source, None, named, encoding)
    tables = [table for table in opened if table.columns]
    if not tables:
        raise InputError(f"{name_of(opened)} is empty: it has no rows.")
    first = tables[0]
    if isinstance(first, LibsvmTable):
        found = _infer_libsvm(first, task, named)
        return dataclasses.replace(found, schema=found.schema.read_with(positive=positive, encoding=encoding))

    spelt = _resolve(named, tables)
    labels, roles = [spelt[name] for name in labels], {role: spelt[name] for role, name in roles.items()}
    forced = _one_kind_each([(spelt[name], kind) for name, kind in kinds], labels, roles)
    histories = {spelt[name]: spelt.get(target, "") for name, target in histories.items()}
    ignored = [name for name, kind in forced.items() if kind == "ignore" and name not in roles.values()]
    check_one_log(tables, labels, roles.values(), forced, ignored)
    sample = draw_sample(tables, ignored, skip_bad_rows)
    share_columns(tables)
    homes = every_column(tables)
    profiles = {name: _profile(name, sample, homes[name]) for name in sample.columns}
    dates = _date_partitions(tables)
    if dates:
        roles.setdefault("time", dates[0])

    def choose(name: str) -> Choice:
        if forced.get(name) == "ignore":
            return None, "ignored"
        if name in forced:
            kind, column = FEATURES[forced[name].replace("-", "_")], profiles[name]
            return kind.as_told(
                _showing_lists(column, tables, skip_bad_rows) if kind.needs_sample else column
            ), "as told"
        if name in labels:
            return None, "as told"
        if name in dates:
            return None, "the partition's date"
        if name in first.partitions and len({table.partitions.get(name) for table in tables}) == 1:
            return None, "constant"
        feature, reason = _choose_with_roles(profiles[name], roles)
        if name in histories.values() and not (feature and feature.vocabulary):
            return Categorical(name), "as told"
        return feature, reason

    choices = {name: choose(name) for name in homes}
    choices |= find_histories(choices, sample.columns, histories, bags={*forced, *histories.values()})
    features = [feature for feature, _ in choices.values() if feature]
    if not features:
        reasons = "; ".join(f"{name}: {reason}" for name, (_, reason) in list(choices.items())[:20])
        raise InputError(f"{first.name} has no column to predict from ({reasons}).")
    absent = lacking(tables, list(homes))
    options: dict[str, Any] = {"task": task, "columns": () if first.has_header else first.columns, **roles}
    schema = Schema(
        label=tuple(labels) or None,
        features=features,
        optional=[f.name for f in features if f.name in absent],
        **options,
    )
    schema = schema.read_with(positive=positive, encoding=encoding)
    notes = {name: f"; not in {name_of(files)}" for name, files in absent.items()}
    columns = [_report(schema, n, choices[n][1] + notes.get(n, ""), profiles.get(n)) for n in choices]
    guessed = [f.name for f in features if f.name not in spelt.values()]
    return Inference(schema, columns, guessed, _unsure(schema, [profiles[name] for name in guessed], sample))


def label_names(source: Any, label: Any, encoding: str | None) -> list[str]:
    """The columns that `label` means. Commas separate them, unless a column has that very name."""
    names = [] if label in (None, "") else list(column_names(label))
    if len(names) != 1 or "," not in names[0]:
        return names
    parts = [name.strip() for name in names[0].split(",") if name.strip()]
    return names if match_names(names, list(every_column(open_tables(source, None, [], encoding)))) else parts


def _profile(name: str, sample: Sample, table: Table) -> Profile:
    declared = table.declared(name) if name in table.columns else None
    return Profile(name, sample.columns[name], sample.whole, declared)


def _unsure(schema: Schema, guessed: Sequence[Profile], sample: Sample) -> dict[str, int]:
    return {
        column.name: column.distinct
        for column in guessed
        if schema[column.name].is_id and not (sample.whole or column.declared)
        if not sample.throughout or column.counts[column.given].sum() < FEW_VALUES
    }


def _showing_lists(column: Profile, tables: Sequence[Table], skip_bad_rows: bool) -> Profile:
    """If no sampled value of a list has two pieces, the whole log is read to find its separator."""
    if column.whole or column.lists is not None or likeliest_separator(column):
        return column
    alone = Schema(features=[MultiValued(column.name, separator="\x1f")], optional=[column.name])
    rows = read(tables, alone, skip_bad_rows=skip_bad_rows)
    return next(iter(profiles_of(rows, [column.name])), column)


def describe(schema: Schema) -> list[Column]:
    """The records of `Inference.columns` for a schema that was given."""
    roles = [name for _, name in schema.roles]
    names = dict.fromkeys(filter(None, [*schema.columns, *roles, *(f.name for f in schema.features)]))
    return [_report(schema, name, "by the schema", None) for name in names]


def _report(schema: Schema, name: str, reason: str, profile: Profile | None) -> Column:
    kinds = [feature.kind for feature in schema.features if feature.name == name]
    role = ", ".join(kinds + [role for role, own in schema.roles if own == name]) or LEFT_OUT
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


def _resolve(named: Sequence[str], tables: Sequence[Table]) -> dict[str, str]:
    """The user's names as the data spells them."""
    spelt, table, columns = {}, tables[0], list(every_column(tables))
    for name in named:
        spelt.update(match_names([name], columns))
        if name in spelt:
            continue
        if not table.has_header:
            raise InputError(
                f'{table.name} has no header, so no column "{name}". Its columns are called column_1 to '
                f"column_{len(table.columns)}. Name one of those, or pass --schema."
            )
        raise InputError(no_such_column(table.name, name, columns))
    return spelt


def _one_kind_each(
    kinds: Sequence[tuple[str, str]], labels: Sequence[str], roles: dict[str, str]
) -> dict[str, str]:
    uses = dict.fromkeys(labels, "label")
    for name, use in [*((name, role) for role, name in roles.items() if role in NEVER_FEATURES[1:]), *kinds]:
        if uses.setdefault(name, use) != use:
            raise InputError(f'Column "{name}" is given to both --{uses[name]} and --{use}. Choose one.')
    return dict(kinds)


def _date_partitions(tables: Sequence[Table]) -> list[str]:
    """The partitions that hold the date: first the one with the whole of it, then its parts."""
    for name in tables[0].partitions:
        values = pa.array([table.partitions.get(name) for table in tables], pa.string())
        if not values.null_count and as_time(Profile(name, values, whole=True)):
            return [name, *(part for part in DATE_PARTS if part in tables[0].partitions and part != name)]
    return []


def _choose_with_roles(column: Profile, roles: dict[str, str]) -> Choice:
    if column.name in map(roles.get, NEVER_FEATURES):
        return None, "as told"
    if column.name == roles.get("time"):
        return as_time(column, known=True) or (None, "orders the rows, but holds no dates")
    if column.name != roles.get("group"):
        return choose_feature(column)
    if may_name_a_row(column.name) or names_a_request(column.name) or column.distinct > 0.9 * column.present:
        return None, "its values will not come again"
    return Categorical(column.name), "ids that come again"
