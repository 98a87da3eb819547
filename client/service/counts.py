"""Numbers by name, in memory that all of the service's processes share.

prometheus_client shares its numbers through files, which a cleaner of temporary folders would take away. Here each
process has a table that only it writes to, so a process that is killed leaves no lock behind. The process that takes
its place goes on in the same table.
"""

import ctypes
import threading
from collections import Counter
from collections.abc import Iterator
from multiprocessing.sharedctypes import RawArray
from typing import TypeAlias

import msgspec

Series: TypeAlias = tuple[str, ...]
"""A metric's name, and then the values of its labels."""

MAX_SERIES = 4096
"""The most series of one metric in one table. Any more are counted together, under labels that all read `other`."""
OTHER = "other"
# Five metrics have labels. The further rows are for their series of `other`, and for the metrics without labels.
_ROWS = 5 * MAX_SERIES + 16
# The room for a series' name, which is the series as JSON.
_NAME_BYTES = 184


class _Table(ctypes.Structure):
    _fields_ = (
        ("rows_in_use", ctypes.c_int64),
        ("values", ctypes.c_double * _ROWS),
        ("names", ctypes.c_char * _NAME_BYTES * _ROWS),
    )


Tables: TypeAlias = "ctypes.Array[_Table]"


def make_tables(count: int) -> Tables:
    """This many empty tables. They can be given to a process as it is started."""
    return RawArray(_Table, count)


def read_tables(tables: Tables) -> Iterator[tuple[Series, float]]:
    """Every series of every table, with its value there."""
    for table in tables:
        for row in range(table.rows_in_use):
            yield _series_at(table, row), table.values[row]


class Counts:
    """Writes to the table that has this `number` among `tables`. Threads can share it."""

    def __init__(self, tables: Tables, number: int) -> None:
        self._table = tables[number]
        self._values = self._table.values
        # The table's rows that this process knows of, which are always its first ones.
        self._rows: dict[Series, int] = {}
        self._series_per_metric = Counter[str]()
        self._lock = threading.Lock()  # It keeps this process's threads apart. No other process writes to the table.

    def add(self, series: Series, amount: float = 1) -> None:
        """Add `amount` to a series, which starts at zero."""
        with self._lock:
            self._values[self._row(series)] += amount

    def set(self, series: Series, value: float) -> None:
        """Replace the value of a series."""
        with self._lock:
            self._values[self._row(series)] = value

    def _row(self, series: Series) -> int:
        """The row that counts a `series`. A new series gets a new row, while there is room."""
        if series in self._rows:
            return self._rows[series]
        # An earlier process may have left rows in this table.
        for row in range(len(self._rows), self._table.rows_in_use):
            self._note(_series_at(self._table, row), row)
        if series not in self._rows and not self._has_room_for(series):
            metric, *labels = series
            series = (metric,) + (OTHER,) * len(labels)
        if series not in self._rows:
            self._append(series)
        return self._rows[series]

    def _has_room_for(self, series: Series) -> bool:
        metric = series[0]
        name = msgspec.json.encode(series)
        return self._series_per_metric[metric] < MAX_SERIES and len(name) <= _NAME_BYTES

    def _append(self, series: Series) -> None:
        row = self._table.rows_in_use
        self._table.names[row].value = msgspec.json.encode(series)
        self._table.rows_in_use = row + 1  # Only now, so that no reader sees half a name.
        self._note(series, row)

    def _note(self, series: Series, row: int) -> None:
        self._rows[series] = row
        self._series_per_metric[series[0]] += 1


def _series_at(table: _Table, row: int) -> Series:
    return msgspec.json.decode(table.names[row].value, type=Series)
