"""What `manyvote.sweep` returns."""

from typing import Any

from .analysis.table.api import table
from .jobs.store.storage.folder import Folder
from .runs import Run


class Sweep:
    """A sweep's folder. It displays as its table."""

    def __init__(self, folder: Folder, cells: list[dict[str, Any]]) -> None:
        self.location = folder.location
        self.runs: dict[str, Run] = {
            row["cell"]: Run(folder.child(row["cell"])) for row in cells if not row["error"]
        }
        """The finished cells, by name."""
        self.failures: dict[str, str] = {row["cell"]: row["error"] for row in cells if row["error"]}
        """Why each of the others failed."""

    def __fspath__(self) -> str:
        return self.location

    def __repr__(self) -> str:
        return repr(table(self.location))

    def _repr_html_(self) -> str:
        return table(self.location)._repr_html_()
