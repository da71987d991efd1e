"""A scorer says what a sample's score depends on. Equal inputs are scored only once.

Scorers are plain data, and import no function and load no model until one is put to work.

A score's key is a hash of those inputs. The scoring stage computes the scores whose keys `scores/`
lacks. Aggregation looks up the same keys, so neither keeps another record. Each scorer costs one
more reading of the samples.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from ..answers import reply_span
from ..data import names
from ..data.asked.choices import lettered
from ..data.rows import fold_name
from ..store.contents.scores import Score, ScoreTable
from ..store.storage.folder import Folder
from .grading import Grader

Inputs = dict[str, Any]
Work = Callable[[Sequence[Inputs]], Iterable[Score | None]]
"""Gives a batch's scores in order. A None between them means that the next is still under way."""
BULK = "bulk"
"""The key of a `Bulk` among a sample's inputs."""


@dataclass(frozen=True)
class Bulk:
    """An input that is too large to store, or to send with each sample. Its key stands for it."""

    key: str
    place: Any = field(compare=False)
    """Where the scorer's `bulk_reader` finds the content."""
    fetch: Callable[[], Any] | None = field(default=None, compare=False)
    """On a Ray actor, returns what the driver has read."""


@dataclass(frozen=True)
class ScoringQuestion:
    """A question, as scorers see it."""

    id: str
    text: str
    choices: Sequence[str] | None
    golds: list[str]
    grader: Grader
    """Compares an answer with the golds exactly."""
    row_json: str
    secret_columns: Sequence[str]
    """The columns that the job names for its gold and its tests."""

    @property
    def with_choices(self) -> str:
        return "\n".join(filter(None, (self.text, lettered(list(self.choices or ())))))

    @cached_property
    def row(self) -> dict[str, Any]:
        return dict(json.loads(self.row_json))

    @cached_property
    def blind_row_json(self) -> str:
        return json.dumps(
            {k: v for k, v in self.row.items() if not gives_away(k, self.secret_columns)}
        )


def gives_away(column: str, secret_columns: Sequence[str]) -> bool:
    secret = (fold_name(name.partition(".")[0]) for name in secret_columns)
    steps = {*map(fold_name, column.split("."))}
    return bool(steps & {*names.GIVES_AWAY, *secret})


@dataclass(frozen=True)
class ScoringSample:
    """A sample, as scorers see it."""

    text: str
    answer: str | None
    answer_class: int | None
    only_thought: bool

    @cached_property
    def reply(self) -> str:
        """The sample's text without its thinking."""
        return "" if self.only_thought else self.text[slice(*reply_span(self.text))]


@dataclass(frozen=True)
class Scorer(ABC):
    stored_kind: ClassVar[str]
    """Part of the key of every stored score. Changing it would have them all paid for again."""
    has_long_outputs: ClassVar[bool] = False
    name: str

    @abstractmethod
    def settings(self) -> object:
        """Return all that a score depends on beside its inputs."""

    @abstractmethod
    def inputs(
        self, question: ScoringQuestion, samples: Sequence[ScoringSample]
    ) -> list[Inputs | None]:
        """Return each sample's inputs, or None where nothing need be worked out."""

    def scores(
        self,
        question: ScoringQuestion,
        samples: Sequence[ScoringSample],
        stored: list[Score | None],
    ) -> list[Score | None]:
        """Return each sample's own score, from what is stored for `inputs`."""
        return stored

    def as_read_now(self, inputs: Inputs, stored: Score) -> Score:
        """Return a stored score. A scorer that parses its value from an output parses it again."""
        return stored

    def bulk_reader(self) -> Callable[[Any], Any]:
        """Return a function from a `Bulk`'s place to its content, if its inputs have any."""
        return lambda place: place

    def check(self, question: ScoringQuestion) -> None:  # noqa: B027
        """Refuse a question that this scorer could not score."""

    def grades(self, question: ScoringQuestion) -> bool:
        """Whether this scorer, as a grader, can tell right from wrong on the question."""
        return bool(question.golds)

    @property
    def sees_gold(self) -> bool:
        return False

    @property
    def title(self) -> str:
        return self.name if "." in self.name else f"scores.{self.name}"

    def table(self, folder: Folder) -> ScoreTable:
        settings = digest([self.stored_kind, self.settings()])[:12]
        return ScoreTable(folder, self.name, settings, self.has_long_outputs)


def digest(value: object, known: dict[str, str] | None = None) -> str:
    """Hash a value. Keys are stored, so a new recipe would have every score worked out again.

    `known` keeps the hashes of texts between calls: a question's samples are each other's inputs.
    """
    known = {} if known is None else known
    if isinstance(value, Bulk):
        value = value.key
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        return _hash(" ".join(digest(item, known) for item in value))
    if not isinstance(value, str):
        return json.dumps(value)
    if value not in known:
        known[value] = f"'{_hash(value)}"
    return known[value]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
