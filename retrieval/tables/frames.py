"""Users' data frames, in a form that DuckDB reads. Each kind needs only its own library."""

import re
import sys
from dataclasses import dataclass
from typing import Any

from retrieval.errors import DataError
from retrieval.tables.layout import distinct_names


def readable(frame: Any) -> Any:
    """What to register with DuckDB in place of this pandas, Polars or Arrow `frame`."""
    polars = sys.modules.get("polars")  # Whoever has a Polars frame has imported it.
    if polars is not None and isinstance(frame, polars.DataFrame | polars.LazyFrame):
        return _from_polars(frame)
    if hasattr(frame, "reset_index"):
        return _from_pandas(frame)
    if hasattr(frame, "rename_columns"):
        return frame.rename_columns(distinct_names(frame.column_names))
    return frame


def _from_pandas(frame: Any) -> Any:
    """DuckDB passes over pandas' index, and refuses a few of its types."""
    named_levels = [level for level, name in enumerate(frame.index.names) if name and name not in frame.columns]
    indexed_by_time = frame.index.name is None and frame.index.dtype.kind == "M"
    if named_levels or indexed_by_time:
        frame = frame.reset_index(named_levels or None, allow_duplicates=True)
    frame = frame.set_axis(distinct_names(list(map(str, frame.columns))), axis=1)
    refused = [name for name, kind in frame.dtypes.items() if re.search("period|interval|complex|Sparse", repr(kind))]
    return frame.astype(dict.fromkeys(refused, "string")) if refused else frame


@dataclass(frozen=True)
class _ArrowStream:
    """Shows only a frame's Arrow C stream. DuckDB would convert what it knows for a Polars frame through pyarrow."""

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


def _streamable(kind: Any) -> Any:
    """The nearest Polars type to `kind` that DuckDB reads from a stream."""
    import polars

    if isinstance(kind, polars.Struct):
        return polars.Struct({field.name: _streamable(field.dtype) for field in kind.fields})
    if isinstance(kind, polars.List | polars.Array):
        return polars.List(_streamable(kind.inner))
    # By name, since older releases of Polars lack some of them.
    stand_ins = {"Null": polars.String, "Int128": polars.String, "UInt128": polars.String, "Float16": polars.Float32}
    return stand_ins.get(str(kind), kind)
