"""libsvm (`label id:value …`) and libffm (`label field:id:value …`) text."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data.formats.lines import Block, TextFile, line_ends
from tfctr.data.formats.text import TextTable
from tfctr.data.table import RawRows
from tfctr.features.sparse_row import SparseRow
from tfctr.names import shorten
from tfctr.registry import DEFAULT_TASK
from tfctr.schema import Schema

QID = "qid"
_LINE = re.compile(r"([^\s:,;]+(:[\d.]+)?\s+)?(qid:\S+\s*)?(\d+:(?!:)[^\s,;|]+\s*)*+")
_LABEL_ONLY = re.compile(r"[+-]?[\d.]+")


def is_libsvm(head: Block, schema: Schema | None) -> bool:
    lines = _content_lines(head)
    if not lines or not (_LINE.fullmatch(lines[0]) or _LABEL_ONLY.fullmatch(lines[0])):
        return bool(lines) and _expects_sparse(schema) and ":" in lines[0]
    return _expects_sparse(schema) or any(_LINE.fullmatch(line) for line in lines)


def _expects_sparse(schema: Schema | None) -> bool:
    return schema is not None and schema.features[0].is_whole_row


def _content_lines(head: Block) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in head.text().split("\n", 200)[:200])
    return [line for line in lines if line]


class LibsvmTable(TextTable):
    """Gives the label, the query id if there is one, and the rest of each line."""

    def __init__(self, file: TextFile, head: Block, schema: Schema | None) -> None:
        super().__init__(file, head)
        lines = _content_lines(head)
        tokens = [token for line in lines for token in line.split(None, 4)[:4] if re.match(r"\d+:", token)]
        self.field_aware = 2 * sum(token.count(":") == 2 for token in tokens) > len(tokens)
        self._label = schema.labels[0] if schema and schema.labels else "label"
        self._features = schema.features[0].name if schema and _expects_sparse(schema) else "features"
        self.columns, self._first_line = [self._features], "".join(lines[:1])
        if any(":" not in line.split(None, 1)[0] for line in lines):
            self.columns.append(self._label)
        if any("qid:" in line for line in lines):
            self.columns.append(QID)

    def schema(self, task: str = DEFAULT_TASK) -> Schema:
        return Schema(
            label=self._label,
            features=[SparseRow(self._features, field_aware=self.field_aware)],
            task=task,
            group=QID if QID in self.columns else None,
        )

    def why_absent(self, column: str) -> str | None:
        if column != self._label:
            return None
        return f'{self.name} has no column "{column}". Its first line {_no_label(self._first_line)}'

    def _parse(self, block: Block, columns: Sequence[str]) -> RawRows:
        if not block.data.isascii():
            block.text()  # Refuses what is not UTF-8.
        ends = line_ends(block.data)
        offsets = np.concatenate([[0], ends + 1]).astype(np.int32)
        lines = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(block.data))
        if b"#" in block.data:
            lines = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
        lines = pc.ascii_trim_whitespace(lines)
        numbers = np.flatnonzero(pc.binary_length(lines))
        if len(numbers) < len(lines):
            lines = lines.take(numbers)
        label, rest = _split_first(lines)
        unlabelled, malformed = pc.match_substring(label, ":"), []
        if unlabelled.true_count and self._label in columns:
            labelled = ~unlabelled.to_numpy(zero_copy_only=False)
            faults = zip(numbers[~labelled].tolist(), label.filter(unlabelled).to_pylist(), strict=True)
            malformed = [f"{block.where(number)}, the line {_no_label(start)}" for number, start in faults]
            label, rest, numbers = label.filter(labelled), rest.filter(labelled), numbers[labelled]
        elif unlabelled.true_count:
            label, rest = pc.if_else(unlabelled, "", label), pc.if_else(unlabelled, lines, rest)
        qid = pa.repeat("", len(rest))
        if (has_qid := pc.starts_with(rest, "qid:")).true_count:
            first, after = _split_first(rest)
            qid, rest = (
                pc.if_else(has_qid, pc.utf8_slice_codeunits(first, 4), ""),
                pc.if_else(has_qid, after, rest),
            )
        found = {self._label: label.dictionary_encode(), QID: qid, self._features: rest}
        return RawRows(
            {name: found[name] for name in columns}, lambda row: block.where(int(numbers[row])), malformed
        )


def _no_label(line: str) -> str:
    return (
        f'starts with "{shorten(line.split()[0])}", which is no label.\nIf it is label:weight, which '
        "tfctr does not read, write the label alone. Weights need a table, and --weight."
    )


def _split_first(lines: pa.Array) -> tuple[pa.Array, pa.Array]:
    pieces = pc.ascii_split_whitespace(lines, max_splits=1)
    offsets = pieces.offsets.to_numpy()
    second = pa.array(offsets[:-1] + 1, mask=np.diff(offsets) < 2)
    return pieces.values.take(offsets[:-1]), pieces.values.take(second).fill_null("")
