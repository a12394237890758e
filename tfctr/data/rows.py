"""`read`: any source as a stream of typed batches."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tfctr.data.ahead import read_ahead, run_ahead
from tfctr.data.bad_rows import Step, Tally, convert_rows
from tfctr.data.formats.libsvm import LibsvmTable
from tfctr.data.outputs import (
    GROUP,
    LABEL,
    TIME,
    TRIALS,
    WEIGHT,
    Output,
    one_of_the_labels,
    outputs_of,
    with_labels_joined,
)
from tfctr.data.sources import Opened, name_of, open_tables
from tfctr.data.table import Parse, RawRows, Table
from tfctr.data.trials import CountedRows
from tfctr.errors import InputError
from tfctr.names import column_names, match_names, no_such_column, not_one_log
from tfctr.schema import Schema
from tfctr.storage.paths import as_path
from tfctr.terminal import logger

Found = tuple[Table, dict[str, str]]  # a table, and its spelling of each column
_MAX_THREADS = 4
_WRONG_SCHEMA = "Check that the schema is for this log. `tfctr inspect DATA --label COL` infers one."


class AbsentColumnError(InputError):
    """The data lacks a column of the schema."""


def read(
    source: Any,
    schema: Schema | None = None,
    *,
    labels: bool | None = None,
    keep: Sequence[str] = (),
    skip_bad_rows: bool = False,
    serving: bool = False,
) -> Rows:
    """Open a log for reading in batches.

    Args:
        source: A path, glob or folder, a DataFrame, an Arrow table, a dict of columns, a list of row dicts, a
            `tf.data.Dataset` of dicts, or a list of these.
        schema: What the columns are. libffm and libsvm files need none.
        labels: Whether to read the label, weight, group and time. None reads those that are there.
        keep: Columns to pass through untouched, each under `kept(name)`.
        skip_bad_rows: Count and skip bad rows, where the default is to stop at the first.
        serving: Read only the features that a request holds.

    Examples:
        >>> from tfctr import Categorical, Schema
        >>> schema = Schema(label="click", features=[Categorical("site")])
        >>> [batch.to_pydict() for batch in read({"site": [7, None], "click": ["yes", "no"]}, schema)]
        [{'site': ['7', ''], '__label__': [1.0, 0.0]}]
    """
    if schema is None:
        schema = source.schema if isinstance(source, Rows) else _own_schema(source)
    if not isinstance(schema, Schema):
        raise InputError(
            "The schema must be a tfctr.Schema. tfctr.data.presets.load_schema opens one by name."
        )
    if labels and schema.label is None and not schema.objective.by_group:
        raise InputError("The schema names no label. Pass --label, or set label in the schema file.")
    outputs = outputs_of(schema, labels, column_names(keep), serving)
    expected = list(dict.fromkeys(output.column for output in outputs if output.required))
    tables = open_tables(source, schema, expected, schema.encoding)
    return Rows(source, tables, schema, outputs, bool(labels), skip_bad_rows)


class Rows(Opened):
    """The rows of a source, in order, as `pyarrow.RecordBatch`es. It can be iterated any number of times.

    Get one from `read`, which supplies the arguments.

    Args:
        source: What was passed to `read`.
        tables: The source's opened files or in-memory tables.
        schema: What the columns are.
        outputs: The columns of a batch, each with its converter.
        needs_rows: Whether it is an error to have no rows to train on.
        skip_bad_rows: Skip bad rows and count them in `skipped`, and do not stop at the first.

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.Categorical("site")])
        >>> rows = tfctr.data.read({"site": ["a", "b"], "note": ["x", "y"]}, schema)
        >>> rows.columns, rows.unread, sum(len(batch) for batch in rows)
        (['site'], ['note'], 2)
    """

    def __init__(
        self,
        source: Any,
        tables: Sequence[Table],
        schema: Schema,
        outputs: Sequence[Output],
        needs_rows: bool,
        skip_bad_rows: bool,
    ) -> None:
        self.schema, self.name, self.skipped = schema, name_of(tables), 0
        self.files = [table.path for table in tables if table.path]
        self.is_all_files = len(self.files) == len(tables)
        self.source, self._needs_rows, self._skip_bad_rows = source, needs_rows, skip_bad_rows
        self._warned = False
        tables = [table for table in tables if table.columns]  # An empty shard among others is not an error.
        if not tables:
            raise InputError(f"{self.name} is empty: it has no rows.")
        names = list(dict.fromkeys(output.column for output in outputs))
        self.tables = [(table, match_names(names, table.all_columns)) for table in tables]
        self._outputs = [
            o for o in outputs if o.required or all(o.column in found for _, found in self.tables)
        ]
        if sum(o.name.startswith(LABEL) for o in self._outputs) < len(schema.labels):  # All of them, or none.
            self._outputs = [o for o in self._outputs if not o.name.startswith(LABEL)]
        for table, found in self.tables:
            self._check_columns(table, found)
            # When no label is read, an empty line is a row, so that predictions line up with the input.
            table.keeps_empty_rows = not needs_rows and {LABEL, WEIGHT, TIME}.isdisjoint(self.columns)

    @property
    def columns(self) -> list[str]:
        """The names of a batch's columns."""
        passing = {TRIALS, *map(one_of_the_labels, range(1, len(self.schema.labels)))}
        names = [output.name for output in self._outputs if output.name not in passing]
        return (
            [*(name for name in names if name != LABEL), LABEL, WEIGHT]
            if self.schema.trials and LABEL in names
            else names
        )

    @property
    def unread(self) -> list[str]:
        """The columns, of any file, that the schema does not use."""
        unused = (
            name for table, found in self.tables for name in table.all_columns if name not in found.values()
        )
        return list(dict.fromkeys(unused))

    def of_files(self, files: Sequence[Path]) -> Rows | None:
        """These files' rows, or None if all are empty. Opened alone, they could lack the others' columns."""
        part, wanted = copy.copy(self), set(files)
        part.tables = [(table, found) for table, found in self.tables if table.path in wanted]
        if not part.tables:
            return None
        part.name, part.files = name_of([table for table, _ in part.tables]), list(files)
        return part

    def has(self, column: str) -> bool:
        """Whether any file or table has one of the schema's optional columns."""
        return any(column in found for _, found in self.tables)

    def files_with(self, column: str) -> list[Path]:
        """The files that have one of the schema's optional columns."""
        return [table.path for table, found in self.tables if table.path and column in found]

    def check_output(self, output: str | os.PathLike[str] | None) -> None:
        """Refuse to write a result over one of these files."""
        if output is not None and any(file.resolve() == as_path(output).resolve() for file in self.files):
            raise InputError(f"--output would overwrite the input, {output}.")

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        with contextlib.closing(self.with_tables()) as pairs:
            yield from (batch for _, batch in pairs)

    def with_tables(self) -> Generator[tuple[Table, pa.RecordBatch], None, None]:
        """Pairs of a file or in-memory table, and a batch that was read from it."""
        return read_ahead(self._batches())

    def __repr__(self) -> str:
        return f"Rows({self.name})"

    def _check_columns(self, table: Table, found: dict[str, str]) -> None:
        for output in self._outputs:
            if output.column not in found:
                if output.name not in self.schema.optional:
                    raise AbsentColumnError(self._explain_absent(table, output.column, found))
            elif table.columns.count(found[output.column]) > 1:
                raise InputError(f'{table.name} has two columns named "{found[output.column]}". Rename one.')

    def _explain_absent(self, table: Table, name: str, found: dict[str, str]) -> str:
        if cause := table.why_absent(name):
            return cause
        for label in self.schema.labels if table.has_header and LABEL in self.columns else ():
            if label not in found and (others := [other for other, its in self.tables if label in its]):
                return not_one_log(table.name, label, others[0].name)
        if table.has_header:
            features = [f.name for f in self.schema.features if f.name in self.columns]
            lacking = sum(feature not in found for feature in features)
            message = no_such_column(table.name, name, table.all_columns)
            if lacking > max(len(features) / 2, 1):
                message += f"\nIt lacks {lacking:,} of the {len(features):,} features. {_WRONG_SCHEMA}"
            return message
        if name not in self.schema.columns:
            return (
                f'{table.name} has no header, so no column "{name}". '
                "Add one, or list the columns in the schema."
            )
        if name == self.schema.label and len(table.columns) == len(self.schema.columns) - 1:
            return (
                f"{table.name}, line 1 has {len(table.columns):,} columns, and should have "
                f'{len(self.schema.columns):,}: the label "{name}" is absent, or the lines are short.'
            )
        return (
            f"{table.name} has no header and {len(table.columns):,} columns, where the schema lists "
            f"{len(self.schema.columns):,}.\n{_WRONG_SCHEMA}"
        )

    def _batches(self) -> Iterator[tuple[Table, pa.RecordBatch]]:
        yield from self.converted(self.tables, tally := self.new_tally())
        self.conclude(tally)

    def new_tally(self) -> Tally:
        has_click = not self.schema.positive or LABEL not in self.columns
        return Tally(self._skip_bad_rows, has_weight=WEIGHT not in self.columns, has_click=has_click)

    def converted(
        self, tables: Sequence[Found], tally: Tally, top: Table | None = None
    ) -> Iterator[tuple[Table, pa.RecordBatch]]:
        """For a piece of a file, `top` is the first piece, whose first rows show how it spells its values."""
        current, converters = None, []
        for table, found, raw in run_ahead(self._parts(tables), min(pa.cpu_count(), _MAX_THREADS)):
            if table is not current:
                current, steps = table, list(self._steps(found))
                converters = [
                    (o.name, found.get(o.column, o.column), o.converter(table)) for o in self._outputs
                ]
                for parse in itertools.islice(self._parts([(top, found)]), 1) if top else ():
                    convert_rows(parse()[2], converters, self.new_tally())
            tally.unlisted |= dict.fromkeys(name for name in raw.unlisted if name not in found)
            if batch := convert_rows(raw, converters, tally, steps):
                tally.rows += len(batch)
                tally.has_weight = tally.has_weight or bool(batch[WEIGHT].to_numpy().any())
                tally.has_click = tally.has_click or bool(batch[LABEL].to_numpy().any())
                yield table, batch

    def without_tables(self) -> Rows:
        """A copy without the data, to send to another machine that converts a table."""
        vars(bare := copy.copy(self)).update(source=None, tables=[], files=[])
        return bare

    def conclude(self, tally: Tally) -> None:
        """Report on a whole pass, and refuse a log with nothing to train on."""
        self.skipped = tally.skipped
        if not self._warned:
            self._warned = True
            tally.report(self.name)
            self._report_absent()
            if self.schema.encoding and self.files:  # A saved model's encoding may not suit these files.
                logger.info(f"Read {self.name} as {self.schema.encoding}. --encoding names another.")
        if self._needs_rows and not tally.rows:
            raise InputError(f"{self.name} has no {'good ' * bool(tally.skipped)}rows. {tally.first}".strip())
        if self._needs_rows and not tally.has_click:
            raise InputError(
                f'{self.name}, column "{self.schema.label}": no row has the value "{self.schema.positive}". '
                "Pass the value for a click as --positive."
            )
        if self._needs_rows and not tally.has_weight:
            raise InputError(
                f'{self.name}, column "{self.schema.weight}": every weight is 0, so no row counts.'
            )

    def _steps(self, found: dict[str, str]) -> Iterator[Step]:
        schema = self.schema
        yield from ((found[f.name], f.check_rows) for f in schema.features if f.name in found)
        if LABEL in self.columns and schema.trials:
            yield found[schema.labels[0]], CountedRows(schema.trials)
        if LABEL in self.columns and schema.labels[1:]:
            yield "", functools.partial(with_labels_joined, count=len(schema.labels))

    def _report_absent(self) -> None:
        for name in filter(self.columns.__contains__, self.schema.optional):
            if lacking := [table for table, found in self.tables if name not in found]:
                logger.info(f'{name_of(lacking)} has no column "{name}", so it is missing there.')

    def _parts(
        self, tables: Sequence[Found]
    ) -> Iterator[Callable[[], tuple[Table, dict[str, str], RawRows]]]:
        def parse(table: Table, found: dict[str, str], part: Parse) -> tuple[Table, dict[str, str], RawRows]:
            raw = table.with_partitions(part(), found.values())
            for name in {output.column for output in self._outputs} - found.keys():
                raw.columns[name] = pa.nulls(len(next(iter(raw.columns.values()))))
            return table, found, raw

        for table, found in tables:
            present = [found[output.column] for output in self._outputs if output.column in found]
            stored = [name for name in dict.fromkeys(present) if name in table.columns]
            for part in table.parts(stored or table.columns[:1]):
                yield functools.partial(parse, table, found, part)


def _own_schema(source: Any) -> Schema:
    table = open_tables(source)[0]
    if not isinstance(table, LibsvmTable):
        raise InputError(f"{table.name} needs a schema. Only libffm and libsvm files are read without one.")
    return table.schema()


def scoring_schema(source: Any, schema: Schema, skip_bad_rows: bool) -> Schema:
    """The schema for rows that are only scored, which need not have the columns that steer training."""
    rows = read(source, schema, skip_bad_rows=skip_bad_rows, serving=True)
    if schema.weight and WEIGHT not in rows.columns:
        logger.warning(f'{rows.name} has no column "{schema.weight}", so every row weighs the same.')
    return dataclasses.replace(
        schema,
        time=None,
        trials=schema.trials if rows.has(schema.trials or "") else None,
        weight=schema.weight if WEIGHT in rows.columns else None,
        group=schema.group if GROUP in rows.columns or schema.objective.by_group else None,
    )
