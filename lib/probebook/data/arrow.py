"""From Arrow's values to Python's, where one that Python cannot hold spoils only itself."""

from typing import Any

from probebook.data.rows import Unreadable
from probebook.errors import first_line


def python_rows(table: Any) -> list[dict[str, Any]]:
    """The rows of a table or a batch."""
    columns = map(_values, table.columns)
    return [dict(zip(table.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _values(array: Any) -> list[Any]:
    try:
        return array.to_pylist()
    except Exception:  # Each type fails in its own way: a year past 9999, a time zone, bad UTF-8.
        return list(map(_value, array))


def _value(scalar: Any) -> Any:
    import pyarrow

    try:
        return scalar.as_py()
    except Exception as error:
        if isinstance(scalar, pyarrow.StructScalar):
            return {name: _value(scalar[name]) for name in scalar}
        if isinstance(scalar, pyarrow.ListScalar):
            return _values(scalar.values)
        return Unreadable(f"holds a {scalar.type} that cannot be read ({first_line(error)})")
