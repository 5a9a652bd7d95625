"""Arrays and tables as lists and dicts, since their own text leaves out all but a few rows.

Libraries are known by name and by their methods, so that none is imported.
"""

import re
from collections.abc import Iterable
from typing import Any

LAZY_LIBRARIES = {"polars", "dask", "pyspark", "duckdb", "_duckdb", "ibis"}
RUNS_A_QUERY = ("collect", "compute", "fetchall", "execute")
# In the name of a Polars type.
HAS_NANOSECONDS = re.compile(r"time_unit='ns'|\bTime\b")


def unpacked(value: Any) -> Any:
    """All the data in an array, a table or one of their cells. Any other value is returned as it is."""
    kind = type(value)
    libraries = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    if "pandas" in libraries:
        return _from_pandas(value)
    if "numpy" in libraries and hasattr(kind, "dtype"):
        return _from_numpy(value)
    if "pyarrow" in libraries:
        return _from_arrow(value)
    if "xarray" in libraries and hasattr(kind, "to_dict"):
        return value.to_dict()
    if "scipy" in libraries and hasattr(kind, "tocoo"):
        return _from_sparse(value.tocoo())
    if libraries & LAZY_LIBRARIES and any(hasattr(kind, method) for method in RUNS_A_QUERY):
        raise ValueError(f"a {kind.__name__} is a query that has not been run; return its rows")
    if "polars" in libraries and hasattr(kind, "get_columns"):
        return _table(value.columns, zip(*map(_polars_cells, value.get_columns()), strict=True))
    if "polars" in libraries and hasattr(kind, "to_frame"):
        return unpacked(value.to_frame()) if value.name else _polars_cells(value)
    if "sqlite3" in libraries and hasattr(kind, "keys"):
        return with_distinct_keys(zip(value.keys(), value, strict=True))
    return _by_methods(value)


def with_distinct_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that is taken gets its position added, so that no value overwrites another."""
    found: dict[str, Any] = {}
    for position, (name, item) in enumerate(pairs, 1):
        while name in found:
            name += f" (key {position})"
        found[name] = item
    return found


def _table(columns: Iterable[Any], rows: Iterable[Iterable[Any]]) -> dict[str, list[Any]]:
    """Not a dict for each row, which would repeat every name and lose a column whose name is taken."""
    return {"columns": list(columns), "rows": [list(row) for row in rows]}


def _by_methods(value: Any) -> Any:
    """Tensors, `array.array` and whatever follows their conventions or those of Polars."""
    kind = type(value)
    if hasattr(kind, "iter_rows") and hasattr(kind, "to_dicts"):
        return _table(value.columns, value.iter_rows())
    if hasattr(kind, "to_frame") and hasattr(kind, "to_list"):
        return unpacked(value.to_frame()) if getattr(value, "name", None) else value.to_list()
    if hasattr(kind, "tolist"):
        return value.tolist()
    if hasattr(kind, "__array__"):
        return unpacked(value.__array__())
    return value


def _polars_cells(series: Any) -> Any:
    """Python's own times stop at microseconds, so Polars spells out the finer ones."""
    dtype = series.dtype
    if not HAS_NANOSECONDS.search(str(dtype)):
        return series.to_list()
    if dtype.is_temporal():
        return series.dt.to_string("iso:strict").to_list()
    if hasattr(dtype, "fields"):
        names = series.struct.fields
        rows = zip(series.is_null(), *(_polars_cells(series.struct.field(name)) for name in names), strict=True)
        return [None if is_null else dict(zip(names, row, strict=True)) for is_null, *row in rows]
    if dtype.is_nested():
        return [None if inner is None else _polars_cells(inner) for inner in series]
    return series.to_list()


def _from_pandas(value: Any) -> Any:
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(kind, "itertuples"):
        return _from_frame(value)
    if hasattr(kind, "iloc"):
        return _from_frame(value.to_frame("value" if value.name is None else value.name))
    if hasattr(kind, "tolist"):
        return value.tolist()
    if hasattr(kind, "isoformat") and any(getattr(value, name, 0) for name in ("nanosecond", "nanoseconds")):
        return value.isoformat()  # Python's own times stop at microseconds.
    return value


def _from_frame(frame: Any) -> dict[str, list[Any]]:
    """The index comes first, as columns, unless it only counts the rows."""
    index = frame.index
    columns = [column for _, column in frame.items()]
    if index.names == [None] and index.dtype.kind == "i" and index.tolist() == list(range(len(index))):
        return _table(frame.columns, zip(*columns, strict=True))
    names = ["index" if name is None else name for name in index.names]
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return _table([*names, *frame.columns], zip(*levels, *columns, strict=True))


def _from_numpy(array: Any) -> Any:
    dtype = array.dtype
    if dtype.names:
        return {name: array[name] for name in dtype.names}
    if dtype.kind == "M":  # `tolist` would turn the finer times into bare integers.
        return array.astype(str).tolist()
    if dtype.kind == "m" or dtype.char in "gG":  # The same for durations. Long floats have no Python type.
        return list(array.__array__()) if array.ndim else str(array)
    return array.tolist()


def _from_arrow(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "read_all"):
        return _from_arrow(value.read_all())
    if hasattr(kind, "column_names"):
        columns = [column.to_pylist() for column in value.columns]
        return _table(value.column_names, zip(*columns, strict=True))
    if hasattr(kind, "to_pylist"):
        return value.to_pylist()
    return value.as_py() if hasattr(kind, "as_py") else value


def _from_sparse(matrix: Any) -> dict[str, Any]:
    """Only the cells that are set, since the zeros might not fit in memory."""
    cells = zip(matrix.row.tolist(), matrix.col.tolist(), matrix.data.tolist(), strict=True)
    return {"shape": matrix.shape} | _table(["row", "column", "value"], cells)
