"""`manyvote.compare`, which the command of that name also calls."""

import io
import os
from contextlib import redirect_stdout
from typing import Any

from .jobs.report.comparison_text import print_runs
from .jobs.results.comparison.runs import compare_runs
from .jobs.runs.run import Run, open_run

Side = Run | str | os.PathLike[str]


class Comparison(dict[str, Any]):
    """What `manyvote compare --json` gives. It prints as the command does."""

    def __repr__(self) -> str:
        with redirect_stdout(io.StringIO()) as text:
            print_runs(self)
        return text.getvalue().rstrip("\n")


def compare(a: Side, b: Side) -> Comparison:
    """`b` against `a`, question by question, as `manyvote compare` does."""
    return Comparison(compare_runs(*(s if isinstance(s, Run) else open_run(s) for s in (a, b))))
