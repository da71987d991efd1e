"""A Python value as a file would hold it. Each way to say "missing" is None."""

import dataclasses
import datetime
import re
import sys
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from ..images.decoding import ImageError, as_png
from ..rows import MAX_DEPTH, Reading, Row

_ADDRESS = re.compile(r"<.* at 0x[0-9a-fA-F]+>", re.S)


def is_a(value: Any, module: str, kind: str) -> bool:
    """Check a value's class with no import. Whoever made such a value has imported its module."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def plain(value: Any, row: Row, reading: Reading, depth: int = 0) -> Any:
    if isinstance(value, str | int | bytes | None) and not isinstance(value, np.generic):
        return value
    if depth > MAX_DEPTH:
        raise row.refuse(f"is nested over {MAX_DEPTH} levels deep. Flatten or remove it.")
    if is_a(value, "PIL.Image", "Image"):
        try:
            return as_png(value)
        except ImageError as error:  # it fails its own question
            return error
    value = _unwrapped(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, row, reading, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        items = sorted(value, key=str) if isinstance(value, Set) else value
        return [plain(item, row, reading, depth + 1) for item in items]
    if isinstance(value, float | datetime.date):
        return value if value == value else None  # NaN and NaT
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    if depth and not isinstance(value, str) and _ADDRESS.fullmatch(str(value)):
        kind = type(value).__name__
        reading.note(f"{row.file} holds {kind} objects, which are not text, and are read as empty.")
        return None
    return value


def _unwrapped(value: Any) -> Any:
    if isinstance(value, np.floating):  # 0.1 in 32 bits is 0.1, and not 0.10000000149
        return float(str(value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, np.ndarray) and value.ndim:
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_a(value, "pandas", "Series"):  # a frame's row
        return value.to_dict()
    if isinstance(value, pa.Scalar):
        return value.as_py()
    # A named tuple, a pydantic model, and the arrays of numpy, torch and Polars.
    for method in ("_asdict", "model_dump", "tolist", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value
