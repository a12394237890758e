"""Arrow columns without their wrappings, and what a source can declare about one."""

import pyarrow as pa

WINDOW_ROWS = 64  # A sample of a large file is made of runs of this many rows.
CATEGORY, LIST, AMOUNT, VECTOR = "category", "list", "amount", "vector"


def declared_by(kind: pa.DataType) -> str | None:
    if pa.types.is_dictionary(kind):
        return CATEGORY
    return LIST if is_list(kind) and not pa.types.is_floating(kind.value_type) else None


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column in one piece, with no dictionary or other wrapping."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if column.type == pa.uuid():
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = plain(column.dictionary).take(column.indices)
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    return column.cast(pa.binary()) if pa.types.is_binary_view(column.type) else column


def decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The rows, without the whole dictionaries that they point into."""
    return pa.record_batch(list(map(plain, batch.columns)), batch.schema.names)
