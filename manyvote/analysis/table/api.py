"""`manyvote.table`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import pyarrow as pa

from ...jobs.errors import InputError
from ...jobs.store.storage.folder import Folder
from ..sources import find_cells
from .formats import FORMATS, View, as_fragment, as_page
from .layout import Layout, lay_out
from .metrics import parse_metrics


class _Located(Protocol):
    @property
    def location(self) -> str: ...


Source = str | os.PathLike[str] | _Located


class Table:
    """Models down and benchmarks across. It prints as text, and displays in a notebook."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.rows = layout.records()
        """One for each model, benchmark and metric, as `--format json` gives them."""
        self.notes = layout.notes

    def format(self, name: str = "text", intervals: bool = True) -> str:
        """Return the table as `text`, `markdown`, `latex`, `csv`, `json` or `html`."""
        if name not in FORMATS:
            raise InputError(f"{name!r} is not a format. Give one of {', '.join(FORMATS)}.")
        return FORMATS[name](View(self._layout, intervals))

    def page(self, beside: Folder, intervals: bool = True, name: str | None = None) -> str:
        """Return the table as a web page, whose links to reports start from the folder `beside`.

        Given the page's file `name`, the reports that it opens link back to it.
        """
        return as_page(View(self._layout, intervals), beside, name)

    def to_arrow(self) -> pa.Table:
        """Return `rows` without `settings`, which `model` spells out."""
        text, number = pa.string(), pa.float64()
        types = {"model": text, "benchmark": text, "metric": text, "value": number}
        types |= {"interval": pa.list_(number), "state": text, "notes": pa.list_(text)}
        types |= {"questions": pa.int64(), "n": pa.int64(), "run": text, "marks": pa.list_(text)}
        types |= {"rerun_range": number, "standing": text, "p_value": number, "step": pa.int64()}
        return pa.Table.from_pylist(self.rows, pa.schema(types))

    def to_pandas(self) -> Any:
        """Return `to_arrow()` as a DataFrame."""
        return self.to_arrow().to_pandas()

    def __repr__(self) -> str:
        return self.format()

    def _repr_html_(self) -> str:
        return as_fragment(View(self._layout))


def table(source: Source | Iterable[Source], metrics: str | Sequence[str] | None = None) -> Table:
    """Tabulate the scores of a sweep, a schedule, a folder of runs, or a list of runs or folders.

    `metrics` are any of `sample_accuracy` (or `avg`), `vote`, `maj@K` and `pass@K`. The default
    is the first two.
    """
    names = parse_metrics(metrics)
    many = (
        isinstance(source, Iterable)
        and not isinstance(source, str)
        and not hasattr(source, "location")
    )
    sources: Any = source if many else [source]
    locations = [getattr(each, "location", each) for each in sources]
    for location in locations:
        if not isinstance(location, str | os.PathLike):
            kind = type(location).__name__
            raise InputError(f"A table is not made from {kind}. Give runs, or their folders.")
    return Table(lay_out(find_cells(*locations, keep_deleted=True), names))
