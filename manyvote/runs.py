"""The public `Run`: a run folder to read, to vote on again, and to export."""

import logging
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from .analysis.export.selection import Selection
from .analysis.export.tables import export
from .arguments import Arguments, Location, Overrides
from .jobs.errors import InputError
from .jobs.formatting import listed
from .jobs.results.marks import marks
from .jobs.results.summary_text import closing_lines, headline_fact, summary_facts
from .jobs.runs.inspection.logits import Logits, logits
from .jobs.store.run_folder import RunFolder
from .jobs.store.storage.folder import Folder
from .jobs.terminal import harmless

log = logging.getLogger(__name__)


class Run(RunFolder):
    """A run folder. `summary`, `job`, `location` and the methods are public."""

    def logits(self, question_id: str | int, sample_index: int, temperature: float = 1.0) -> Logits:
        """Return one sample's tokens, logits, probabilities and uncertainty, as numpy arrays."""
        return logits(self, question_id, sample_index, temperature)

    def vote(
        self,
        overrides: Overrides = None,
        out: Location | None = None,
        *,
        others: Sequence["Run | Location"] = (),
    ) -> "Run":
        """Vote again, as `manyvote vote` does: in place, or into a copy at `out`.

        With `others`, it is one vote over this run and those, at `out`.
        """
        from .cluster.pipeline.revote import revote, vote_together
        from .sessions import computing

        with Arguments() as arguments:
            given = arguments.overrides(overrides)
        sources = [
            each.location if isinstance(each, Run) else os.fspath(each) for each in (self, *others)
        ]
        with computing():
            voted = announced(
                vote_together(sources, given, out) if others else revote(self.location, given, out)
            )
        if voted.location == self.location:
            self.__dict__ = dict(vars(voted))
        return voted

    def export(
        self,
        path: Location,
        *,
        format: str | None = None,
        chat: bool = False,
        min_agreement: float | None = None,
        max_agreement: float | None = None,
        min_pass_rate: float | None = None,
        max_pass_rate: float | None = None,
        only_correct: bool = False,
        per_question: int | None = None,
        logits: bool = False,
        pairs: bool = False,
        min_margin: float | None = None,
        samples: bool = False,
        rollouts: bool = False,
        force: bool = False,
    ) -> dict[str, Any]:
        """Write results or training data, as `manyvote export` does, and return the counts.

        A path that exists is replaced only with `force`, and a file that the job reads never is.
        """
        selection = Selection(
            chat=chat,
            pairs=pairs,
            samples=samples,
            rollouts=rollouts,
            logits=logits,
            min_agreement=min_agreement,
            max_agreement=max_agreement,
            min_pass_rate=min_pass_rate,
            max_pass_rate=max_pass_rate,
            only_correct=only_correct,
            per_question=per_question,
            min_margin=min_margin,
        )
        return export([(self, {})], Path(path), format, selection, force)

    def __repr__(self) -> str:
        try:
            found = marks(self.summary)
        except InputError:  # it is not finished
            found = []
        return f"Run({listed(repr(str(self.folder)), *found)})"

    def _repr_html_(self) -> str:
        try:
            facts = summary_facts(self.summary)
        except InputError as error:
            facts = [("State", str(error))]
        left = 'style="text-align: left; vertical-align: top"'
        rows = (
            f"<tr><th {left}>{escape(harmless(label))}</th>"
            f"<td {left}>{escape(harmless(text))}</td></tr>"
            for label, text in [("Run", str(self.folder)), ("Model", self.job.model), *facts]
            if text
        )
        # A notebook would set what stands between dollar signs as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'


def open_run(location: Location) -> Run:
    """Open a run folder: a path, or an `s3://` or `gs://` URI."""
    return Run(Folder(location))


def announced(finished: RunFolder) -> Run:
    """Log the score and the warnings of a run that has just ended, and return it."""
    run = Run(finished.folder)
    label, text = headline_fact(run.summary)
    if text:
        log.info(f"{label}: {text}")
    for warning in run.summary["warnings"]:
        log.warning(f"Warning: {warning}")
    for line in closing_lines(run):
        log.info(line)
    return run
