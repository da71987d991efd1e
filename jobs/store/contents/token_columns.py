"""A sample's per-token columns as numpy arrays: joining its parts, and picking the model's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]

_BLANKS = {"f": np.nan, "i": -1, "b": False, "O": b""}


def join_columns(parts: Sequence[Columns]) -> dict[str, NDArray[Any]]:
    """Put parts end to end. Missing columns and missing alternatives are filled with blanks."""
    parts = [part for part in parts if part]
    ends = np.cumsum([len(next(iter(part.values()))) for part in parts])
    joined = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        given = [(part[name], end) for part, end in zip(parts, ends, strict=True) if name in part]
        dtype, width = given[0][0].dtype, max(values.shape[1:] for values, _ in given)
        joined[name] = np.full((ends[-1], *width), _BLANKS[dtype.kind], dtype)
        for values, end in given:
            joined[name][slice(end - len(values), end), *map(slice, values.shape[1:])] = values
    return joined


def without_inserted(columns: Columns) -> Columns:
    """Return the tokens that the model drew."""
    if "inserted" not in columns:
        return columns
    own = ~columns["inserted"]
    return {name: values[own] for name, values in columns.items() if name != "inserted"}
