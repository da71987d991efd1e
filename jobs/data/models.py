"""Which model drew each recorded sample, so that several models' samples never vote as one."""

import unicodedata
from collections.abc import Iterable, Sequence

from . import names
from .columns.layout import Columns
from .columns.surroundings import holds_prose
from .recorded.samples import Recorded
from .rows import Reading, Row, as_text, fold_name, get, unpack
from .spool import Spool

_MOST_SHOWN = 8


class Models:
    def __init__(self, columns: Columns, samples: Sequence[str], reading: Reading) -> None:
        """`samples` are the columns of recorded samples. Without any, there is nothing to do."""
        inside = [
            f"{name}.{key}" for name in samples for key in ("model", "model_name", "model_id")
        ]
        self.columns = [
            name
            for name in dict.fromkeys([*columns.names, *filter(columns.has, inside)])
            if samples and fold_name(name.rpartition(".")[2]) in names.MODEL
            if not any(isinstance(value, dict) for value in columns.values(name))
            if fold_name(name.rpartition(".")[2]) != "system" or not holds_prose(columns.head, name)
        ]
        self._are_kept = bool(
            {*map(fold_name, self.columns)} & {*map(fold_name, reading.spec.keep)}
        )
        self._note = reading.note
        self._chosen: str | None = None
        self._seen: dict[tuple[str, ...], None] = {}

    def choose(self, model: str, rows: Iterable[Row]) -> bool:
        """Read only `model`'s samples from now on, if `rows` have any. Return whether they do."""
        cells = (unpack(get(row, column)) for row in rows for column in self.columns)
        if any(
            _name(model) in map(_name, cell if isinstance(cell, list) else [cell]) for cell in cells
        ):
            self._chosen = _name(model)
        return self._chosen is not None

    def pick(self, row: Row, samples: list[Recorded]) -> list[Recorded] | None:
        """Return the samples of the chosen model, or None if the row has only other models'."""
        if self._chosen is None:
            return samples
        models = self._of(row, max(len(samples), 1))
        if not all(self._chosen in model for model in models):
            self._note(f"Reading only the samples of model={self._chosen}.")
        if not any(self._chosen in model for model in models):
            return None
        return [each for each, model in zip(samples, models, strict=False) if self._chosen in model]

    def check(self, row: Row, question: str, spool: Spool) -> None:
        """Refuse a second model for one question."""
        if self._are_kept:
            return
        for model in dict.fromkeys(self._of(row)):
            if not any(model) or (self._chosen and self._chosen not in model):
                continue
            if len(self._seen) < _MOST_SHOWN:
                self._seen[model] = None
            if spool.first_model(question, repr(model)) != repr(model):
                column, models = self._differing()
                raise row.refuse(
                    f"has a second model's sample for one question: {column} holds "
                    f"{', '.join(models)}. A vote over them would be no one model's score. Pick "
                    f"one, as in model={models[0]}. `manyvote vote` then pools the runs, if you "
                    "give it several."
                )

    def warnings(self) -> list[str]:
        if len(self._seen) < 2:
            return []
        column, models = self._differing()
        return [
            f"The questions were answered by different models ({', '.join(models)}), so the score "
            f"is no one model's. model={models[0]} picks one, and data.keep={column} scores each."
        ]

    def _differing(self) -> tuple[str, list[str]]:
        values = ([*dict.fromkeys(each)] for each in zip(*self._seen, strict=True))
        return max(zip(self.columns, values, strict=True), key=lambda pair: len(pair[1]))

    def _of(self, row: Row, count: int = 1) -> list[tuple[str, ...]]:
        """Return each sample's model. A cell names the row's model, or lists one per sample."""
        cells = [unpack(get(row, column)) for column in self.columns]
        count = max([count, *(len(cell) for cell in cells if isinstance(cell, list))])
        lists = (c if isinstance(c, list) and len(c) == count else [c] * count for c in cells)
        return [tuple(map(_name, model)) for model in zip(*lists, strict=True)]


def _name(cell: object) -> str:
    return unicodedata.normalize("NFKC", as_text(cell) or "").strip().lower()
