"""Users' data frames, in a form that DuckDB reads. Each kind needs only its own library."""

import re
import sys
from dataclasses import dataclass
from typing import Any

from retrieval.errors import DataError
from retrieval.tables.layout import distinct_names

# A pattern for the names of the pandas types that DuckDB cannot read.
_REFUSED_TYPES = re.compile("period|interval|complex|Sparse")


def readable(frame: Any) -> Any:
    """What to register with DuckDB in place of this pandas, Polars or Arrow `frame`."""
    polars = sys.modules.get("polars")  # Whoever has a Polars frame has imported it.
    if polars is not None and isinstance(frame, polars.DataFrame | polars.LazyFrame):
        return _from_polars(frame)
    is_pandas = hasattr(frame, "reset_index")
    if is_pandas:
        return _from_pandas(frame)
    is_arrow = hasattr(frame, "rename_columns")
    if is_arrow:
        return frame.rename_columns(distinct_names(frame.column_names))
    return frame


def _from_pandas(frame: Any) -> Any:
    """Return the `frame` with distinct names, its index as columns, and the types that DuckDB refuses as text."""
    frame = _with_index_as_columns(frame)
    names = distinct_names([str(name) for name in frame.columns])
    frame = frame.set_axis(names, axis=1)
    as_text = {name: "string" for name, dtype in frame.dtypes.items() if _REFUSED_TYPES.search(repr(dtype))}
    return frame.astype(as_text) if as_text else frame


def _with_index_as_columns(frame: Any) -> Any:
    """Return the `frame` with its index as columns, if that has names or is of times. DuckDB ignores an index."""
    index = frame.index
    named_levels = [level for level, name in enumerate(index.names) if name and name not in frame.columns]
    if named_levels:
        return frame.reset_index(named_levels, allow_duplicates=True)
    is_of_times = index.name is None and index.dtype.kind == "M"
    if is_of_times:
        return frame.reset_index(allow_duplicates=True)
    return frame


@dataclass(frozen=True)
class _ArrowStream:
    """A Polars frame that shows only its Arrow C stream. DuckDB would need pyarrow to read the frame itself."""

    frame: Any

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.frame.__arrow_c_stream__(requested_schema)


def _from_polars(frame: Any) -> _ArrowStream:
    import polars

    try:
        frame = frame.lazy().collect()
    except polars.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot collect the lazy frame: {cause:.300}.") from None
    columns = []
    for column, name in zip(frame.get_columns(), distinct_names(frame.columns), strict=True):
        if column.dtype == polars.Object:  # Its stream would hold the objects' addresses.
            texts = [None if value is None else str(value) for value in column]
            columns.append(polars.Series(name, texts, polars.String))
        else:
            columns.append(column.cast(_streamable(column.dtype)).alias(name))
    return _ArrowStream(polars.DataFrame(columns))


def _streamable(dtype: Any) -> Any:
    """Return the nearest Polars type to `dtype` that DuckDB reads from a stream."""
    import polars

    if isinstance(dtype, polars.Struct):
        return polars.Struct({field.name: _streamable(field.dtype) for field in dtype.fields})
    if isinstance(dtype, polars.List | polars.Array):
        return polars.List(_streamable(dtype.inner))
    # By name, since older releases of Polars lack some of them.
    stand_ins = {"Null": polars.String, "Int128": polars.String, "UInt128": polars.String, "Float16": polars.Float32}
    return stand_ins.get(str(dtype), dtype)
