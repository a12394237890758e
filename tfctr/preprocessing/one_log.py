"""Whether several files are parts of one log, to which columns may have been added."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from tfctr.data.sample import every_column
from tfctr.data.table import Table
from tfctr.errors import InputError
from tfctr.names import match_names, no_such_column, not_one_log


def lacking(tables: Sequence[Table], names: Sequence[str]) -> dict[str, list[Table]]:
    """For each column that some tables lack, those tables."""
    absent = defaultdict(list)
    for table in tables:
        found = match_names(names, table.all_columns)
        for name in names:
            if name not in found:
                absent[name].append(table)
    return dict(absent)


def check_one_log(
    tables: Sequence[Table],
    labels: Collection[str],
    steering: Collection[str],
    named: Collection[str],
    ignored: Collection[str],
) -> None:
    """Every file needs the columns that steer training, and those of the first file that are not `named`."""
    first, homes = tables[0], every_column(tables)
    for table in tables:
        counts = Counter(name for name in table.all_columns if name not in ignored)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(
                f'{table.name} has two columns named "{repeated[0]}". Rename one, or ignore both.'
            )
    if all(name in ignored for name in homes):
        raise InputError(f"{first.name} has no column to predict from: all are ignored.")
    absent = lacking(tables, [name for name in homes if name not in ignored])
    for name in filter(absent.__contains__, [*labels, *steering]):
        table = absent[name][0]
        if name in labels:
            raise InputError(not_one_log(table.name, name, homes[name].name))
        raise InputError(f"{no_such_column(table.name, name, table.all_columns)}\n{homes[name].name} has it.")
    for name, (table, *_) in absent.items():
        shared = match_names(homes[name].all_columns, table.all_columns)
        if 2 * len(shared) < min(len(homes[name].all_columns), len(table.all_columns)) + 1:
            raise InputError(not_one_log(table.name, name, homes[name].name))
        # A column that stops may have been renamed. With no header, an added one may have shifted the others.
        if (homes[name] is first and name not in named) or not table.has_header:
            raise InputError(
                f"{no_such_column(table.name, name, table.all_columns)}\n{homes[name].name} has it. "
                + "Pass files with the same columns"
                + f", pass --ignore {name}, or name its kind, as in --categorical {name}" * table.has_header
                + "."
            )
